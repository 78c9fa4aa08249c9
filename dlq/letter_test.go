package dlq

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
)

const (
	int2  = "\x00\x00\x00\x02"
	long7 = "\x00\x00\x00\x00\x00\x00\x00\x07"
)

// dialectCases give a letter as "dialect|system topic partition offset|group|reason|error|attempts".
var dialectCases = []struct {
	name, want string
	headers    []string
}{
	{"none", "|  -1 -1||||0", nil},
	{"aloe", "aloe|kafka orders 2 7|g|*E in Map|boom|4", []string{
		"x-failed-attempts", "4", "x-source-topic", "orders", "x-source-partition", "2", "x-source-offset", "7",
		"x-source-timestamp", "t", "x-source-consumer-group-id", "g", "x-failure-reason", "*E in Map", "x-error-message", "boom"}},
	{"aloe, with a marker", "aloe|kafka orders 2 7|g|*E in Map|boom|4", []string{
		"x-moved-to", "orders.dlq", "x-source-topic", "orders", "x-source-partition", "2", "x-source-offset", "7", "x-source-timestamp", "t",
		"x-source-consumer-group-id", "g", "x-failed-attempts", "4", "x-failure-reason", "*E in Map", "x-error-message", "boom"}},
	{"aloe, from MQTT through a retry topic", "aloe|mqtt a/b -1 -1||||0", []string{
		"x-source-topic", "retry", "x-source-partition", "2", "x-source-offset", "7", "x-origin-system", "mqtt", "x-origin-topic", "a/b"}},
	{"aloe, from Kafka through MQTT", "aloe|kafka orders 2 -1||||0", []string{
		"x-source-topic", "a/b", "x-source-system", "mqtt", "x-origin-topic", "orders", "x-origin-partition", "2"}},
	{"aloe, malformed", "aloe|kafka orders -1 -1|||\uFFFD|0", []string{
		"x-failed-attempts", "-3", "x-source-topic", "orders", "x-source-partition", int2, "x-source-offset", "9e99", "x-error-message", "\xff"}},
	{"spring, two hops", "spring|kafka orders 2 7|g|Cause|second|0", []string{
		"kafka_dlt-original-topic", "orders", "kafka_dlt-original-partition", int2, "kafka_dlt-original-offset", long7,
		"kafka_dlt-original-topic", "hop", "kafka_dlt-original-partition", "\x00\x00\x00\x09", "kafka_dlt-original-consumer-group", "g",
		"kafka_dlt-exception-fqcn", "Wrapper", "kafka_dlt-exception-cause-fqcn", "Cause", "kafka_dlt-exception-message", "second",
		"kafka_dlt-exception-stacktrace", "at", "springDeserializerExceptionValue", "\xac\xed"}},
	{"spring, retry topics", "spring|kafka orders 2 7||E|m|1", []string{
		"kafka_original-topic", "orders", "kafka_original-partition", int2, "kafka_original-offset", long7, "kafka_exception-fqcn", "E",
		"kafka_exception-message", "m", "retry_topic-attempts", "\x00\x00\x00\x01", "retry_topic-attempts", int2, "retry_topic-backoff-timestamp", "123456"}},
	{"spring, old and short", "spring|kafka orders -1 -1||K||2", []string{
		"kafka_original-topic", "orders", "kafka_original-partition", "2", "retry_topic-attempts", "\x03", "kafka_key-exception-fqcn", "K"}},
	{"spring, the listener's own exception", "spring|  -1 -1||java.lang.Oops|no stock; none|0", []string{
		"kafka_dlt-exception-cause-fqcn", "java.lang.Oops", "kafka_dlt-exception-message", "Listener method 'void L.on(byte[])' threw exception; no stock; none",
		"kafka_dlt-exception-stacktrace", "Wrapper: Listener\n\tat a\nCaused by: java.lang.Oops: no stock; none\n\t... 9 more\n"}},
	{"spring, a root cause", "spring|  -1 -1|||billing failed: ConnectException: refused\nby peer|0", []string{
		"kafka_exception-message", "Listener failed; billing failed", "kafka_exception-stacktrace", "Wrapper\r\n\tat a\r\n" +
			"Caused by: Oops: billing failed\r\n\tat b\r\nCaused by: java.net.ConnectException: refused\nby peer\r\n\tat c\r\n\tSuppressed: S\r\n\tCaused by: T: t\r\n"}},
	{"spring, a cause without a message", "spring|  -1 -1|||java.lang.NullPointerException|0", []string{
		"kafka_exception-message", "Listener failed", "kafka_exception-stacktrace", "Wrapper\nCaused by: java.lang.NullPointerException\n\tat a"}},
	{"spring, only the wrapper", "spring|  -1 -1|||Listener failed|0", []string{"kafka_exception-message", "Listener failed"}},
	{"connect, a root cause", "connect|  -1 -1|||cannot convert: Parse: bad token|0", []string{
		"__connect.errors.exception.message", "cannot convert: ", "__connect.errors.exception.stacktrace", "E\nCaused by: a.Parse: bad token"}},
	{"smallrye, a cause", "smallrye|  -1 -1|||no stock|0", []string{"dead-letter-reason", "SRMSG00103: thrown by A#b", "dead-letter-cause", "no stock"}},
	{"smallrye, a cause that says nothing", "smallrye|  -1 -1||C|SRMSG00103: thrown by A#b|0", []string{
		"dead-letter-reason", "SRMSG00103: thrown by A#b", "dead-letter-cause", "C", "dead-letter-cause-class-name", "C"}},
	{"connect, with text of four bytes", "connect|kafka orders 1234 7||E|m|0", []string{
		"__connect.errors.topic", "orders", "__connect.errors.partition", "1234", "__connect.errors.offset", "7", "__connect.errors.stage", "TASK_PUT",
		"__connect.errors.exception.class.name", "E", "__connect.errors.exception.message", "m", "__connect.errors.task.id", "0"}},
	{"streams", "streams|kafka orders 2 7||E|m|0", []string{
		"__streams.errors.exception", "E", "__streams.errors.message", "m", "__streams.errors.topic", "orders",
		"__streams.errors.partition", "2", "__streams.errors.offset", "7"}},
	{"streams, class and message", "streams|  -1 -1||E|m: n|0", []string{"__streams.errors.exception", "E: m: n"}},
	{"watermill", "watermill|kafka orders -1 -1||h|m|3", []string{
		"reason_poisoned", "m", "topic_poisoned", "orders", "handler_poisoned", "h", "subscriber_poisoned", "s", "_watermill_requeuer_retries", "2"}},
	{"smallrye, two hops", "smallrye|kafka orders 2 -1||New|new|0", []string{
		"dead-letter-reason", "new", "dead-letter-exception-class-name", "New", "dead-letter-topic", "hop", "dead-letter-partition", "9",
		"dead-letter-reason", "old", "dead-letter-exception-class-name", "Old", "dead-letter-topic", "orders", "dead-letter-partition", "2"}},
	{"smallrye, retry topics", "smallrye|kafka orders 2 7|||m|4", []string{
		"delayed-retry-count", "3", "delayed-retry-reason", "m", "delayed-retry-topic", "orders", "delayed-retry-partition", "2", "delayed-retry-offset", "7"}},
	{"karafka", "karafka|kafka orders 2 7|g|||3", []string{
		"source_topic", "orders", "source_partition", "2", "source_offset", "7", "source_consumer_group", "g", "source_attempts", "3", "source_trace_id", "x"}},
	{"karafka, oldest", "karafka|kafka orders 2 7||||0", []string{"original-topic", "orders", "original-partition", "2", "original-offset", "7"}},
	{"cronsumer", "cronsumer|  -1 -1|||m|2", []string{"x-retry-count", "2", "x-error-message", "m", "x-produce-time", "1"}},
	{"benthos", "benthos|  -1 -1|||m|0", []string{"fallback_error", "m"}},
	{"mixed: the latest failure counts", "aloe|kafka b -1 -1|||new|1", []string{
		"dead-letter-topic", "a", "dead-letter-reason", "old", "x-failed-attempts", "1", "x-source-topic", "b", "x-error-message", "new"}},
	{"mixed: relayed, then failed in a system that prepends", "smallrye|kafka b -1 -1|||new|0", []string{
		"dead-letter-topic", "b", "dead-letter-reason", "new", "x-moved-to", "a.retry", "x-source-topic", "a", "x-failed-attempts", "1"}},
	{"mixed: relayed, then failed in a system with generic names", "karafka|kafka b -1 -1||||0", []string{
		"x-moved-to", "a.retry", "x-source-topic", "a", "x-failed-attempts", "1", "source_topic", "b"}},
	{"mixed: relayed, then failed in a system that names no source", "benthos|  -1 -1|||m|0", []string{
		"x-moved-to", "a.retry", "x-source-topic", "a", "x-failed-attempts", "1", "fallback_error", "m"}},
	{"mixed: the latest has no source", "benthos|kafka a -1 -1|||m|0", []string{"topic_poisoned", "a", "fallback_error", "m"}},
}

