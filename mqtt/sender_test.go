package mqtt_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/observe"
)

var toOut = mqtt.Encode("out", codec.ToJSON[uint16], func(n uint16) string { return strconv.Itoa(int(n / 10)) })

// enqueue starts sending each payload, and returns a channel of their outcomes.
func enqueue(t *testing.T, sender *mqtt.Sender, payloads ...string) <-chan error {
	outcomes := make(chan error, len(payloads))
	for _, payload := range payloads {
		sender.Endpoint("out").Send(t.Context(), alo.Message{Value: []byte(payload)}, func(err error) { outcomes <- err })
	}
	return outcomes
}

func TestSendIsPipelinedWithinTheBrokersLimit(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		var acked atomic.Int64
		numbers := stream.FromSeq(slices.Values(upTo(5))).OnAck(func(uint16) { acked.Add(1) })
		r := start(t, mqtt.Send(numbers, newSender(t, s.config()), toOut))
		p := s.accept(terms(packets.Properties{ReceiveMaximum: new(uint16(3))}))
		first := p.heard()
		require.Len(t, first, 3)
		assert.Zero(t, acked.Load())
		for i, cp := range first {
			assert.Equal(t, "out/0", cp.Content.(*packets.Publish).Topic)
			assert.Equal(t, strconv.Itoa(i+1), string(cp.Content.(*packets.Publish).Payload))
			p.ack(packets.PUBACK, cp.PacketID())
		}
		assert.Equal(t, "4", string(p.confirm(0).Payload))
		assert.Equal(t, "5", string(p.confirm(packets.PubackNoMatchingSubscribers).Payload))
		require.NoError(t, r.wait())
		assert.EqualValues(t, 5, acked.Load())
	})
}

func TestRetriedSendLeavesTheTopicOnItsNewestMessage(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Send(stream.FromSeq(slices.Values(upTo(2))), newSender(t, s.config()), toOut).OnError(delegate.Retry(1)))
		p := s.accept(packets.Connack{})
		first := p.heard()
		p.send(&packets.Puback{PacketID: first[0].PacketID(), ReasonCode: packets.PubackQuotaExceeded})
		p.ack(packets.PUBACK, first[1].PacketID())
		assert.Equal(t, "1", string(p.confirm(0).Payload))
		assert.Equal(t, "2", string(p.confirm(0).Payload))
		require.NoError(t, r.wait())
	})
}

func TestQueuedSendsWaitForARefusedOne(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Send(stream.FromSeq(slices.Values(upTo(3))), newSender(t, s.config()), toOut).OnError(delegate.Retry(1)))
		p := s.accept(terms(packets.Properties{ReceiveMaximum: new(uint16(1))}))
		p.send(&packets.Puback{PacketID: p.heard()[0].PacketID(), ReasonCode: packets.PubackQuotaExceeded})
		for _, want := range []string{"1", "2", "3"} {
			assert.Equal(t, want, string(p.confirm(0).Payload))
		}
		require.NoError(t, r.wait())
	})
}

func TestSendersHaveCleanSessionsOfTheirOwn(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		ids := map[string]bool{"client": true}
		for range 3 {
			sender := newSender(t, s.config())
			require.Empty(t, s.accepted)
			sent := sendLater(t, sender, &mqtt.Message{Topic: "out", QoS: mqtt.AtMostOnce})
			p := s.accept(packets.Connack{})
			assert.EqualValues(t, 1, p.confirm(0).QoS)
			require.NoError(t, next(t, sent))
			assert.True(t, p.connect.CleanStart)
			ids[p.connect.ClientID] = true
		}
		assert.Len(t, ids, 4)
	})
}

func TestQoS2SendEndsWithPubcomp(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		sent := sendLater(t, newSender(t, s.config()), &mqtt.Message{Topic: "out", QoS: mqtt.ExactlyOnce})
		p := s.accept(packets.Connack{})
		id := expect[*packets.Publish](p).PacketID
		p.ack(packets.PUBREC, id)
		assert.Equal(t, id, expect[*packets.Pubrel](p).PacketID)
		require.Empty(t, p.heard())
		require.Empty(t, sent)
		p.ack(packets.PUBCOMP, id)
		require.NoError(t, next(t, sent))
	})
}

