package mqtt_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

// moving starts a stream whose step's failures are moved, and returns its two connections.
func moving(s *script, step func(context.Context, *mqtt.Message) error, ack packets.Connack) (r *running, source, destination *peer) {
	r = start(s.t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: []string{"$share/g/in"}}).
		Consume(step, stream.Named("handle")).
		OnError(delegate.MoveTo(newSender(s.t, s.config()).Endpoint("dead"))))
	return r, s.subscribed(), s.accept(ack)
}

func TestDeadLetterIsTheMessageAsReceived(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		r, source, destination := moving(s, func(_ context.Context, m *mqtt.Message) error {
			for i := range m.UserProperties {
				m.UserProperties[i].Value = "changed"
			}
			clear(m.Payload)
			clear(m.CorrelationData)
			*m = mqtt.Message{Topic: "changed"}
			return errors.Join(errors.New("first\x00"), errors.New("second\t\xff"))
		}, packets.Connack{})
		source.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 9, Retain: true, Payload: []byte{0, 0xff}, Properties: &packets.Properties{
			ContentType: "a/b", ResponseTopic: "reply", CorrelationData: []byte{1}, MessageExpiry: new(uint32(60)),
			User: []packets.User{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
		}})
		require.Empty(t, source.acked(), "acked before the letter was confirmed")
		letter := destination.confirm(0)
		assert.Equal(t, []uint16{9}, source.acked())
		r.stop()

		want := &packets.Publish{Topic: "dead", QoS: 1, PacketID: 1, Payload: []byte{0, 0xff}}
		if s.version == mqtt.V5 {
			want.Properties = &packets.Properties{ContentType: "a/b", ResponseTopic: "reply", CorrelationData: []byte{1}, User: []packets.User{
				{Key: "mqtt-message-expiry", Value: "60"},
				{Key: "k", Value: "1"},
				{Key: "k", Value: "2"},
				{Key: "x-moved-to", Value: "dead"},
				{Key: "x-source-topic", Value: "in"},
				{Key: "x-source-system", Value: "mqtt"},
				{Key: "x-source-timestamp", Value: "2000-01-01T00:00:00.0000000Z"},
				{Key: "x-source-consumer-group-id", Value: "g"},
				{Key: "x-failed-attempts", Value: "1"},
				{Key: "x-failure-reason", Value: "second in handle"},
				{Key: "x-error-message", Value: "first  second \uFFFD"},
			}}
		}
		assert.Equal(t, want, letter)
	})
}

func TestMoveThatReachesNobodyIsRefused(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r, source, destination := moving(s, failing("1"), packets.Connack{})
		source.deliver(1)
		destination.confirm(packets.PubackNoMatchingSubscribers)
		assert.ErrorIs(t, r.wait(), mqtt.ErrNoSubscribers)
		assert.Empty(t, source.acked())
	})
}

func TestLargeLetterShedsItsDiagnosticsAndNeverItsPayload(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		const limit = 5000
		r, source, destination := moving(s, func(context.Context, *mqtt.Message) error {
			return errors.New(strings.Repeat("e", 200_000))
		}, terms(packets.Properties{MaximumPacketSize: new(uint32(limit))}))

		payload := bytes.Repeat([]byte{7}, limit-70)
		source.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 1, Payload: payload})
		letter := destination.confirm(0)
		assert.Equal(t, payload, letter.Payload)
		assert.Equal(t, []packets.User{{Key: "x-moved-to", Value: "dead"}, {Key: "x-failed-attempts", Value: "1"}}, letter.Properties.User)

		source.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 2, Payload: make([]byte, limit-15)})
		assert.ErrorIs(t, r.wait(), mqtt.ErrTooLarge)
		assert.Equal(t, []uint16{1}, source.acked())
	})
}

func TestMovesAreCheckedAtStart(t *testing.T) {
	for name, test := range map[string]struct {
		version     mqtt.Version
		filter, url string
		limited     bool
		want        string
	}{
		"own topic":           {mqtt.V5, "a/dead", "mqtt://127.0.0.1", false, "own subscription"},
		"own wildcard":        {mqtt.V5, "a/#", "tcp://LOCALHOST:1883", false, "own subscription"},
		"own share":           {mqtt.V311, "$share/g/+/dead", "mqtt://127.0.0.1", false, "own subscription"},
		"another broker":      {mqtt.V5, "#", "mqtt://127.0.0.1:1884", false, ""},
		"another topic":       {mqtt.V311, "+", "mqtt://127.0.0.1", false, ""},
		"limit":               {mqtt.V5, "#", "mqtt://127.0.0.1", true, ""},
		"limit and no header": {mqtt.V311, "b", "mqtt://127.0.0.1", true, "limit a Retry instead"},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.version = test.version
				to := s.config()
				to.URL = test.url
				move := delegate.MoveTo(newSender(t, to).Endpoint("a/dead"))
				if test.limited {
					move = move.WithMaxRetries(3)
				}
				r := start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: []string{test.filter}}).
					Consume(failing("")).OnError(delegate.Retry(2), move))
				source := s.subscribed()
				source.deliver(1)
				s.accept(packets.Connack{})
				if test.want == "" {
					assert.Equal(t, []uint16{1}, source.acked())
					return
				}
				require.ErrorIs(t, r.wait(), stream.ErrConfig)
				assert.ErrorContains(t, r.wait(), test.want)
				assert.Empty(t, source.acked())
			})
		})
	}
}

func TestMoveOn311IsRefusedUnlessVouchedFor(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		config := s.config()
		config.AssumeSubscribers = false
		sender := newSender(t, config)
		r := start(t, mqtt.Receive(config, in).Consume(failing("")).OnError(delegate.MoveTo(sender.Endpoint("dead"))))
		source := s.subscribed()
		source.deliver(1)
		if s.version == mqtt.V5 {
			s.accept(packets.Connack{})
			assert.Equal(t, []uint16{1}, source.acked())
			return
		}
		require.ErrorIs(t, r.wait(), stream.ErrConfig)
		assert.ErrorContains(t, r.wait(), "AssumeSubscribers")
		assert.Empty(t, source.acked())
		assert.ErrorIs(t, <-enqueue(t, sender, "letter"), stream.ErrConfig)
	})
}