func TestDialects(t *testing.T) {
	for _, c := range dialectCases {
		t.Run(c.name, func(t *testing.T) {
			l := Parse(record("v", append([]string{"a", "1", "_watermill_message_uuid", "u"}, append(c.headers, "a", "2")...)...))
			s := l.Source
			assert.Equal(t, c.want, fmt.Sprintf("%s|%s %s %d %d|%s|%s|%s|%d",
				l.Dialect, s.System, s.Topic, s.Partition, s.Offset, l.Group, l.Reason, l.Error, l.Attempts))
			sent, _ := toRecord(&outgoing{letter: l, destination: destination{topic: "to"}, partition: -1})
			want := record("v", "a", "1", "_watermill_message_uuid", "u", "a", "2", HeaderReplayedTo, "to", HeaderReplayCount, "1")
			if s.Partition >= 0 && s.Offset >= 0 {
				from := sent.Headers[3]
				assert.Equal(t, delegate.HeaderReplayedFrom, from.Key)
				assert.Contains(t, string(from.Value), fmt.Sprintf("%s/%d:%d", s.Topic, s.Partition, s.Offset))
				want.Headers = slices.Insert(want.Headers, 3, from)
			}
			assert.Equal(t, want.Headers, sent.Headers)
		})
	}
}

func TestGenericNamesStayOnAnotherDialectsLetter(t *testing.T) {
	l := Parse(deadIn("orders", 0, "v", "source_topic", "mine", "x-retry-count", "1"))
	assert.Equal(t, "orders", l.Source.Topic)
	assert.Len(t, l.Headers, 2)
}

