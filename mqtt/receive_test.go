package mqtt_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func TestDefaultsAreSafe(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		start(t, mqtt.Receive(s.config(), in))
		p := s.accept(packets.Connack{})
		filter := expect[*packets.Subscribe](p).Subscriptions[0]

		assert.Equal(t, "client", p.connect.ClientID)
		assert.False(t, p.connect.CleanStart)
		assert.EqualValues(t, 30, p.connect.KeepAlive)
		assert.EqualValues(t, 1, filter.QoS)
		if s.version == mqtt.V5 {
			assert.Equal(t, uint32(math.MaxUint32), *p.connect.Properties.SessionExpiryInterval)
			assert.EqualValues(t, 1000, *p.connect.Properties.ReceiveMaximum)
			assert.Nil(t, p.connect.Properties.MaximumPacketSize, "a broker discards what is over it")
			assert.EqualValues(t, 1, filter.RetainHandling)
		}
	})
}

func TestAcksKeepTheOrderOfArrivalAndWaitForNoTimer(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		g, began := newGates("1", "2", "3"), time.Now()
		r := start(t, mqtt.Receive(s.config(), in).Concurrent(3).Consume(g.step))
		p := s.subscribed()
		p.deliver(1, 2, 3)
		assert.Empty(t, p.acked())
		g.open("3")
		assert.Empty(t, p.acked())
		g.open("1")
		assert.Equal(t, []uint16{1}, p.acked())
		g.open("2")
		assert.Equal(t, []uint16{2, 3}, p.acked())
		assert.Zero(t, time.Since(began))
		r.stop()
	})
}

func TestStopAcksStartedWorkBeforeTheDisconnect(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		g := newGates("1")
		r := start(t, mqtt.Receive(s.config(), in).Consume(g.step))
		p := s.subscribed()
		p.deliver(1, 2)
		require.Empty(t, p.heard())
		r.cancel()
		require.Empty(t, p.heard())
		g.open("1")
		require.NoError(t, r.wait())
		assert.EqualValues(t, 1, expect[*packets.Puback](p).PacketID)
		expect[*packets.Disconnect](p)
	})
}

func TestStopAcksNothingBehindAnUnfinishedMessage(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		byPayload := stream.ConcurrentByKey(mqtt.Receive(s.config(), in), 4, func(m *mqtt.Message) string { return string(m.Payload) })
		r := start(t, byPayload.Consume(failing("2")).OnError(delegate.RetryForever().WithInterval(time.Hour)))
		p := s.subscribed()
		p.deliver(1, 2, 3, 4)
		assert.Equal(t, []uint16{1}, p.acked())
		r.stop()
		assert.Empty(t, p.acked())
	})
}

func TestStopReportsAcksThatWereNotSent(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		g := newGates("1")
		r := start(t, mqtt.Receive(s.config(), in).Consume(g.step))
		p := s.subscribed()
		p.deliver(1)
		require.Empty(t, p.heard())
		r.cancel()
		require.Empty(t, p.heard())
		p.cut()
		require.Empty(t, p.heard())
		g.open("1")
		assert.ErrorContains(t, r.wait(), "the last acks were not sent")
	})
}

func TestFailureIsNotAcked(t *testing.T) {
	for name, mode := range map[string]func(stream.Stream[*mqtt.Message]) stream.Stream[*mqtt.Message]{
		"emit":     stream.Stream[*mqtt.Message].OnErrorEmit,
		"delegate": stream.Stream[*mqtt.Message].OnErrorDelegate,
	} {
		t.Run(name, func(t *testing.T) {
			scriptedBoth(t, func(t *testing.T, s *script) {
				r := start(t, mode(mqtt.Receive(s.config(), in).Consume(failing("2"))))
				p := s.subscribed()
				p.deliver(1, 2, 3)
				require.ErrorIs(t, r.wait(), errBad)
				assert.ErrorContains(t, r.wait(), `topic "in"`)
				assert.Equal(t, []uint16{1}, p.acked())
			})
		})
	}
}

func TestNacknowledgerCannotAck(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		nacked := make(chan string, 1)
		subscription := mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 3, Nacknowledger: func(_ context.Context, m *mqtt.Message, cause error) error {
			assert.ErrorIs(t, cause, errBad)
			nacked <- string(m.Payload)
			return nil
		}}
		messages, seen := tap(mqtt.Receive(s.config(), subscription))
		r := start(t, messages.Consume(failing("2")).OnErrorDelegate())
		p := s.subscribed()
		p.deliver(1, 2, 3)
		require.Equal(t, []uint16{1}, p.acked())
		assert.Equal(t, "2", next(t, nacked))
		assert.Contains(t, r.logged(), "holds back")
		p.deliver(4)
		require.ErrorIs(t, r.wait(), errBad)
		require.ErrorContains(t, r.wait(), "receive window is full")
		assert.Len(t, seen, 4)
		assert.Empty(t, p.acked())
	})
}

