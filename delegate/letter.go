package delegate

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
)

const (
	maxErrorMessage    = 1024
	maxFailureReason   = 256
	shrunkErrorMessage = 64
)

// Letter returns the message that a move to the given topic sends for f, whose Source must be
// set: the source message with the failure headers after its own, in place of those of any earlier
// move. A positive delay stamps a due time.
func Letter(f Failure, topic string, delay time.Duration) alo.Message {
	m := *f.Source
	whole := f.Err.Error()
	message := clip(whole, maxErrorMessage)
	var room [maxFailureReason]byte
	reason := append(append(append(room[:0], kindOf(f.Err, whole)...), " in "...), f.Step...)
	if len(reason) > maxFailureReason || !utf8.Valid(reason) {
		reason = []byte(clip(string(reason), maxFailureReason))
	}
	w := headerWriter{
		headers: make([]alo.Header, 0, len(m.Headers)+10),
		text:    make([]byte, 0, 96+len(topic)+len(m.Topic)+len(m.Group)+len(reason)+len(message)),
	}
	earlier := findBlock(m.Headers)
	for i, h := range m.Headers {
		if !earlier.has(i) {
			w.headers = append(w.headers, h)
		}
	}
	w.string(HeaderMovedTo, topic)
	w.string(HeaderSourceTopic, m.Topic)
	if m.Partition >= 0 {
		w.number(HeaderSourcePartition, int64(m.Partition))
		w.number(HeaderSourceOffset, m.Offset)
	}
	// A letter without this header is taken to come from Kafka, as those of other libraries do.
	if m.System != "kafka" {
		w.string(HeaderSourceSystem, m.System)
	}
	if !m.Timestamp.IsZero() {
		w.time(HeaderSourceTimestamp, m.Timestamp)
	}
	if m.Group != "" {
		w.string(HeaderSourceGroup, m.Group)
	}
	// The count must not come straight after the marker; see findBlock.
	w.number(HeaderFailedAttempts, int64(f.Attempts))
	w.add(HeaderFailureReason, append(w.text, reason...))
	w.string(HeaderErrorMessage, message)
	if delay > 0 {
		w.time(HeaderDueAt, time.Now().Add(delay))
	}
	earlier = earlier.at(m.Topic)
	from := earlier.firstHop()
	for _, pair := range origins {
		if value, ok := earlier.get(pair[from]); ok {
			w.headers = append(w.headers, alo.Header{Key: pair[0], Value: value})
		}
	}
	m.Headers = w.headers
	return m
}

// expendable lists the headers that Shrink removes, in the order in which they go.
var expendable = [...][]string{
	{HeaderErrorMessage, HeaderFailureReason, HeaderSourceGroup},
	{
		HeaderSourceSystem, HeaderSourceTopic, HeaderSourcePartition, HeaderSourceOffset, HeaderSourceTimestamp,
		HeaderOriginSystem, HeaderOriginTopic, HeaderOriginPartition, HeaderOriginOffset, HeaderOriginTimestamp,
	},
}

// Shrink returns a letter with fewer diagnostics, or false if it has none left to lose.
// First the error message is cut, then it goes with the reason and the group, and last the
// positions go with their times. The payload, the application's headers, the destination, the count of
// attempts and the due time always stay.
func Shrink(letter alo.Message) (alo.Message, bool) {
	b := findBlock(letter.Headers)
	if i := b.index(HeaderErrorMessage); i >= 0 && len(b.headers[i].Value) > shrunkErrorMessage {
		letter.Headers = slices.Clone(b.headers)
		letter.Headers[i].Value = []byte(clip(string(b.headers[i].Value), shrunkErrorMessage))
		return letter, true
	}
	for _, keys := range expendable {
		kept := make([]alo.Header, 0, len(letter.Headers))
		for i, h := range letter.Headers {
			if !b.has(i) || !slices.Contains(keys, h.Key) {
				kept = append(kept, h)
			}
		}
		if len(kept) < len(letter.Headers) {
			letter.Headers = kept
			return letter, true
		}
	}
	return letter, false
}

// headerWriter builds headers whose values share one buffer.
type headerWriter struct {
	headers []alo.Header
	text    []byte
}

func (w *headerWriter) add(key string, text []byte) {
	w.headers = append(w.headers, alo.Header{Key: key, Value: slices.Clip(text)})
	w.text = text[len(text):]
}

func (w *headerWriter) string(key, s string)       { w.add(key, append(w.text, s...)) }
func (w *headerWriter) number(key string, n int64) { w.add(key, strconv.AppendInt(w.text, n, 10)) }
func (w *headerWriter) time(key string, t time.Time) {
	// This is TimeLayout, by way of the one layout that package time writes quickly.
	text := t.UTC().AppendFormat(w.text, time.RFC3339)
	point := len(text) - len("Z")
	text = strconv.AppendInt(text[:point], int64(1e7+t.Nanosecond()/100), 10)
	text[point] = '.'
	w.add(key, append(text, 'Z'))
}

// clip returns s as valid UTF-8 of at most n bytes.
func clip(s string, n int) string {
	if len(s) <= n && utf8.ValidString(s) {
		return s
	}
	s = strings.ToValidUTF8(s[:min(len(s), n+4)], "\uFFFD")
	if len(s) > n {
		s = strings.ToValidUTF8(s[:n], "")
	}
	return s
}