func TestAnswerOfTheWrongKindConfirmsNothing(t *testing.T) {
	for name, test := range map[string]struct {
		qos    mqtt.QoS
		answer byte
	}{
		"PUBACK for QoS 2":      {mqtt.ExactlyOnce, packets.PUBACK},
		"PUBCOMP before PUBREC": {mqtt.ExactlyOnce, packets.PUBCOMP},
		"PUBCOMP for QoS 1":     {mqtt.AtLeastOnce, packets.PUBCOMP},
	} {
		t.Run(name, func(t *testing.T) {
			scriptedBoth(t, func(t *testing.T, s *script) {
				sent := sendLater(t, newSender(t, s.config()), &mqtt.Message{Topic: "out", QoS: test.qos})
				p := s.accept(packets.Connack{})
				p.ack(test.answer, expect[*packets.Publish](p).PacketID)
				assert.ErrorIs(t, next(t, sent), mqtt.ErrUnconfirmed)
			})
		})
	}
}

func TestSendMessageReportsTheBrokersVerdict(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		sender := newSender(t, s.config())
		sent := sendLater(t, sender, &mqtt.Message{Topic: "out", Retain: true})
		p := s.accept(packets.Connack{})
		p.confirm(packets.PubackNoMatchingSubscribers)
		require.NoError(t, next(t, sent), "a retained message is kept")
		for code, want := range map[byte]error{0x10: mqtt.ErrNoSubscribers, 0x87: mqtt.ErrRefused, 0x95: mqtt.ErrTooLarge} {
			sent := sendLater(t, sender, &mqtt.Message{Topic: "out"})
			p.confirm(code)
			assert.ErrorIs(t, next(t, sent), want)
		}
	})
}

func TestWhatWouldDropTheConnectionIsNeverSent(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		sender := newSender(t, s.config())
		sent := sendLater(t, sender, &mqtt.Message{Topic: "out", Payload: make([]byte, 100)})
		p := s.accept(terms(packets.Properties{MaximumPacketSize: new(uint32(100)), MaximumQOS: new(byte(1)), RetainAvailable: new(byte(0))}))
		require.ErrorIs(t, next(t, sent), mqtt.ErrTooLarge)
		for _, m := range []*mqtt.Message{
			nil, {}, {Topic: "a/+"}, {Topic: "a/#"}, {Topic: "a\x00"}, {Topic: "a\n"}, {Topic: "\xff"}, {Topic: strings.Repeat("a", 1<<16)},
			{Topic: "a", QoS: 3}, {Topic: "a", QoS: mqtt.ExactlyOnce}, {Topic: "a", Retain: true}, {Topic: "a", Expiry: -1},
			{Topic: "a", ResponseTopic: "#"}, {Topic: "a", ContentType: "\t"}, {Topic: "a", CorrelationData: make([]byte, 1<<16)},
			{Topic: "a", PayloadIsText: true, Payload: []byte{0xff}},
		} {
			assert.ErrorIs(t, sender.SendMessage(t.Context(), m), mqtt.ErrInvalidMessage)
		}
		assert.Empty(t, p.heard())
	})
}

func TestUnconfirmedMessagesAreSentAgainInOrder(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		outcomes := enqueue(t, newSender(t, s.config()), "a", "b", "c")
		p := s.accept(packets.Connack{})
		p.confirm(0)
		require.NoError(t, next(t, outcomes))
		p.cut()
		id := p.connect.ClientID
		p = s.accept(packets.Connack{})
		assert.Equal(t, id, p.connect.ClientID, "or what is left of the old connection could arrive after newer messages")
		for _, want := range []string{"b", "c"} {
			assert.Equal(t, want, string(p.confirm(0).Payload))
			require.NoError(t, next(t, outcomes))
		}
	})
}