func TestStepsWriteToTheirOwnCopyOfThePayload(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		got := make(chan string, 2)
		subscription := mqtt.Subscription{Filters: in.Filters, Nacknowledger: func(_ context.Context, m *mqtt.Message, _ error) error {
			got <- string(m.Payload)
			return nil
		}}
		g := newGates("1")
		start(t, mqtt.Receive(s.config(), subscription).Consume(g.step).Consume(func(_ context.Context, m *mqtt.Message) error {
			got <- string(m.Payload)
			clear(m.Payload)
			m.Payload = append(m.Payload, "into the next one"...)
			return errBad
		}).OnErrorDelegate())
		p, large := s.subscribed(), strings.Repeat("x", 100_000)
		p.deliver(1, 2)
		p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 3, Payload: []byte(large)})
		require.Empty(t, p.heard())
		g.open("1")
		for _, want := range []string{"1", "1", "2", "2", large, large} {
			assert.Equal(t, want, next(t, got))
		}
	})
}

func TestLateNackOfAFullWindowIsNoStall(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		g := newGates("1")
		subscription := mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 3, Nacknowledger: func(context.Context, *mqtt.Message, error) error { return nil }}
		r := start(t, mqtt.Receive(s.config(), subscription).Concurrent(3).Consume(g.step).Consume(failing("1")).OnErrorDelegate())
		p := s.subscribed()
		p.deliver(1, 2, 3)
		require.Empty(t, p.acked())
		g.open("1")
		require.Empty(t, p.acked())
		assert.ErrorContains(t, r.wait(), "receive window is full")
	})
}

// Some brokers send a message again, on the same connection, when its ack is slow to come.
// A second ack would then hit whichever message has been given the identifier since.
func TestRetransmissionIsNeitherProcessedNorAckedTwice(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		g := newGates("1")
		messages, seen := tap(mqtt.Receive(s.config(), in))
		start(t, messages.Consume(g.step))
		p := s.subscribed()
		again := func(id uint16, payload string) {
			p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: id, Payload: []byte(payload), Duplicate: true})
		}
		p.deliver(1, 2)
		again(1, "1")
		again(2, "another message")
		require.Empty(t, p.acked())
		g.open("1")
		assert.Equal(t, []uint16{1, 2, 2}, p.acked())
		assert.Len(t, seen, 3)

		again(1, "1")
		assert.Equal(t, []uint16{1}, p.acked(), "once acked, it cannot be told from a new message")
	})
}

func TestNacknowledgerThatPanicsEndsTheStream(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		subscription := mqtt.Subscription{Filters: in.Filters, Nacknowledger: func(context.Context, *mqtt.Message, error) error { panic("oops") }}
		r := start(t, mqtt.Receive(s.config(), subscription).Consume(failing("1")).OnErrorDelegate())
		s.subscribed().deliver(1)
		assert.ErrorAs(t, r.wait(), new(*stream.PanicError))
	})
}

func TestQoS2IsReceivedOnlyOnceProcessed(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		g := newGates("x")
		start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, QoS: mqtt.ExactlyOnce}).Consume(g.step))
		p := s.subscribed()
		p.publish(&packets.Publish{Topic: "in", QoS: 2, PacketID: 7, Payload: []byte("x")})
		require.Empty(t, p.heard())
		g.open("x")
		assert.EqualValues(t, 7, expect[*packets.Pubrec](p).PacketID)
		p.cut()

		p = s.accept(resumed)
		p.raw(packets.PUBREL<<4|2, 2, 0, 7)
		assert.EqualValues(t, 7, expect[*packets.Pubcomp](p).PacketID)
	})
}

func TestBacklogIsBoundedAndKeepsTheLinkUp(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		const size, total = 1000, 500
		g, padding := newGates("1"), strings.Repeat("x", size)
		messages, seen := tap(mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 5, MaxBufferedBytes: 20 * size}))
		r := start(t, messages.Consume(g.step))
		p := s.subscribed()
		p.deliver(1)
		for _, id := range upTo(total)[1:] { // every other one is QoS 0, which nobody chose to drop
			p.publish(&packets.Publish{Topic: "in", QoS: byte(id % 2), PacketID: id, Payload: []byte(padding)})
		}
		elapse(time.Hour)
		assert.Less(t, p.written.Load(), int64(13), "the steps' copies count too")
		assert.Greater(t, p.pings.Load(), int64(200))

		g.open("1")
		assert.Len(t, p.acked(), total/2)
		assert.Len(t, seen, total)
		assert.EqualValues(t, 1, s.dials.Load())
		r.stop()
	})
}

func TestQoS0DropsTheNewestWhenTheBufferIsFull(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		g := newGates("a")
		messages, seen := tap(mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, QoS: mqtt.AtMostOnce, MaxBufferedBytes: 3 * 512}))
		r := start(t, messages.Consume(g.step))
		p := s.subscribed()
		for _, payload := range "abcdefg" {
			p.publish(&packets.Publish{Topic: "in", Payload: []byte{byte(payload)}})
		}
		require.Empty(t, p.heard())
		g.open("a")
		require.Empty(t, p.heard())
		require.Len(t, seen, 3)
		assert.Equal(t, "abc", string((<-seen).Payload)+string((<-seen).Payload)+string((<-seen).Payload))
		assert.Contains(t, r.logged(), "messages=4")
	})
}

