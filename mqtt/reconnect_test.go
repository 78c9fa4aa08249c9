package mqtt_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

func TestAckFromAnOldConnectionDoesNothing(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		g := newGates("1", "new")
		messages, seen := tap(mqtt.Receive(s.config(), in))
		start(t, messages.Consume(g.step))
		p := s.subscribed()
		p.deliver(1, 2)
		next(t, seen)
		p.cut()

		p = s.accept(resumed)
		p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 1, Payload: []byte("new")})
		require.Empty(t, p.heard(), "a resumed session is not subscribed again")
		require.Empty(t, seen, "the new connection's work overlaps the old one's")
		g.open("1")
		assert.Equal(t, "new", string(next(t, seen).Payload))
		require.Empty(t, p.heard())
		g.open("new")
		assert.Equal(t, []uint16{1}, p.acked())
	})
}

func TestLostConnectionEndsARetryWithoutApplyingAPolicy(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		var calls atomic.Int64
		r := start(t, mqtt.Receive(s.config(), in).
			Consume(func(ctx context.Context, m *mqtt.Message) error {
				calls.Add(1)
				if m.Duplicate {
					assert.Zero(t, stream.FailedAttempts(ctx))
					return nil
				}
				return errBad
			}).OnError(delegate.Retry(1).WithInterval(time.Hour), delegate.Skip()))
		p := s.subscribed()
		p.deliver(1)
		require.Empty(t, p.heard())
		p.cut()
		p = s.accept(resumed)
		p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 1, Duplicate: true})
		assert.Equal(t, []uint16{1}, p.acked())
		assert.EqualValues(t, 2, calls.Load())
		r.stop()
	})
}

func TestLostSessionIsReportedAndSubscribedAgain(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		var losses atomic.Int64
		r := start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, OnSessionLost: func() { losses.Add(1) }}))
		p := s.subscribed()
		require.Empty(t, p.heard())
		require.Zero(t, losses.Load())
		p.cut()

		// The SUBSCRIBE is lost too, so the session that the third connection resumes is empty.
		p = s.accept(packets.Connack{})
		expect[*packets.Subscribe](p)
		p.cut()
		p = s.accept(resumed)
		expect[*packets.Subscribe](p)
		p.suback(1)
		p.deliver(1)
		assert.Equal(t, []uint16{1}, p.acked())
		assert.EqualValues(t, 1, losses.Load())
		assert.Contains(t, r.logged(), "lost the session")
	})
}

func TestSessionMadeByAnUnansweredConnectIsSubscribed(t *testing.T) {
	for name, unanswered := range map[string]func(*peer){"cut": (*peer).cut, "timed out": func(*peer) {}} {
		t.Run(name, func(t *testing.T) {
			scriptedBoth(t, func(t *testing.T, s *script) {
				start(t, mqtt.Receive(s.config(), in))
				p := s.subscribed()
				require.Empty(t, p.heard())
				p.cut()

				// The broker has lost the session. It makes an empty one, but its CONNACK never arrives.
				unanswered(s.greeted())
				p = s.accept(resumed)
				heard := p.heard()
				require.Len(t, heard, 1)
				assert.Equal(t, packets.SUBSCRIBE, heard[0].Type)
			})
		})
	}
}

func TestRefusedConnectLeavesTheSessionSubscribed(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		start(t, mqtt.Receive(s.config(), in))
		p := s.subscribed()
		require.Empty(t, p.heard())
		p.cut()
		s.accept(packets.Connack{ReasonCode: map[mqtt.Version]byte{mqtt.V5: 0x88, mqtt.V311: 3}[s.version]})
		assert.Empty(t, s.accept(resumed).heard())
	})
}

func TestRefusedSubscriptionIsFinalOnlyIfItHasNeverWorked(t *testing.T) {
	for want, code := range map[string]byte{`refused the filter "in"`: 0x80, "only QoS 0": 0} {
		refuse := func(s *script) {
			p := s.accept(packets.Connack{})
			expect[*packets.Subscribe](p)
			p.suback(code)
		}
		t.Run(want+" at start", func(t *testing.T) {
			scriptedBoth(t, func(t *testing.T, s *script) {
				r := start(t, mqtt.Receive(s.config(), in).ResubscribeOnError("test"))
				refuse(s)
				require.ErrorIs(t, r.wait(), stream.ErrConfig)
				assert.ErrorContains(t, r.wait(), want)
			})
		})
		t.Run(want+" later", func(t *testing.T) {
			scriptedBoth(t, func(t *testing.T, s *script) {
				r := start(t, mqtt.Receive(s.config(), in))
				p := s.subscribed()
				require.Empty(t, p.heard())
				p.cut()
				refuse(s)
				p = s.subscribed()
				p.deliver(1)
				assert.Equal(t, []uint16{1}, p.acked())
				r.stop()
			})
		})
	}
}