func TestMessageThatDropsTheConnectionFailsAlone(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		outcomes := enqueue(t, newSender(t, s.config()), "a", "poison", "b")
		p := s.accept(packets.Connack{})
		require.Len(t, p.heard(), 3)
		p.cut()
		for p = s.accept(packets.Connack{}); ; {
			m := expect[*packets.Publish](p)
			if string(m.Payload) == "poison" {
				p.cut()
				p = s.accept(packets.Connack{})
			} else if p.ack(packets.PUBACK, m.PacketID); string(m.Payload) == "b" {
				break
			}
		}
		require.NoError(t, next(t, outcomes))
		require.ErrorIs(t, next(t, outcomes), mqtt.ErrRefused)
		require.NoError(t, next(t, outcomes))
		elapse(time.Hour)
		assert.EqualValues(t, 6, s.dials.Load())
	})
}

func TestSendNeverWaitsForEver(t *testing.T) {
	for name, broker := range map[string]func(*script){
		"unreachable": func(*script) {},
		"silent":      func(s *script) { s.accept(packets.Connack{}) },
		"forgetful":   func(s *script) { p := s.accept(packets.Connack{}); p.ack(packets.PUBACK, p.heard()[1].PacketID()) },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				s.down.Store(name == "unreachable")
				began, sender := time.Now(), newSender(t, s.config())
				outcomes := enqueue(t, sender, "a", "b")
				broker(s)
				_ = next(t, outcomes) // which one times out depends on the broker
				require.ErrorIs(t, next(t, outcomes), mqtt.ErrUnconfirmed)
				assert.Equal(t, 30*time.Second, time.Since(began))

				s.down.Store(false)
				outcomes = enqueue(t, sender, "c")
				assert.Equal(t, "c", string(s.accept(packets.Connack{}).confirm(0).Payload))
				require.NoError(t, next(t, outcomes))
			})
		})
	}
}

func TestSendBlocksWhileTooMuchIsUnconfirmed(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.down.Store(true)
		sender := newSender(t, s.config())
		enqueue(t, sender, strings.Repeat("x", 16<<20))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var outcome error
		sender.Endpoint("out").Send(ctx, alo.Message{}, func(err error) { outcome = err })
		assert.ErrorIs(t, outcome, context.DeadlineExceeded)
	})
}

func TestCancelledSendMessageIsNotSentLater(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		sender := newSender(t, s.config())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, sender.SendMessage(ctx, &mqtt.Message{Topic: "out"}), context.DeadlineExceeded)
		assert.Empty(t, s.accept(packets.Connack{}).heard())
	})
}

func TestIdentifiersAreNotReusedWhileInFlight(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		sender := newSender(t, s.config())
		held := enqueue(t, sender, "held")
		p := s.accept(packets.Connack{})
		id := expect[*packets.Publish](p).PacketID
		go enqueue(t, sender, make([]string, 1<<16-1)...)
		for range 1<<16 - 2 {
			p.confirm(0)
		}
		require.Empty(t, p.heard())
		require.Empty(t, held)
		p.ack(packets.PUBACK, id)
		assert.Equal(t, id, p.confirm(0).PacketID)
	})
}

func TestCloseWaitsForConfirmations(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		sender := newSender(t, s.config())
		outcomes := enqueue(t, sender, "a")
		closed := later(func() error { sender.Close(); return nil })
		p := s.accept(packets.Connack{})
		elapse(time.Second)
		require.Empty(t, closed)
		p.confirm(0)
		require.NoError(t, next(t, outcomes))
		expect[*packets.Disconnect](p)
		require.NoError(t, next(t, closed))
		assert.ErrorIs(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "out"}), stream.ErrSenderClosed)
		assert.ErrorIs(t, sender.Endpoint("out").Check(t.Context()), stream.ErrSenderClosed)
	})
}

