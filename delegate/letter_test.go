package delegate_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

type typedError struct{}

func (*typedError) Error() string { return "typed" }

func header(key, value string) alo.Header { return alo.Header{Key: key, Value: []byte(value)} }

func text(m alo.Message, key string) string {
	value, _ := m.Header(key)
	return string(value)
}

func received() alo.Message {
	return alo.Message{
		Position:  alo.Position{System: "kafka", Topic: "orders", Partition: 3, Offset: 41},
		Group:     "pricing",
		Timestamp: time.Date(2026, 5, 4, 14, 2, 1, 123e6, time.FixedZone("", 2*3600)),
		Key:       []byte{0, 0xff},
		Value:     []byte{},
		Headers:   []alo.Header{header("a", "1"), {Key: "b"}, header("a", "\xff")},
	}
}

func letter(m alo.Message, err error) alo.Message {
	return delegate.Letter(delegate.Failure{Err: err, Step: "price", Attempts: 9, Source: &m}, "retry", 0)
}

// Dead letters are stored, so this is a format: it may be added to, and never changed.
func TestLetterFormat(t *testing.T) {
	got := letter(received(), fmt.Errorf("pricing: %w", &typedError{}))
	assert.Equal(t, []byte{0, 0xff}, got.Key)
	assert.Equal(t, []byte{}, got.Value)
	assert.Equal(t, []alo.Header{
		header("a", "1"), {Key: "b"}, header("a", "\xff"),
		header("x-moved-to", "retry"),
		header("x-source-topic", "orders"),
		header("x-source-partition", "3"),
		header("x-source-offset", "41"),
		header("x-source-timestamp", "2026-05-04T12:02:01.1230000Z"),
		header("x-source-consumer-group-id", "pricing"),
		header("x-failed-attempts", "9"),
		header("x-failure-reason", "*delegate_test.typedError in price"),
		header("x-error-message", "pricing: typed"),
	}, got.Headers)
}

func TestRepeatedMovesKeepTheFirstOriginAndTheLastError(t *testing.T) {
	m := received()
	m.Position = alo.Position{System: "mqtt", Topic: "sensors/1", Partition: -1, Offset: -1}
	m = letter(m, errors.New("first"))
	assert.Equal(t, "mqtt", text(m, "x-source-system"))
	partitioned := alo.Message{Position: alo.Position{System: "pulsar", Topic: "orders"}}
	assert.Equal(t, "pulsar", text(delegate.Letter(delegate.Failure{Err: errors.New("no"), Source: &partitioned}, "dlq", 0), "x-source-system"))
	assert.Empty(t, text(m, "x-source-offset")+text(m, "x-origin-topic"))

	for i := range 200 {
		m.Position = alo.Position{System: "kafka", Topic: "retry", Offset: int64(i)}
		m = letter(m, fmt.Errorf("error %d", i))
		require.Len(t, m.Headers, 15)
	}
	for key, want := range map[string]string{
		"x-origin-system": "mqtt", "x-origin-topic": "sensors/1", "x-origin-offset": "",
		"x-source-system": "", "x-source-topic": "retry", "x-source-offset": "199", "x-error-message": "error 199",
	} {
		assert.Equal(t, want, text(m, key), key)
	}
}

func TestDueTimeIsStampedAndThenRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := delegate.Letter(delegate.Failure{Err: errBoom, Source: new(received())}, "retry", time.Minute)
		assert.Equal(t, "2000-01-01T00:01:00.0000000Z", text(m, "x-due-at"))
		assert.Empty(t, text(letter(m, errBoom), "x-due-at"))
	})
}

func TestReasonNamesTheInnermostError(t *testing.T) {
	typed := &typedError{}
	for _, err := range []error{
		fmt.Errorf("a: %w", fmt.Errorf("b: %w", typed)),
		errors.Join(errBoom, fmt.Errorf("b: %w", typed)),
		errors.Join(typed, errBoom),
		fmt.Errorf("%w: %w", errBoom, errors.Join(errBoom, typed)),
	} {
		assert.Equal(t, "*delegate_test.typedError in price", text(letter(received(), err), "x-failure-reason"), err)
		assert.True(t, delegate.As[*typedError]()(err))
	}
}

