package delegate_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// headers reads pairs such as "a=1 b=2".
func headers(pairs string) (all []alo.Header) {
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		all = append(all, header(key, value))
	}
	return all
}

func readFrom(topic string, headers []alo.Header) alo.Message {
	return alo.Message{Position: alo.Position{System: "kafka", Topic: topic}, Headers: headers}
}

// moved returns m as it is read after a move to the topic, with one more failed attempt.
func moved(m alo.Message, topic string) alo.Message {
	f := delegate.Failure{Err: errors.New(strings.Repeat("e", 100)), Attempts: delegate.PriorAttempts(m) + 1, Source: &m}
	return readFrom(topic, delegate.Letter(f, topic, time.Minute).Headers)
}

func ownHeaders(m alo.Message) []alo.Header {
	own := slices.Clone(m.Headers)
	removed := 0
	for i := range delegate.FailureHeaders(m.Headers) {
		own = slices.Delete(own, i-removed, i-removed+1)
		removed++
	}
	return own
}

func prior(m alo.Message, key string) string {
	value, _ := delegate.PriorHeader(m, key)
	return string(value)
}

func TestFailureHeadersCountOnlyWhereTheyWereSent(t *testing.T) {
	m := moved(moved(readFrom("orders", nil), "orders.retry"), "orders.retry")
	assert.Equal(t, 2, delegate.PriorAttempts(m))
	assert.NotEmpty(t, prior(m, "x-due-at"))
	assert.Equal(t, "orders", prior(m, "x-origin-topic"))

	for name, relayed := range map[string][]alo.Header{
		"in order": m.Headers,
		"sorted":   slices.SortedFunc(slices.Values(m.Headers), func(a, b alo.Header) int { return strings.Compare(a.Key, b.Key) }),
	} {
		m := readFrom("receipts", relayed)
		assert.Zero(t, delegate.PriorAttempts(m), name)
		assert.Empty(t, prior(m, "x-due-at"), name)
		assert.Equal(t, 2, delegate.FailedAttempts(m), name)

		m = moved(m, "receipts.dlq")
		assert.Equal(t, "receipts", text(m, "x-source-topic"), name)
		assert.Empty(t, text(m, "x-origin-topic"), name)
		assert.Empty(t, ownHeaders(m), name)
	}
}

// These headers are stored, so every later version must read them in the same way.
func TestLettersWithoutAMarker(t *testing.T) {
	const version1 = `x-failed-attempts=4 x-source-topic=orders.retry x-source-partition=0 x-source-offset=7
		x-source-timestamp=2026-05-04T12:02:01.1230000Z x-source-consumer-group-id=pricing x-failure-reason=E x-error-message=boom
		x-due-at=2026-05-04T12:03:01.1230000Z x-origin-topic=orders x-origin-partition=3 x-origin-offset=41`
	const silverback = `x-source-consumer-group-id=pricing x-source-topic=orders x-source-partition=3 x-source-offset=41
		x-source-timestamp=2026-05-04T12:02:01.1230000Z x-failure-reason=E`
	for name, c := range map[string]struct {
		own, failure, origin string
		attempts             int
	}{
		"version 1":                    {"a=1", version1, "orders", 4},
		"version 1, shrunk":            {"a=1", "x-failed-attempts=4", "", 4},
		"version 1 after x-moved-to":   {"a=1 x-moved-to=elsewhere", version1, "orders", 4},
		"Silverback":                   {"x-message-id=1", "x-failed-attempts=2 " + silverback, "orders", 2},
		"Silverback without the count": {"x-message-id=1", silverback, "orders", 0},
		"not a letter":                 {"x-source-topic=shop x-source-offset=1 x-origin-topic=web", "", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			m := readFrom("anywhere", headers(c.own+" "+c.failure))
			assert.Equal(t, c.attempts, delegate.PriorAttempts(m))
			assert.Equal(t, c.attempts, delegate.FailedAttempts(m))
			assert.Equal(t, text(m, "x-due-at"), prior(m, "x-due-at"))

			m = moved(m, "dead")
			assert.Equal(t, headers(c.own), ownHeaders(m))
			assert.Equal(t, c.attempts+1, delegate.PriorAttempts(m))
			assert.Equal(t, c.origin, prior(m, "x-origin-topic"))
		})
	}
}

func TestTransformsKeepALetterReadable(t *testing.T) {
	own := headers("x-origin-system=shop a=1")
	for _, pair := range []string{"x-failed-attempts=1", "x-source-topic=other", "x-error-message=short", "x-failure-reason=r"} {
		m := moved(readFrom("orders", own), "retry").WithHeaders(headers(pair + " tag=1")...)
		assert.Equal(t, 1, delegate.PriorAttempts(m), pair)
		assert.Zero(t, delegate.PriorAttempts(readFrom("receipts", m.Headers)), pair)
		assert.Equal(t, headers("x-origin-system=shop a=1 tag=1"), ownHeaders(moved(m, "dead")), pair)
	}

	m := moved(readFrom("orders", own), "retry")
	m.Headers = slices.DeleteFunc(m.Headers, func(h alo.Header) bool { return h.Key == "x-failed-attempts" })
	assert.Equal(t, own, ownHeaders(moved(m, "dead")), "without the count")
}

func TestLetterAllocations(t *testing.T) {
	first := received()
	for _, m := range []alo.Message{first, moved(first, "retry")} {
		f := delegate.Failure{Err: errBoom, Step: "price", Attempts: 1, Source: &m}
		assert.LessOrEqual(t, testing.AllocsPerRun(10, func() { delegate.Letter(f, "orders.retry", time.Minute) }), 2.0)
		assert.Zero(t, testing.AllocsPerRun(10, func() { delegate.PriorAttempts(m) }))
	}
}

// The first input picks the application's headers, and the second what happens to the message.
func FuzzOwnHeadersSurvive(f *testing.F) {
	keys := strings.Fields("a x-moved-to x-source-system x-source-topic x-origin-system x-origin-topic x-due-at x-error-message")
	f.Add([]byte{0, 1, 2, 3, 4, 5, 6, 7, 1}, []byte{0, 0, 1, 0, 2, 2, 2, 2, 0, 2, 1, 0})
	f.Add([]byte{1, 3}, []byte{2, 0, 2, 2, 2, 0})
	f.Add([]byte{7}, []byte{2, 0, 2, 2, 2, 1, 0})
	f.Fuzz(func(t *testing.T, picks, events []byte) {
		own := []alo.Header{}
		for _, pick := range picks {
			own = append(own, header(keys[int(pick)%len(keys)], strings.Repeat("own", 30)))
		}
		m, attempts := readFrom("orders", slices.Clone(own)), 0
		for _, event := range events {
			switch event % 3 {
			case 0:
				m, attempts = moved(m, "retry"), attempts+1
			case 1:
				m.Topic, attempts = "relayed", 0
			case 2:
				m, _ = delegate.Shrink(m)
			}
			require.Equal(t, own, ownHeaders(m))
			require.Equal(t, attempts, delegate.PriorAttempts(m))
			require.LessOrEqual(t, len(m.Headers), len(own)+11)
		}
	})
}