func TestStartUpErrors(t *testing.T) {
	for want, test := range map[string]struct {
		broker func(*script)
		config bool
	}{
		"connection refused":      {func(*script) {}, false},
		"no answer within 10s":    {func(s *script) { s.greeted() }, false},
		"subscribe at":            {func(s *script) { s.accept(packets.Connack{}) }, false},
		"the answer is not MQTT":  {func(s *script) { s.greeted().raw([]byte("HTTP/1.1 400 Bad Request\r\n")...) }, false},
		"whether it needs TLS":    {func(s *script) { s.greeted().cut() }, false},
		"Server busy":             {func(s *script) { s.accept(packets.Connack{ReasonCode: 0x89}) }, false},
		"Not authorized":          {func(s *script) { s.accept(packets.Connack{ReasonCode: 0x87}) }, true},
		"Version to mqtt.V311":    {func(s *script) { s.greeted().raw(0x20, 2, 0, 1) }, true},
		"broker keeps no session": {func(s *script) { s.accept(terms(packets.Properties{SessionExpiryInterval: new(uint32(0))})) }, true},
	} {
		t.Run(want, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.down.Store(want == "connection refused")
				r := start(t, mqtt.Receive(s.config(), in))
				test.broker(s)
				require.ErrorContains(t, r.wait(), want)
				if test.config {
					assert.ErrorIs(t, r.wait(), stream.ErrConfig)
				} else {
					assert.NotErrorIs(t, r.wait(), stream.ErrConfig)
				}
			})
		})
	}
}

func terms(p packets.Properties) packets.Connack { return packets.Connack{Properties: &p} }

func TestOutageIsRetriedWithBackoff(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Receive(s.config(), in))
		p := s.subscribed()
		require.Empty(t, p.heard())
		s.down.Store(true)
		p.cut()
		elapse(10 * time.Minute)
		assert.InDelta(t, 225, s.dials.Load(), 15)
		assert.Contains(t, r.logged(), "connection refused")

		s.down.Store(false)
		s.accept(packets.Connack{ReasonCode: packets.ConnackNotAuthorized})
		p = s.accept(resumed)
		p.deliver(1)
		assert.Equal(t, []uint16{1}, p.acked())
		s.down.Store(true)
		p.cut()
		elapse(time.Second)
		r.stop()
	})
}

func TestStatusShowsTheLaneAndTheOutage(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		config, g := s.config(), newGates("3")
		supervisor, err := stream.NewSupervisor(stream.Define("test", struct{}{}, func(context.Context, struct{}, *stream.Setup) (stream.Pipeline, error) {
			return mqtt.Receive(config, mqtt.Subscription{Filters: []string{"$share/g/+"}}).Consume(g.step), nil
		}))
		require.NoError(t, err)
		start(t, supervisor)
		status := func() observe.Status { return supervisor.Status()[0].Copies[0] }
		p := s.subscribed()
		p.deliver(1, 2, 3)
		require.Equal(t, upTo(2), p.acked())
		require.Len(t, status().Lanes, 1)
		assert.Equal(t, observe.Input{System: "mqtt", Server: "127.0.0.1", Topic: "$share/g/+", Group: "g"}, status().Lanes[0].Input)
		assert.Equal(t, observe.Progress{Head: 2, Lag: -1}, status().Lanes[0].Progress)

		s.down.Store(true)
		p.cut()
		elapse(time.Minute)
		assert.Len(t, status().Problems, 1)
		assert.Empty(t, status().Lanes)
		s.down.Store(false)
		require.Empty(t, s.accept(resumed).heard())
		assert.Empty(t, status().Problems)
		assert.Len(t, status().Lanes, 1)
	})
}

func TestBrokerThatKeepsHangingUpCausesNoTightLoop(t *testing.T) {
	for name, hangUp := range map[string]func(*peer){
		"silently":  (*peer).cut,
		"malformed": func(p *peer) { p.raw(packets.PUBLISH<<4|2, 3, 0, 9, 'x') },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				began := time.Now()
				start(t, mqtt.Receive(s.config(), in))
				for p := s.subscribed(); s.dials.Load() < 12; p = s.accept(resumed) {
					require.Empty(t, p.heard())
					hangUp(p)
				}
				assert.Greater(t, time.Since(began), 15*time.Second)
			})
		})
	}
}

func TestSilentBrokerIsDropped(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Receive(s.config(), in))
		p := s.accept(terms(packets.Properties{ServerKeepAlive: new(uint16(2))}))
		p.suback(1)
		elapse(time.Minute)
		require.EqualValues(t, 1, s.dials.Load())
		p.mute.Store(true)
		elapse(4 * time.Second)
		assert.EqualValues(t, 2, s.dials.Load())
		assert.Contains(t, r.logged(), "silent")
	})
}

func TestTakenOverSessionIsNotFoughtFor(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Receive(s.config(), in))
		p := s.subscribed()
		require.Empty(t, p.heard())
		p.raw(packets.DISCONNECT<<4, 1, packets.DisconnectSessionTakenOver)
		assert.ErrorIs(t, r.wait(), mqtt.ErrTakenOver)
	})
}

func TestCreateSessionAcksNothing(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		created := later(func() error { return mqtt.CreateSession(t.Context(), s.config(), in) })
		p := s.accept(resumed)
		expect[*packets.Subscribe](p)
		p.deliver(1, 2)
		p.suback(1)
		require.NoError(t, next(t, created))
		assert.False(t, p.connect.CleanStart)
		expect[*packets.Disconnect](p)
	})
}