func TestBatchLargerThanTheWindowFlowsAtOnce(t *testing.T) {
	for name, subscription := range map[string]mqtt.Subscription{
		"count": {Filters: in.Filters, ReceiveMaximum: 10},
		"bytes": {Filters: in.Filters, MaxBufferedBytes: 10 * 512},
	} {
		t.Run(name, func(t *testing.T) {
			scriptedBoth(t, func(t *testing.T, s *script) {
				start(t, stream.Batch(mqtt.Receive(s.config(), subscription), 100, time.Hour))
				p := s.subscribed()
				for range 3 {
					p.deliver(upTo(9)...)
					require.Empty(t, p.acked())
					p.deliver(10)
					require.Equal(t, upTo(10), p.acked())
				}
			})
		})
	}
}

func TestBatchThatBlocksTheAcksOfFilteredMessagesIsFlushed(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		first := mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 10}).
			Filter(func(m *mqtt.Message) bool { return string(m.Payload) == "1" })
		start(t, stream.Batch(first, 100, time.Hour))
		p := s.subscribed()
		p.deliver(upTo(10)...)
		assert.Equal(t, upTo(10), p.acked())
	})
}

func TestFlushReachesABatchBehindWorkers(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		g := newGates("4")
		messages := mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 10})
		workers := stream.ConcurrentByKey(messages, 3, func(m *mqtt.Message) byte { return m.Payload[0] % 4 })
		start(t, stream.Batch(workers.Consume(g.step), 100, time.Hour))
		p := s.subscribed()
		p.deliver(upTo(10)...)
		early := p.acked()
		g.open("4")
		assert.Equal(t, upTo(10), append(early, p.acked()...))
	})
}

func TestDelegatorSendsOneMessage(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		deadLetter := delegate.Sending(newSender(t, s.config()).SendMessage, func(m *mqtt.Message, err error) *mqtt.Message {
			return &mqtt.Message{Topic: "dead", Payload: m.Payload, UserProperties: []mqtt.UserProperty{{Key: "why", Value: err.Error() + "\n"}}}
		})
		start(t, mqtt.Receive(s.config(), in).AddErrorDelegation(deadLetter).Consume(failing("1")).OnErrorDelegate())
		source := s.subscribed()
		source.deliver(1, 2)
		destination := s.accept(packets.Connack{})
		require.Empty(t, source.acked())
		assert.Equal(t, []packets.User{{Key: "aloe-escaped:why", Value: "bad message%0A"}}, destination.confirm(0).Properties.User)
		assert.Equal(t, upTo(2), source.acked())
	})
}

func TestResumedBacklogMayComeBeforeTheSuback(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Receive(s.config(), mqtt.Subscription{Filters: []string{"new"}, MaxBufferedBytes: 10 * 512}))
		p := s.accept(resumed)
		expect[*packets.Subscribe](p)
		p.deliver(upTo(50)...)
		assert.Equal(t, upTo(50), p.acked())
		p.suback(0x80)
		assert.ErrorIs(t, r.wait(), stream.ErrConfig)
	})
}

func TestSubackBehindABacklogOnASlowLinkIsWaitedFor(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		start(t, mqtt.Receive(s.config(), in))
		p := s.accept(resumed)
		expect[*packets.Subscribe](p)
		for _, id := range upTo(60) {
			p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: id, Payload: make([]byte, 10_000)})
			elapse(time.Second)
		}
		p.suback(1)
		assert.Equal(t, upTo(60), p.acked())
	})
}

func TestSkipRetained(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		messages, seen := tap(mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, SkipRetained: true}))
		start(t, messages)
		p := s.subscribed()
		p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: 1, Retain: true})
		p.deliver(2)
		assert.Equal(t, upTo(2), p.acked())
		assert.Equal(t, "2", string(next(t, seen).Payload))
	})
}

func TestDecode(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		var values []int
		var failures []error
		start(t, mqtt.Decode(mqtt.Receive(s.config(), in), codec.JSON[int]()).
			Consume(func(_ context.Context, d mqtt.Decoded[int]) error {
				assert.Equal(t, "in", d.Message.Topic)
				values = append(values, d.Value)
				return nil
			}).
			OnErrorEmitUnless(func(err error) bool { failures = append(failures, err); return true }))
		p := s.subscribed()
		for id, payload := range []string{"1", "{", "", "2"} {
			p.publish(&packets.Publish{Topic: "in", QoS: 1, PacketID: uint16(id + 1), Payload: []byte(payload)})
		}
		require.Equal(t, upTo(4), p.acked())
		assert.Equal(t, []int{1, 2}, values)
		require.Len(t, failures, 2)
		assert.ErrorIs(t, failures[0], codec.ErrMalformed)
		assert.ErrorIs(t, failures[1], codec.ErrTombstone)
	})
}
