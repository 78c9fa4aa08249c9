package mqtt_test

import (
	"math"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

// assertKeepsSession checks that a connection neither erases its session nor shortens its life.
func (p *peer) assertKeepsSession() {
	p.t.Helper()
	assert.False(p.t, p.connect.CleanStart)
	if p.version == mqtt.V5 {
		assert.EqualValues(p.t, math.MaxUint32, *p.connect.Properties.SessionExpiryInterval)
	}
}

func (s *script) sendWithLogin() <-chan error {
	config := s.config()
	config.Username = "app"
	return sendLater(s.t, newSender(s.t, config), &mqtt.Message{Topic: "out"})
}

func TestSenderWithALoginLeavesNoSessionBehind(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		sent := s.sendWithLogin()
		first, second := s.accept(packets.Connack{}), s.accept(packets.Connack{})
		first.assertKeepsSession()
		second.assertKeepsSession()
		require.NotEqual(t, first.connect.ClientID, second.connect.ClientID)
		var p *peer
		for _, probe := range []*peer{second, first} {
			p = s.accept(packets.Connack{})
			assert.Equal(t, probe.connect.ClientID, p.connect.ClientID)
			assert.True(t, p.connect.CleanStart)
		}
		p.confirm(0)
		require.NoError(t, next(t, sent))
	})
}

func TestSenderNeverStartsCleanWhereTheBrokerNamesIt(t *testing.T) {
	for _, probes := range [][]packets.Connack{{resumed}, {{}, resumed}} {
		scriptedBoth(t, func(t *testing.T, s *script) {
			sent := s.sendWithLogin()
			for _, answer := range probes {
				s.accept(answer).assertKeepsSession()
			}
			p := s.accept(resumed)
			p.assertKeepsSession()
			expect[*packets.Publish](p)
			p.cut()
			p = s.accept(packets.Connack{})
			p.assertKeepsSession()
			p.confirm(0)
			require.NoError(t, next(t, sent))
		})
	}
}

func (s *script) namedSender() *mqtt.Sender {
	config := s.config()
	config.SenderID = "chosen"
	return newSender(s.t, config)
}

func TestSenderStaysOutOfAReceiversSession(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		sender := s.namedSender()
		sent := sendLater(t, sender, &mqtt.Message{Topic: "out"})
		p := s.accept(resumed)
		assert.Equal(t, "chosen", p.connect.ClientID)
		p.assertKeepsSession()
		p.deliver(1)
		require.ErrorIs(t, next(t, sent), stream.ErrConfig)
		assert.Empty(t, p.acked())
		elapse(time.Minute)
		assert.ErrorContains(t, sender.Endpoint("out").Check(t.Context()), "a login of its own")
		assert.EqualValues(t, 1, s.dials.Load())
	})
}

func TestQoS2IdentifiersOfAResumedSessionAreReleasedFirst(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		sent := sendLater(t, s.namedSender(), &mqtt.Message{Topic: "out", QoS: mqtt.ExactlyOnce})
		p := s.accept(resumed)
		for _, id := range upTo(1024) {
			require.Equal(t, id, expect[*packets.Pubrel](p).PacketID)
			p.ack(packets.PUBCOMP, id)
		}
		id := expect[*packets.Publish](p).PacketID
		require.Empty(t, p.heard())
		require.Empty(t, sent, "the answer to a release confirmed the message")
		p.ack(packets.PUBREC, id)
		p.ack(packets.PUBCOMP, expect[*packets.Pubrel](p).PacketID)
		require.NoError(t, next(t, sent))
	})
}