func TestTheOriginalMessageIsRestored(t *testing.T) {
	keyed := func(key string, r *kafka.Record) *kafka.Record { r.Key = []byte(key); return r }
	assert.Equal(t, "k", string(Parse(keyed("2", record("v", "original_partition", "2", "original_key", "k"))).Key))
	assert.Nil(t, Parse(keyed("2", record("v", "original_partition", "2"))).Key)
	assert.Equal(t, "2", string(Parse(keyed("2", record("v", "source_partition", "2"))).Key))

	undecoded := record("", "deserialization-failure-data", "\xff")
	undecoded.Value = nil
	assert.Equal(t, "\xff", string(Parse(undecoded).Value))
	l := Parse(record("v", "deserialization-failure-data", "\xff", "deserialization-failure-key", "true"))
	assert.Equal(t, []string{"\xff", "v"}, []string{string(l.Key), string(l.Value)})
}

func TestAHugeReplayCountStaysCapped(t *testing.T) {
	assert.Equal(t, math.MaxInt32, Parse(record("v", HeaderReplayCount, "99999999999999999999999")).Replays)
}

func TestHeadersPlateauOverMovesAndReplays(t *testing.T) {
	own := []string{"mine", "1", "x-source-system", "SAP", "x-moved-to", "attic", "x-origin-topic", "shop", "x-error-message", "none",
		"x-replayed-from", "disc", "x-replayed-to", "tape", "x-due-at", "2027-02-01"}
	r := record("v", own...)
	for i := range 200 {
		m := alo.Message{Position: alo.Position{Topic: "orders", Partition: 2, Offset: int64(i)}}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, alo.Header(h))
		}
		m = delegate.Letter(delegate.Failure{Err: errors.New("early"), Source: &m}, "orders.retry", 0)
		m.Topic, m.Partition = "orders.retry", 0
		m = delegate.Letter(delegate.Failure{Err: fmt.Errorf("try %d", i), Source: &m}, "orders.dlq", 0)
		r.Topic, r.Headers = []string{"orders.dlq", "a.copy"}[i%2], nil
		for _, h := range m.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader(h))
		}
		l := Parse(r)
		require.Equal(t, alo.Position{System: "kafka", Topic: "orders", Partition: 2, Offset: int64(i)}, l.Source)
		require.Equal(t, fmt.Sprint("try ", i), l.Error)
		requireRoundTrip(t, l)
		r, _ = toRecord(&outgoing{letter: l, destination: destination{topic: "orders"}, partition: -1})
		require.Equal(t, record("v", append(own, delegate.HeaderReplayedFrom, "orders/2:0", HeaderReplayedTo, "orders", HeaderReplayCount, fmt.Sprint(i+1))...).Headers, r.Headers)
	}
}

func TestReplaysCountOnlyWhereTheyWent(t *testing.T) {
	replayed := []string{"x-replayed-to", "orders", "x-replay-count", "3"}
	assert.Equal(t, 3, Parse(deadIn("orders", 0, "v", replayed...)).Replays)
	assert.Equal(t, 3, Parse(record("v", replayed...)).Replays, "the source is unknown")
	assert.Equal(t, 3, Parse(deadIn("receipts", 0, "v", "x-replay-count", "3")).Replays, "the destination is unknown")

	relayed := Parse(deadIn("receipts", 0, "v", replayed...))
	assert.Zero(t, relayed.Replays)
	sent, _ := toRecord(&outgoing{letter: relayed, destination: destination{topic: "receipts"}, partition: -1})
	assert.Equal(t, record("v", "x-replayed-to", "receipts", "x-replay-count", "1").Headers, sent.Headers)
}

func FuzzParse(f *testing.F) {
	for _, c := range dialectCases {
		f.Add(strings.Join(c.headers, "\n"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		pairs := strings.Split(text, "\n")
		r := record("v", pairs[:len(pairs)&^1]...)
		if len(pairs)%2 == 1 {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: pairs[len(pairs)-1]})
		}
		l := Parse(r)
		require.Len(t, r.Headers, len(l.Headers)+len(l.FailureHeaders))
		require.True(t, utf8.ValidString(l.Reason+l.Error+l.Group+l.Source.Topic+l.Source.System))
		require.True(t, l.Attempts >= 0 && l.Replays >= 0 && l.Source.Partition >= -1 && l.Source.Offset >= -1)
		if !strings.Contains(text, delegate.HeaderMovedTo) {
			for _, h := range l.Headers {
				require.False(t, delegate.IsFailureHeader(h.Key))
			}
		}
		require.LessOrEqual(t, len(appendPattern(nil, l.Error)), 2*maxPatternBytes)
		requireRoundTrip(t, l)
	})
}
