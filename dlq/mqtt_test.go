//go:build integration

package dlq

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/mqtt"
)

func TestLettersFromMQTTGoBackThere(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		f := newFixture(t)
		broker := mqtt.Config{URL: testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary}).URL(), ClientID: "service"}
		subscription := mqtt.Subscription{Filters: []string{"sensors/#"}}
		require.NoError(t, mqtt.CreateSession(t.Context(), broker, subscription))
		publisher, err := mqtt.NewSender(broker)
		require.NoError(t, err)
		defer publisher.Close()
		original := mqtt.Message{
			Topic: "sensors/7", Payload: []byte{0xFF, 0}, QoS: mqtt.AtLeastOnce, ContentType: "a/b", ResponseTopic: "replies",
			CorrelationData: []byte{0xFE}, UserProperties: []mqtt.UserProperty{{Key: "unit", Value: "K"}},
		}
		require.NoError(t, publisher.SendMessage(t.Context(), &original))

		sender, err := kafka.NewSender(f.config)
		require.NoError(t, err)
		defer sender.Close()
		failOne := func() (got mqtt.Message) {
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			defer stop()
			require.NoError(t, mqtt.Receive(broker, subscription).
				Consume(func(_ context.Context, m *mqtt.Message) error { got = *m; return errors.New("bad reading") }).
				OnError(delegate.MoveTo(sender.Endpoint(f.topic)).Publish(func(context.Context, delegate.Failure) { stop() })).
				Run(ctx))
			return got
		}
		failOne()
		assert.Equal(t, NeedsMQTT, f.send(Replay{}).Skipped[0].Cause)
		assert.Equal(t, []Destination{{System: "mqtt", Topic: "sensors/7", Letters: 1}}, f.send(Replay{MQTT: broker}).Destinations)
		original.UserProperties = append(original.UserProperties,
			mqtt.UserProperty{Key: HeaderReplayedLetter, Value: f.topic + "/" + IDOf(f.letters(Filter{State: AnyState})[0]).String()},
			mqtt.UserProperty{Key: HeaderReplayedTo, Value: "sensors/7"}, mqtt.UserProperty{Key: HeaderReplayCount, Value: "1"})
		assert.Equal(t, original, failOne())

		// A letter that nobody would get is not counted as sent.
		require.NoError(t, mqtt.DeleteSession(t.Context(), broker))
		_, err = f.Replay(t.Context(), Replay{MQTT: broker})
		require.ErrorIs(t, err, mqtt.ErrNoSubscribers)
		require.NoError(t, mqtt.CreateSession(t.Context(), broker, subscription))
		assert.EqualValues(t, 1, f.send(Replay{MQTT: broker}).Letters)
	})
}
