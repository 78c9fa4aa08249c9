package mqtt_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

type messages = stream.Stream[*mqtt.Message]

// atQoS0 sends a message for each letter, and waits until the client has come to rest.
func (p *peer) atQoS0(payloads string) {
	for _, payload := range []byte(payloads) {
		p.publish(&packets.Publish{Topic: "in", Payload: []byte{payload}})
		synctest.Wait()
	}
}

func payloadsOf(seen chan *mqtt.Message) (all string) {
	for synctest.Wait(); len(seen) > 0; {
		all += string((<-seen).Payload)
	}
	return all
}

// wherever runs a test with the messages waiting in the source, and again with them waiting in an operator.
func wherever(t *testing.T, test func(*testing.T, *script, messages)) {
	t.Run("in the source", func(t *testing.T) {
		scripted(t, func(t *testing.T, s *script) { test(t, s, mqtt.Receive(s.config(), in)) })
	})
	t.Run("queued by key", func(t *testing.T) {
		scripted(t, func(t *testing.T, s *script) {
			test(t, s, stream.ConcurrentByKey(mqtt.Receive(s.config(), in), 4, func(m *mqtt.Message) string { return m.Topic }))
		})
	})
}

func TestAStopFinishesTheQoS0MessagesThatWereRead(t *testing.T) {
	wherever(t, func(t *testing.T, s *script, received messages) {
		g := newGates("a")
		handled, seen := tap(received.Consume(g.step))
		r, p := start(t, handled), s.subscribed()
		p.atQoS0("ab")
		p.deliver(1)
		p.atQoS0("c")
		p.deliver(2)
		synctest.Wait()
		r.cancel()
		synctest.Wait()
		g.open("a")
		require.NoError(t, r.wait())
		assert.Equal(t, "ab1c", payloadsOf(seen))
		assert.Equal(t, []uint16{1}, p.acked())
		assert.NotContains(t, r.logged(), "QoS 0")
	})
}

func TestAStopCountsTheQoS0MessagesThatItHasNoTimeFor(t *testing.T) {
	wherever(t, func(t *testing.T, s *script, received messages) {
		handled, seen := tap(received.Consume(func(context.Context, *mqtt.Message) error {
			time.Sleep(4 * time.Second)
			return nil
		}))
		r := start(t, handled)
		s.subscribed().atQoS0("abcdefgh")
		r.stop()
		assert.Equal(t, "abc", payloadsOf(seen))
		assert.Contains(t, r.logged(), "messages=5")
	})
}

func TestQoS0MessagesOutlastTheirConnection(t *testing.T) {
	wherever(t, func(t *testing.T, s *script, received messages) {
		g := newGates("a")
		handled, seen := tap(received.Consume(g.step))
		r, p := start(t, handled), s.subscribed()
		p.atQoS0("abc")
		p.cut()
		p = s.accept(resumed)
		synctest.Wait()
		p.cut()
		s.accept(resumed).atQoS0("d")
		g.open("a") // in time, so it is not repeated
		assert.Equal(t, "abcd", payloadsOf(seen))
		r.stop()
		assert.NotContains(t, r.logged(), "QoS 0")
	})
}

func TestQoS0MessagesOutlastAFailureUnlessWantedAtMostOnce(t *testing.T) {
	for qos, want := range map[mqtt.QoS]string{mqtt.AtLeastOnce: "abcd", mqtt.AtMostOnce: "d"} {
		scripted(t, func(t *testing.T, s *script) {
			failed := false
			handled, seen := tap(mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, QoS: qos}).Consume(func(context.Context, *mqtt.Message) error {
				if failed {
					return nil
				}
				failed = true
				time.Sleep(time.Second)
				return errBad
			}))
			r := start(t, handled.ResubscribeOnError("in"))
			s.subscribed().atQoS0("abc")
			s.accept(resumed).atQoS0("d")
			assert.Equal(t, want, payloadsOf(seen))
			r.stop()
		})
	}
}
