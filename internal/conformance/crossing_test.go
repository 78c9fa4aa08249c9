//go:build integration

package conformance_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

// route is a topic, with the ways into it and out of it that any broker has.
type route struct {
	endpoint delegate.Endpoint
	sources  stream.Stream[alo.Message]
}

func sourcesOf[M any](messages stream.Stream[M]) stream.Stream[alo.Message] {
	return stream.Map(messages, func(ctx context.Context, _ M) (alo.Message, error) {
		m, _ := alo.SourceOf(ctx)
		return m, nil
	})
}

func (k *kafkaBroker) route() route {
	topic, records := k.subscribe()
	return route{k.sender.Endpoint(topic), sourcesOf(records)}
}

func (m *mqttBroker) route() route {
	topic, messages := m.subscribe()
	return route{m.sender.Endpoint(topic), sourcesOf(messages)}
}

func put(t *testing.T, to delegate.Endpoint, m alo.Message) {
	outcome := make(chan error, 1)
	to.Send(t.Context(), m, func(err error) { outcome <- err })
	require.NoError(t, <-outcome)
}

// untilAcked runs the steps until they have acked one message, and returns that.
func untilAcked[M any](t *testing.T, messages stream.Stream[M], steps func(stream.Stream[M]) stream.Pipeline) M {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	acked := make(chan M, 10)
	require.NoError(t, steps(messages.OnAck(func(m M) { acked <- m; cancel() })).Run(ctx))
	require.Len(t, acked, 1)
	return <-acked
}

func first[M any](t *testing.T, messages stream.Stream[M]) M {
	return untilAcked(t, messages, func(s stream.Stream[M]) stream.Pipeline { return s })
}

// moveOne moves a topic's one message to the endpoint, as the failure of a step.
func moveOne(t *testing.T, from stream.Stream[alo.Message], to delegate.Endpoint) {
	untilAcked(t, from, func(s stream.Stream[alo.Message]) stream.Pipeline {
		return s.Consume(func(context.Context, alo.Message) error { return errors.New("bad message") }).OnError(delegate.MoveTo(to))
	})
}

func header(m alo.Message, key string) string {
	value, _ := m.Header(key)
	return string(value)
}

func TestKafkaRecordSurvivesMQTT(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		k, m := newKafka(t), newMQTT(t, testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary}).URL(), mqtt.V5, mqtt.AtLeastOnce)
		for _, record := range []alo.Message{
			{Key: []byte{0, 0xff, '\n'}, Headers: []alo.Header{
				{Key: "a", Value: []byte{0xfe, 0}}, {Key: "nil"}, {Key: "a", Value: []byte{}}, {Key: "\t\xff", Value: make([]byte, 30_000)},
			}},
			{Key: []byte{}, Value: []byte{}, Headers: []alo.Header{{Key: "aloe-key", Value: []byte("\uffff")}}},
		} {
			origin, dead, back := k.route(), m.route(), k.route()
			put(t, origin.endpoint, record)
			moveOne(t, origin.sources, dead.endpoint)
			moveOne(t, dead.sources, back.endpoint)

			got := first(t, back.sources)
			content := alo.Message{Key: got.Key, Value: got.Value, Headers: got.Headers[:len(record.Headers)]}
			assert.Equal(t, record, content)
			assert.Equal(t, "2", header(got, delegate.HeaderFailedAttempts))
			assert.Equal(t, "mqtt", header(got, delegate.HeaderSourceSystem))
			assert.Equal(t, origin.endpoint.Destination().Topic, header(got, delegate.HeaderOriginTopic))
		}
	})
}

func TestMQTTMessageSurvivesKafka(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		k, m := newKafka(t), newMQTT(t, testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary}).URL(), mqtt.V5, mqtt.AtLeastOnce)
		origin, dead := m.route(), k.route()
		want := mqtt.Message{
			Topic: origin.endpoint.Destination().Topic, Payload: []byte("é"), QoS: mqtt.AtLeastOnce,
			ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{0, 0xff}, PayloadIsText: true,
			UserProperties: []mqtt.UserProperty{{Key: "k", Value: "1"}, {Key: "k", Value: ""}},
		}
		require.NoError(t, m.sender.SendMessage(t.Context(), &want))
		moveOne(t, origin.sources, dead.endpoint)
		letter := first(t, dead.sources)
		assert.Equal(t, want.Topic, header(letter, delegate.HeaderSourceTopic))
		assert.Equal(t, "text/plain", header(letter, mqtt.HeaderContentType))

		var messages stream.Stream[*mqtt.Message]
		want.Topic, messages = m.subscribe()
		put(t, m.sender.Endpoint(want.Topic), letter)
		got := *first(t, messages)
		got.UserProperties = got.UserProperties[:2]
		assert.Equal(t, want, got)
	})
}
