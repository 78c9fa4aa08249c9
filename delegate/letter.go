package delegate

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/fault"
)

// The headers of a moved message. All are text, and a later move replaces them.
const (
	HeaderFailedAttempts  = "x-failed-attempts"          // decimal
	HeaderSourceSystem    = "x-source-system"            // only for a source without partitions, such as "mqtt"
	HeaderSourceTopic     = "x-source-topic"             // where the message was read when it failed
	HeaderSourcePartition = "x-source-partition"         // decimal
	HeaderSourceOffset    = "x-source-offset"            // decimal
	HeaderSourceTimestamp = "x-source-timestamp"         // UTC, in TimeLayout
	HeaderSourceGroup     = "x-source-consumer-group-id" // the group that failed on it
	HeaderFailureReason   = "x-failure-reason"           // "<type of the innermost error> in <step>"
	HeaderErrorMessage    = "x-error-message"            // valid UTF-8, at most 1 KiB
	HeaderDueAt           = "x-due-at"                   // UTC, in TimeLayout; only after WithDelay

	// The first source, added on the second move and then kept.
	HeaderOriginSystem    = "x-origin-system"
	HeaderOriginTopic     = "x-origin-topic"
	HeaderOriginPartition = "x-origin-partition"
	HeaderOriginOffset    = "x-origin-offset"
)

// TimeLayout is the layout of the times in headers.
const TimeLayout = "2006-01-02T15:04:05.0000000Z"

const (
	maxErrorMessage    = 1024
	maxFailureReason   = 256
	shrunkErrorMessage = 64
)

// origins pairs each origin header with the source header that it is copied from.
var origins = [...][2]string{
	{HeaderOriginSystem, HeaderSourceSystem},
	{HeaderOriginTopic, HeaderSourceTopic},
	{HeaderOriginPartition, HeaderSourcePartition},
	{HeaderOriginOffset, HeaderSourceOffset},
}

// IsFailureHeader reports whether key is one of the headers that a move writes.
func IsFailureHeader(key string) bool {
	switch key {
	case HeaderFailedAttempts, HeaderSourceSystem, HeaderSourceTopic, HeaderSourcePartition, HeaderSourceOffset,
		HeaderSourceTimestamp, HeaderSourceGroup, HeaderFailureReason, HeaderErrorMessage, HeaderDueAt,
		HeaderOriginSystem, HeaderOriginTopic, HeaderOriginPartition, HeaderOriginOffset:
		return true
	}
	return false
}

// FailedAttempts returns the count in the message's x-failed-attempts header.
// A missing, malformed or negative count is 0, and a huge one saturates.
func FailedAttempts(m alo.Message) int {
	text, ok := m.Header(HeaderFailedAttempts)
	if !ok {
		return 0
	}
	// ParseInt gives 0 for junk and the nearest bound for a number out of range.
	n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return int(min(max(n, 0), math.MaxInt))
}

// PriorAttempts returns the count of failed attempts that a step starts from for a received message.
func PriorAttempts(m alo.Message) int { return FailedAttempts(m) }

// Letter returns the message that a move to the given topic sends for f, whose Source must be
// set: the source message with the failure headers after its own. A positive delay stamps a due time.
func Letter(f Failure, topic string, delay time.Duration) alo.Message {
	m := *f.Source
	reason := clip(reflect.TypeOf(innermost(f.Err)).String()+" in "+f.Step, maxFailureReason)
	message := clip(f.Err.Error(), maxErrorMessage)
	w := headerWriter{
		headers: make([]alo.Header, 0, len(m.Headers)+8),
		text:    make([]byte, 0, 64+len(m.Topic)+len(m.Group)+len(reason)+len(message)),
	}
	for _, h := range m.Headers {
		if !IsFailureHeader(h.Key) {
			w.headers = append(w.headers, h)
		}
	}
	w.number(HeaderFailedAttempts, int64(f.Attempts))
	w.string(HeaderSourceTopic, m.Topic)
	if m.Partition >= 0 {
		w.number(HeaderSourcePartition, int64(m.Partition))
		w.number(HeaderSourceOffset, m.Offset)
	} else {
		w.string(HeaderSourceSystem, m.System)
	}
	if !m.Timestamp.IsZero() {
		w.time(HeaderSourceTimestamp, m.Timestamp)
	}
	if m.Group != "" {
		w.string(HeaderSourceGroup, m.Group)
	}
	w.string(HeaderFailureReason, reason)
	w.string(HeaderErrorMessage, message)
	if delay > 0 {
		w.time(HeaderDueAt, time.Now().Add(delay))
	}
	from := 1
	if _, ok := m.Header(HeaderOriginTopic); ok {
		from = 0
	}
	for _, pair := range origins {
		if value, ok := m.Header(pair[from]); ok {
			w.headers = append(w.headers, alo.Header{Key: pair[0], Value: value})
		}
	}
	m.Headers = w.headers
	return m
}

// Shrink returns a letter with fewer diagnostics, or false if it has none left to lose.
// First the error message is cut, then it goes with the reason, the time and the group, and
// last the positions go. The payload, the user's headers, the count of attempts and the due
// time always stay.
func Shrink(letter alo.Message) (alo.Message, bool) {
	if text, _ := letter.Header(HeaderErrorMessage); len(text) > shrunkErrorMessage {
		short := alo.Header{Key: HeaderErrorMessage, Value: []byte(clip(string(text), shrunkErrorMessage))}
		return letter.WithHeaders(short), true
	}
	for _, expendable := range []func(alo.Header) bool{
		func(h alo.Header) bool {
			return slices.Contains([]string{HeaderErrorMessage, HeaderFailureReason, HeaderSourceTimestamp, HeaderSourceGroup}, h.Key)
		},
		func(h alo.Header) bool {
			return IsFailureHeader(h.Key) && h.Key != HeaderFailedAttempts && h.Key != HeaderDueAt
		},
	} {
		if slices.ContainsFunc(letter.Headers, expendable) {
			letter.Headers = slices.DeleteFunc(slices.Clone(letter.Headers), expendable)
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

var plainErrorType = reflect.TypeOf(ErrConfig)

// innermost follows the wrapped errors to the end. Where they branch, it prefers a cause
// whose type says something to one made by errors.New.
func innermost(err error) error {
	switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As would make
	default:
		if inner := fault.Unwrap(err); inner != nil {
			return innermost(inner)
		}
	case interface{ Unwrap() []error }:
		for _, branch := range slices.Backward(e.Unwrap()) {
			if branch == nil {
				continue
			}
			_, unset := err.(interface{ Unwrap() []error }) //nolint:errorlint // as above
			if leaf := innermost(branch); unset || reflect.TypeOf(leaf) != plainErrorType {
				err = leaf
			}
		}
	}
	return err
}