func TestCloseGivesUpOnASilentBroker(t *testing.T) {
	for name, answer := range map[string]func(*script){
		"connected":  func(s *script) { s.accept(packets.Connack{}) },
		"connecting": func(s *script) { s.greeted() },
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				began, sender := time.Now(), newSender(t, s.config())
				outcomes := enqueue(t, sender, "a")
				answer(s)
				sender.Close()
				assert.ErrorIs(t, next(t, outcomes), stream.ErrSenderClosed)
				assert.Equal(t, broker.CloseTimeout, time.Since(began))
			})
		})
	}
}

func TestCloseGivesUpOnAnUnreachableBroker(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.down.Store(true)
		began, sender := time.Now(), newSender(t, s.config())
		outcomes := enqueue(t, sender, "a")
		sender.Close()
		assert.ErrorIs(t, next(t, outcomes), stream.ErrSenderClosed)
		assert.Less(t, time.Since(began), 2*time.Second)
	})
}

func TestCheckAnswersPromptly(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		s.down.Store(true)
		began, sender := time.Now(), newSender(t, s.config())
		err := sender.Endpoint("out").Check(t.Context())
		require.ErrorContains(t, err, "connection refused")
		assert.NotErrorIs(t, err, stream.ErrConfig)
		assert.ErrorIs(t, sender.Endpoint("out/#").Check(t.Context()), stream.ErrConfig)
		assert.Zero(t, time.Since(began))

		s.down.Store(false)
		checked := later(func() error { return sender.Endpoint("out").Check(t.Context()) })
		s.accept(packets.Connack{ReasonCode: map[mqtt.Version]byte{mqtt.V5: 0x86, mqtt.V311: 4}[s.version]})
		assert.ErrorIs(t, next(t, checked), stream.ErrConfig)
	})
}

func TestPropagatedHeadersReplaceUserProperties(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		ctx := alo.WithPropagator(t.Context(), func(context.Context) []alo.Header {
			return []alo.Header{{Key: "traceparent", Value: []byte("new")}}
		})
		m := &mqtt.Message{Topic: "out", UserProperties: []mqtt.UserProperty{{Key: "traceparent", Value: "old"}, {Key: "a", Value: "b"}}}
		sender := newSender(t, s.config())
		sent := later(func() error { return sender.SendMessage(ctx, m) })
		got := s.accept(packets.Connack{}).confirm(0)
		require.NoError(t, next(t, sent))
		assert.Equal(t, []packets.User{{Key: "a", Value: "b"}, {Key: "traceparent", Value: "new"}}, got.Properties.User)
		kept, _ := m.UserProperty("traceparent")
		assert.Equal(t, "old", kept)
	})
}

// sendOutcomes is an observer that collects the errors of sends.
type sendOutcomes chan error

func (sendOutcomes) Watch(func() observe.Status) func() { return func() {} }

func (o sendOutcomes) Begin(ctx context.Context, op observe.Operation) (context.Context, func(alo.Outcome, error)) {
	if op.Kind != observe.OperationSend {
		return ctx, nil
	}
	return ctx, func(_ alo.Outcome, err error) { o <- err }
}

func TestDiscardedSendIsLoggedAndObserved(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		messages := stream.FromSeq(slices.Values([]*mqtt.Message{{Topic: "heard"}, {Topic: "kept", Retain: true}, {Topic: "unheard"}}))
		sends := mqtt.Send(messages, newSender(t, s.config()), func(m *mqtt.Message) (*mqtt.Message, error) { return m, nil })
		outcomes := make(sendOutcomes, 3)
		r := start(t, sends, stream.WithObserver(outcomes))
		p := s.accept(packets.Connack{})
		p.confirm(0)
		p.confirm(packets.PubackNoMatchingSubscribers)
		p.confirm(packets.PubackNoMatchingSubscribers)
		require.NoError(t, r.wait())
		assert.Equal(t, []error{nil, nil, mqtt.ErrNoSubscribers}, []error{<-outcomes, <-outcomes, <-outcomes})
		assert.Regexp(t, `WARN.*discarded a message.*topic=unheard`, r.logged())
		assert.NotContains(t, r.logged(), "topic=kept")
	})
}