// redacted keeps the text of its cause to itself.
type redacted struct{ cause error }

func (redacted) Error() string   { return "malformed payload: left out" }
func (r redacted) Unwrap() error { return r.cause }

func TestAPlainErrorGoesByItsText(t *testing.T) {
	for want, err := range map[string]error{
		"boom":                       fmt.Errorf("order 17: %w", delegate.BadData(errBoom)),
		"other":                      errors.Join(errBoom, errOther),
		"we do not sell *":           fmt.Errorf("we do not sell %q", `a "fern": 1`),
		"account * of * isn't open":  errors.New("account DE-12 of 'Ann Lee' isn't open"),
		"the quantity is *, not *":   errors.New("the quantity is -2, not 1.5"),
		"unknown customer":           errors.New("unknown customer: Ann"),
		"sql: no rows in result set": sql.ErrNoRows,
		"two":                        errors.New("two\nlines"),
		"malformed payload":          redacted{errors.New("secret")},
		"error":                      errors.New(""),
		strings.Repeat("é", 40):      errors.New(strings.Repeat("é", 5000)),
	} {
		assert.Equal(t, want+" in price", text(letter(received(), err), "x-failure-reason"))
	}
}

func TestFailedAttempts(t *testing.T) {
	for value, want := range map[string]int{
		"7": 7, " 7\r\n": 7, "+7": 7, "": 0, "x": 0, "1.5": 0, "-3": 0, "\x00\x00\x00\x07": 0,
		"99999999999999999999999": math.MaxInt, "-99999999999999999999999": 0,
	} {
		m := alo.Message{Headers: []alo.Header{header("x-failed-attempts", "1"), header("x-failed-attempts", value)}}
		assert.Equal(t, want, delegate.FailedAttempts(m), "%q", value)
	}
}

func TestShrinkLosesOnlyDiagnostics(t *testing.T) {
	size := func(m alo.Message) (n int) {
		for _, h := range m.Headers {
			n += len(h.Key) + len(h.Value)
		}
		return n
	}
	m := letter(received(), errors.New(strings.Repeat("é", 100_000)))
	require.Len(t, text(m, "x-error-message"), 1024)
	steps := 0
	for smaller, ok := delegate.Shrink(m); ok; smaller, ok = delegate.Shrink(m) {
		require.Less(t, size(smaller), size(m))
		m = smaller
		steps++
	}
	assert.Equal(t, 3, steps)
	assert.Equal(t, append(received().Headers, header("x-moved-to", "retry"), header("x-failed-attempts", "9")), m.Headers)
	assert.Equal(t, received().Key, m.Key)
}

func FuzzLetter(f *testing.F) {
	f.Add("boom", "x-failed-attempts", "3")
	f.Add(strings.Repeat("€", 400)+"\xff", "x-source-topic", "\xff")
	f.Add(strings.Repeat("\xffa", 600), "x-origin-topic", "")
	f.Fuzz(func(t *testing.T, message, key, value string) {
		m := received()
		m.Headers = []alo.Header{header(key, value), header(key, value)}
		assert.GreaterOrEqual(t, delegate.FailedAttempts(m), 0)
		got := letter(m, errors.New(message))
		stored := text(got, "x-error-message")
		assert.True(t, utf8.ValidString(stored))
		assert.LessOrEqual(t, len(stored), 1024)
		if utf8.ValidString(message) {
			assert.True(t, strings.HasPrefix(message, stored))
			assert.GreaterOrEqual(t, len(stored), min(len(message), 1021))
		}
		seen := map[string]bool{}
		for _, h := range delegate.FailureHeaders(got.Headers) {
			assert.False(t, seen[h.Key], "%s is repeated", h.Key)
			seen[h.Key] = true
		}
	})
}
