package mqtt_test

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

func TestAnOldFilterIsUnsubscribedUntilTheBrokerConfirmsThat(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		letters := directory.New(t.TempDir())
		run := func(filter string) (*running, *peer) {
			r := start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: []string{filter}}).OnError(delegate.MoveTo(letters)))
			return r, s.subscribed()
		}
		r, p := run("old/#")
		assert.Empty(t, p.heard())
		r.stop()

		for _, answer := range []byte{packets.UnsubackNotAuthorized, packets.UnsubackSuccess} {
			r, p = run("in")
			request := expect[*packets.Unsubscribe](p)
			assert.Equal(t, []string{"old/#"}, request.Topics)
			p.deliver(1) // it was waiting in the session
			p.send(&packets.Unsuback{PacketID: request.PacketID, Reasons: []byte{answer}})
			assert.Equal(t, []uint16{1}, p.acked())
			r.stop()
		}

		r, p = run("in")
		assert.Empty(t, p.heard())
		r.stop()
	})
}

func TestAnOldFilterStaysUntilTheNewOnesAreGranted(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		notes := directory.New(t.TempDir())
		run := func(filter string) *running {
			return start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: []string{filter}, CrashNotes: notes, MaxBufferedBytes: 10 * 512}))
		}
		r := run("in")
		assert.Empty(t, s.subscribed().heard())
		r.stop()

		behindABacklog := func() *peer {
			r = run("#")
			p := s.accept(resumed)
			expect[*packets.Subscribe](p)
			p.deliver(upTo(50)...)
			assert.Len(t, p.heard(), 50, "acks alone")
			return p
		}
		behindABacklog().suback(packets.SubackNotauthorized)
		assert.ErrorIs(t, r.wait(), stream.ErrConfig)

		p := behindABacklog()
		p.suback(1)
		assert.Equal(t, []string{"in"}, expect[*packets.Unsubscribe](p).Topics)
		r.stop()
	})
}
