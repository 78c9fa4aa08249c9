package dlq

import "time"

// Filter selects the letters that meet all of its conditions. The zero Filter selects all that are open.
// [Filter.Set] fills it in from what a person has typed.
//
// Wherever a condition is text, it also matches bytes that [Printable] writes as that text.
type Filter struct {
	// Reason and Error are text that the letter's field must contain, in either case. Error is also
	// looked for in the exceptions of a stack trace.
	Reason, Error string
	// Source is the topic that the letter first came from, or several with commas between them.
	Source string
	// UnknownSource selects the letters that name none.
	UnknownSource bool
	// Key, unless nil, is the letter's whole key. With [Queue.Registry] it may also be the key's
	// JSON, or the text of a key that is a string.
	Key []byte
	// Value is text that the letter's value must contain, in either case. With [Queue.Registry],
	// a value that has a schema is searched as JSON.
	Value string
	// Fields has the fields that the value's JSON must have, by paths such as "customer.id". Each
	// must have one of its listed values, or any value if none is listed. In a list, a number in the
	// path picks an item, and without one any item counts.
	Fields map[string][]string
	// Headers is like Fields, for the letter's own headers and its failure headers, by their names.
	Headers map[string][]string
	// Since and Until bound the letter's Time. Since is included, and Until is not.
	Since, Until Moment
	// SourceTime lets Since and Until judge letters that keep the time of their source record, as
	// those of Kafka Connect and Kafka Streams do. Nothing says when such a letter died, so without
	// SourceTime a call fails once it meets one that may have died on either side of a bound.
	SourceTime bool
	// Partitions are partitions of the dead-letter topic.
	Partitions []int32
	// FromOffset and BeforeOffset bound the offset in each of them. FromOffset is included,
	// and BeforeOffset is not. Zero is no bound.
	FromOffset, BeforeOffset int64
	// IDs, unless empty, are the only letters to select.
	IDs []ID
	// State is the letters' state, which is [StateOpen] unless it is set. [AnyState] selects all.
	State State
	// Scope narrows the selection to a group of a summary, or to the letters that were there at some time.
	Scope Scope
}

// Moment is a time, either absolute or counted back from the start of each call that uses it.
// The zero Moment is no bound.
type Moment struct {
	At  time.Time
	Ago time.Duration
}

func (m Moment) resolve(now time.Time) time.Time {
	if m.Ago != 0 {
		return now.Add(-m.Ago).Truncate(time.Millisecond) // as precise as Kafka's times
	}
	return m.At
}

// canonical is the same for every way of writing one moment.
func (m Moment) canonical() string {
	switch {
	case m.Ago != 0:
		return m.Ago.String()
	case m.At.IsZero():
		return ""
	}
	return m.At.UTC().Format(time.RFC3339Nano)
}
