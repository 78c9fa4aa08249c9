package streamtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamtest"
)

// letterOf returns the dead letter of a message whose step calls spoil and fails.
func letterOf[T any](t *testing.T, m streamtest.Message[T], spoil func(T)) alo.Message {
	src, dlq := streamtest.NewSource[T](), streamtest.NewEndpoint("dlq")
	src.AddMessages(m)
	failing := src.Stream().Consume(func(_ context.Context, v T) error { spoil(v); return errBad })
	require.NoError(t, failing.OnError(delegate.MoveTo(dlq)).Run(t.Context(), quiet))
	require.Len(t, dlq.Sent(), 1)
	return dlq.Sent()[0]
}

func TestRecordIsDeadLetteredAsItWasAdded(t *testing.T) {
	type message = streamtest.Message[*kafka.Record]
	record := &kafka.Record{Key: []byte("k"), Value: []byte("{"), Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte("acme")}}}
	letter := letterOf(t, message{Value: record}, func(r *kafka.Record) { r.Key, r.Value, r.Headers[0].Value = nil, nil, nil })
	assert.Equal(t, "k", string(letter.Key))
	assert.Equal(t, "{", string(letter.Value))
	assert.Equal(t, alo.Header{Key: "tenant", Value: []byte("acme")}, letter.Headers[0])

	keep := func(*kafka.Record) {}
	assert.Nil(t, letterOf(t, message{Value: &kafka.Record{}}, keep).Value, "a tombstone")
	assert.Equal(t, "<nil>", string(letterOf(t, message{}, keep).Value))
	letter = letterOf(t, message{Value: record, Key: []byte("given"), Payload: []byte("too")}, keep)
	assert.Equal(t, "given too", string(letter.Key)+" "+string(letter.Value))
}

func TestRecordThatAStepWroteToIsNotMovedAndComesAgainAsAdded(t *testing.T) {
	added := func() *kafka.Record {
		return &kafka.Record{Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}}}
	}
	src, dlq := streamtest.NewSource(added()), streamtest.NewEndpoint("dlq")
	for _, write := range []func(*kafka.Record){
		func(r *kafka.Record) { r.Key[0] = 0 },
		func(r *kafka.Record) { r.Value[0], r.Value = 0, nil },
		func(r *kafka.Record) { r.Headers[0].Value[0] = 0 },
	} {
		failing := src.Stream().Consume(func(_ context.Context, r *kafka.Record) error {
			assert.Equal(t, added(), r)
			write(r)
			return errBad
		})
		require.Error(t, failing.OnError(delegate.MoveTo(dlq)).Run(t.Context(), quiet))
	}
	assert.Empty(t, dlq.Sent())
	assert.Equal(t, []int{3}, deliveries(src))
	streamtest.AssertUnacked(t, src, added())
}

func TestEndpointNeedsATopic(t *testing.T) {
	nowhere := streamtest.NewSender[*kafka.Record]("out").Endpoint("")
	moving := streamtest.NewSource("a").Stream().Consume(failOn("a")).OnError(delegate.MoveTo(nowhere))
	require.ErrorIs(t, moving.Run(t.Context(), quiet), stream.ErrConfig)
}

func TestMQTTMessageIsDeadLetteredAsItWasAdded(t *testing.T) {
	m := &mqtt.Message{Payload: []byte("{"), ContentType: "text/json", UserProperties: []mqtt.UserProperty{{Key: "tenant", Value: "acme"}}}
	letter := letterOf(t, streamtest.Message[*mqtt.Message]{Value: m}, func(m *mqtt.Message) { m.Payload[0] = 0 })
	assert.Equal(t, "{", string(letter.Value))
	assert.Equal(t, []alo.Header{{Key: mqtt.HeaderContentType, Value: []byte("text/json")}, {Key: "tenant", Value: []byte("acme")}}, letter.Headers[:2])
}

func TestSenderStandsInForKafka(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src, fake := streamtest.NewSource("a", "b", "c"), streamtest.NewSender[*kafka.Record]("default")
		fake.Delay(time.Second)
		fake.Refuse(func(r *kafka.Record) error { return failOn(`"b"`)(t.Context(), string(r.Value)) })
		var producer kafka.Producer = fake
		sending := kafka.Send(src.Stream(), producer, kafka.Encode("out", codec.ToJSON[string], nil)).
			OnError(delegate.MoveTo(producer.Endpoint("dlq")))

		fake.FailCheck(errBad)
		require.ErrorIs(t, sending.Run(t.Context(), quiet), errBad)
		fake.FailCheck(nil)
		began := time.Now()
		results, err := sending.Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, time.Second, time.Since(began), "the sends are pipelined")
		assert.Equal(t, []kafka.Result{{Topic: "out"}, {Topic: "out"}}, results)
		require.Len(t, fake.EndpointFor("dlq").Sent(), 1)
		assert.Equal(t, "b", string(fake.EndpointFor("dlq").Sent()[0].Value))

		require.NoError(t, producer.SendRecord(t.Context(), &kafka.Record{Value: []byte("d")}))
		require.Len(t, fake.Sent(), 3)
		assert.Equal(t, broker.Address{System: "streamtest", Topic: "default", Key: []byte("k")}, fake.Address(&kafka.Record{Key: []byte("k")}))
	})
}

func TestSenderStandsInForMQTT(t *testing.T) {
	fake := streamtest.NewSender[*mqtt.Message]("")
	var publisher mqtt.Publisher = fake
	results, err := mqtt.Send(streamtest.NewSource("a").Stream(), publisher, mqtt.Encode("out", codec.ToJSON[string], nil)).Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []mqtt.Result{{Topic: "out"}}, results)
	require.NoError(t, publisher.SendMessage(t.Context(), &mqtt.Message{Topic: "other"}))
	require.Len(t, fake.Sent(), 2)
	assert.Equal(t, `"a"`, string(fake.Sent()[0].Payload))
}

func TestSendRefusesOtherSenders(t *testing.T) {
	src := streamtest.NewSource("a")
	for _, producer := range []kafka.Producer{nil, (*kafka.Sender)(nil), struct{ kafka.Producer }{}} {
		require.ErrorIs(t, kafka.Send(src.Stream(), producer, kafka.Encode("out", codec.ToJSON[string], nil)).Run(t.Context()), stream.ErrConfig)
	}
	for _, publisher := range []mqtt.Publisher{nil, (*mqtt.Sender)(nil), struct{ mqtt.Publisher }{}} {
		require.ErrorIs(t, mqtt.Send(src.Stream(), publisher, mqtt.Encode("out", codec.ToJSON[string], nil)).Run(t.Context()), stream.ErrConfig)
	}
	assert.Zero(t, src.Elements()[0].Deliveries)
}
