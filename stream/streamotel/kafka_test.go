package streamotel_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

type onKafka struct {
	*kafkatest.Cluster
	tb     testing.TB
	config kafka.Config
	sender *kafka.Sender
}

func newKafka(tb testing.TB) onKafka {
	k := onKafka{Cluster: testenv.Kafka(tb), tb: tb}
	k.config = kafka.Config{Brokers: k.Brokers(), Options: k.ClientOptions()}
	var err error
	k.sender, err = kafka.NewSender(k.config)
	require.NoError(tb, err)
	tb.Cleanup(k.sender.Close)
	return k
}

func (k onKafka) topic(partitions int32) string {
	name := testenv.Name(k.tb, "topic")
	require.NoError(k.tb, k.CreateTopic(name, partitions, nil))
	return name
}

func (k onKafka) receive(topic string) stream.Stream[*kafka.Record] {
	return kafka.Receive(k.config, kafka.Subscription{Group: testenv.Name(k.tb, "group"), Topics: []string{topic}, Bounded: true})
}

func forwardTo(topic string) func(*kafka.Record) (*kafka.Record, error) {
	return func(r *kafka.Record) (*kafka.Record, error) {
		r.Topic = topic
		return r, nil
	}
}

// judge passes "good", and fails differently for "bad" and "delegated".
func judge(ctx context.Context, value []byte) error {
	if string(value) == "delegated" {
		return errDown
	}
	return refuseBad(ctx, string(value))
}

func TestATracePassesThroughKafka(t *testing.T) {
	tm, k := newTelemetry(t), newKafka(t)
	in, out, dlq, delegated := k.topic(1), k.topic(1), k.topic(1), k.topic(1)
	for _, value := range []string{"good", "bad", "delegated"} {
		require.NoError(t, k.Produce(&kafka.Record{
			Topic: in, Key: []byte("secret"), Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "traceparent", Value: []byte(traceparent)}},
		}))
	}
	checked := k.receive(in).
		AddErrorDelegation(delegate.Sending(k.sender.SendRecord, func(r *kafka.Record, _ error) *kafka.Record {
			return &kafka.Record{Topic: delegated, Value: r.Value}
		})).
		Consume(func(ctx context.Context, r *kafka.Record) error { return judge(ctx, r.Value) })
	require.NoError(t, kafka.Send(checked, k.sender, forwardTo(out)).
		OnError(delegate.MoveTo(k.sender.Endpoint(dlq)).ApplyTo(delegate.As[badError]())).
		OnErrorDelegate().
		Run(t.Context(), tm.options...))

	for topic, span := range map[string]string{out: "send " + out, dlq: "move " + dlq, delegated: "process " + in} {
		records, err := k.Records(topic)
		require.NoError(t, err)
		require.Len(t, records, 1)
		var parents []string
		for _, h := range records[0].Headers {
			if h.Key == "traceparent" {
				parents = append(parents, tm.spanOf(string(h.Value)))
			}
		}
		assert.Equal(t, []string{span}, parents)
	}
	assert.Subset(t, describe(tm.ended("process")[0].Attributes()), []string{"messaging.system=kafka", "messaging.destination.partition.id=0"})
	assert.Contains(t, fmt.Sprint(describe(tm.ended("process")[0].Attributes())), "messaging.kafka.offset=")
	assert.EqualValues(t, 2, tm.sum("aloe.outcomes", "aloe.outcome=moved", "messaging.destination.name="+in))
	assert.NotContains(t, fmt.Sprint(tm.collect()), "offset")
	assert.NotContains(t, fmt.Sprint(tm.collect()), "secret")
}

func TestASendIsNamedAfterTheTopicOfEncode(t *testing.T) {
	tm, k := newTelemetry(t), newKafka(t)
	out := k.topic(1)
	require.NoError(t, kafka.Send(stream.FromSeq(slices.Values([]int{1})), k.sender, kafka.Encode(out, codec.ToJSON[int], nil)).Run(t.Context(), tm.options...))
	assert.Contains(t, describe(tm.ended("send")[0].Attributes()), "aloe.step=Send("+out+")")
}

func TestKafkaHasTheAttributesThatTheConventionsRequire(t *testing.T) {
	tm, k := newTelemetry(t), newKafka(t)
	in, out, dlq := k.topic(1), testenv.Name(t, "small"), k.topic(1)
	require.NoError(t, k.CreateTopic(out, 1, map[string]string{"max.message.bytes": "2000"}))
	large := make([]byte, 10_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large) // so that it cannot be compressed
	require.NoError(t, k.Produce(&kafka.Record{Topic: in, Key: []byte("tombstone")}, &kafka.Record{Topic: in, Value: large}))
	require.NoError(t, kafka.Send(k.receive(in), k.sender, forwardTo(out)).OnError(delegate.MoveTo(k.sender.Endpoint(dlq))).
		Run(t.Context(), tm.options...))

	const code, tombstone = "error.type=MESSAGE_TOO_LARGE", "messaging.kafka.message.tombstone=true"
	host, _, err := net.SplitHostPort(k.Brokers()[0])
	require.NoError(t, err)
	required := func(operation, kind, topic string) []string {
		return []string{
			"server.address=" + host,
			"messaging.system=kafka", "messaging.operation.name=" + operation, "messaging.operation.type=" + kind, "messaging.destination.name=" + topic,
		}
	}
	process, send, move := required("process", "process", in), required("send", "send", out), required("move", "send", dlq)
	for name, want := range map[string][]string{"process": process, "send": send, "move": move} {
		require.NotEmpty(t, tm.ended(name))
		for _, span := range tm.ended(name) {
			labels := describe(span.Attributes())
			assert.Subset(t, labels, want)
			assert.Equal(t, span.Status().Code == codes.Error, slices.Contains(labels, code), labels)
			if name == "process" {
				assert.Equal(t, slices.Contains(labels, "messaging.kafka.offset=0"), slices.Contains(labels, tombstone), labels)
			} else if !slices.Contains(labels, code) {
				// Only the tombstone is sent, and only the large record is moved.
				assert.Equal(t, name == "send", slices.Contains(labels, tombstone), labels)
			}
		}
	}
	assert.EqualValues(t, 2, tm.sum("messaging.client.consumed.messages", process...))
	assert.EqualValues(t, 1, tm.sum("messaging.process.duration", append(process, code)...))
	for _, name := range []string{"messaging.client.sent.messages", "messaging.client.operation.duration"} {
		assert.Positive(t, tm.sum(name, append(send, code)...))
		assert.EqualValues(t, 1, tm.sum(name, move...))
	}
	for _, name := range []string{"messaging.client.consumed.messages", "messaging.process.duration"} {
		assert.Contains(t, fmt.Sprint(tm.collect()[name]), "messaging.consumer.group.name=")
	}
}
