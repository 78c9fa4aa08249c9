//go:build integration

package streamotel_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
)

func TestATracePassesThroughMQTT(t *testing.T) {
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		relay, reader := mqtt.Config{URL: broker.URL(), ClientID: "relay"}, mqtt.Config{URL: broker.URL(), ClientID: "reader"}
		in, out := mqtt.Subscription{Filters: []string{"in/+"}}, mqtt.Subscription{Filters: []string{"out/+"}}
		require.NoError(t, mqtt.CreateSession(ctx, relay, in))
		require.NoError(t, mqtt.CreateSession(ctx, reader, out))
		sender, err := mqtt.NewSender(relay)
		require.NoError(t, err)
		t.Cleanup(sender.Close)
		for _, value := range []string{"good", "bad", "delegated"} {
			require.NoError(t, sender.SendMessage(ctx, &mqtt.Message{
				Topic: "in/device-7", Payload: []byte(value), UserProperties: []mqtt.UserProperty{{Key: "traceparent", Value: traceparent}},
			}))
		}

		tm := newTelemetry(t)
		checked := mqtt.Receive(relay, in).
			AddErrorDelegation(delegate.Sending(sender.SendMessage, func(m *mqtt.Message, _ error) *mqtt.Message {
				return &mqtt.Message{Topic: "out/delegated", Payload: m.Payload}
			})).
			Consume(func(ctx context.Context, m *mqtt.Message) error { return judge(ctx, m.Payload) })
		stop := tm.start(mqtt.Send(checked, sender, func(m *mqtt.Message) (*mqtt.Message, error) {
			m.Topic = "out/device-7"
			return m, nil
		}).OnError(delegate.MoveTo(sender.Endpoint("out/dlq")).ApplyTo(delegate.As[badError]())).OnErrorDelegate().Run)

		arrived := map[string]*mqtt.Message{}
		require.NoError(t, mqtt.Receive(reader, out).Subscribe(ctx, func(a alo.Alo[*mqtt.Message]) {
			a.Ack()
			if arrived[a.Value().Topic] = a.Value(); len(arrived) == 3 {
				cancel()
			}
		}, quiet))
		require.NoError(t, stop())
		require.Len(t, arrived, 3)

		for topic, span := range map[string]string{"out/device-7": "send", "out/dlq": "move", "out/delegated": "process"} {
			var parents []string
			for _, p := range arrived[topic].UserProperties {
				if p.Key == "traceparent" {
					parents = append(parents, tm.spanOf(p.Value))
				}
			}
			assert.Equal(t, []string{span}, parents)
		}
		assert.Contains(t, describe(tm.ended("process")[0].Attributes()), "messaging.destination.name=in/device-7")
		assert.EqualValues(t, 3, tm.sum("messaging.client.consumed.messages", "messaging.system=mqtt", "server.address=127.0.0.1"))
		assert.NotContains(t, fmt.Sprint(tm.collect()), "messaging.destination.name")
	})
}
