package mqtt_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

var (
	badData     = delegate.ErrBadData
	unavailable = delegate.ErrUnavailable
	setUp       = stream.ErrConfig
)

// assertFault checks that err has the given mark and no other, as a Run that began then sees it.
func assertFault(t *testing.T, began time.Time, want, err error) {
	t.Helper()
	err = fault.Since(began, err)
	for _, mark := range []error{badData, unavailable, setUp} {
		assert.Equal(t, errors.Is(want, mark), errors.Is(err, mark), "whether %q matches %q", err, mark)
	}
}

// eachCode runs test for every failure code that the specification allows in some kind of packet,
// and for one that it does not know.
func eachCode(t *testing.T, codes map[error][]byte, test func(t *testing.T, s *script, code byte, want error)) {
	codes[unavailable] = append(codes[unavailable], 0xFE)
	for want, codes := range codes {
		for _, code := range codes {
			t.Run(fmt.Sprintf("0x%02X", code), func(t *testing.T) {
				scripted(t, func(t *testing.T, s *script) { test(t, s, code, want) })
			})
		}
	}
}

// onceWorking returns what an error that is want at the start becomes once things have worked.
func onceWorking(want error) error {
	if errors.Is(want, setUp) {
		return unavailable
	}
	return want
}

// sendBothWays returns the errors of a SendMessage and a move to topic "out".
func sendBothWays(t *testing.T, sender *mqtt.Sender) []error {
	return []error{sender.SendMessage(t.Context(), &mqtt.Message{Topic: "out"}), <-enqueue(t, sender, "letter")}
}

func TestConnackCodes(t *testing.T) {
	test := func(t *testing.T, s *script, code byte, want error) {
		b, began, sender := s.automatic(), time.Now(), newSender(t, s.config())
		b.set(rules{connack: code})
		assertFault(t, began, want, mqtt.Receive(s.config(), in).Run(t.Context()))
		assertFault(t, began, want, mqtt.CreateSession(t.Context(), s.config(), in))
		assertFault(t, began, want, mqtt.DeleteSession(t.Context(), s.config()))
		assertFault(t, began, want, sender.Endpoint("out").Check(t.Context()))
		for _, err := range sendBothWays(t, sender) {
			assertFault(t, began, want, err)
			assert.ErrorContains(t, err, "refused the connection")
		}

		b.set(rules{})
		require.NoError(t, sender.Endpoint("out").Check(t.Context()))
		r := start(t, mqtt.Receive(s.config(), in))
		elapse(time.Second)
		b.set(rules{connack: code})
		b.cut()
		for _, err := range sendBothWays(t, sender) {
			assertFault(t, began, unavailable, err)
			assertFault(t, time.Now(), want, err)
		}
		r.stop()
	}
	eachCode(t, map[error][]byte{
		setUp:       {0x81, 0x82, 0x84, 0x85, 0x86, 0x87, 0x8A, 0x8C, 0x90, 0x95, 0x99, 0x9A, 0x9B, 0x9D},
		unavailable: {0x80, 0x83, 0x88, 0x89, 0x97, 0x9C, 0x9F},
	}, test)
	t.Run("3.1.1", func(t *testing.T) {
		eachCode(t, map[error][]byte{setUp: {1, 2, 4, 5}, unavailable: {3}}, func(t *testing.T, s *script, code byte, want error) {
			s.version = mqtt.V311
			test(t, s, code, want)
		})
	})
}

// testRefusals checks a way of refusing messages before anything has worked, and after.
func testRefusals(t *testing.T, s *script, refuse func(*peer, *packets.Publish), code byte, want error) {
	b, began, sender := s.automatic(), time.Now(), newSender(t, s.config())
	for _, want := range []error{want, onceWorking(want)} {
		b.set(rules{publish: refuse})
		for _, err := range sendBothWays(t, sender) {
			assertFault(t, began, want, err)
			assert.ErrorContains(t, err, fmt.Sprintf("0x%02X", code))
		}
		b.set(rules{})
		require.NoError(t, errors.Join(sendBothWays(t, sender)...))
	}
}

func TestPubackCodes(t *testing.T) {
	eachCode(t, map[error][]byte{
		badData:     {0x95, 0x99},
		setUp:       {0x87, 0x90, 0x9A, 0x9B},
		unavailable: {0x80, 0x83, 0x91, 0x97},
	}, func(t *testing.T, s *script, code byte, want error) {
		if code == 0x9A { // The messages are not retained, so that never comes to have worked.
			s.automatic().set(rules{publish: answering(code)})
			assertFault(t, time.Now(), want, <-enqueue(t, newSender(t, s.config()), "a"))
			return
		}
		testRefusals(t, s, answering(code), code, want)
	})
}

func TestPubrecAndPubcompCodes(t *testing.T) {
	eachCode(t, map[error][]byte{
		badData:     {0x99},
		setUp:       {0x87, 0x90},
		unavailable: {0x80, 0x83, 0x91, 0x92, 0x97},
	}, func(t *testing.T, s *script, code byte, want error) {
		sent := sendLater(t, newSender(t, s.config()), &mqtt.Message{Topic: "out", QoS: mqtt.ExactlyOnce})
		p := s.accept(packets.Connack{})
		if id := expect[*packets.Publish](p).PacketID; code == 0x92 {
			p.ack(packets.PUBREC, id)
			p.send(&packets.Pubcomp{PacketID: id, ReasonCode: code})
		} else {
			p.send(&packets.Pubrec{PacketID: id, ReasonCode: code})
		}
		err := next(t, sent)
		assertFault(t, time.Now(), want, err)
		assert.ErrorIs(t, err, mqtt.ErrRefused)
	})
}

func TestDisconnectCodesForASender(t *testing.T) {
	eachCode(t, map[error][]byte{
		badData: {0x95, 0x99},
		setUp:   {0x87, 0x8F, 0x90, 0x9B, 0x9E, 0xA1, 0xA2},
		unavailable: {0x00, 0x04, 0x80, 0x81, 0x82, 0x83, 0x89, 0x8B, 0x8C, 0x8D, 0x93, 0x94, 0x96, 0x97, 0x98,
			0x9C, 0x9D, 0x9F, 0xA0},
	}, func(t *testing.T, s *script, code byte, want error) {
		testRefusals(t, s, dismissing(code), code, want)
	})
}

func TestNoDisconnectCodeButATakeoverEndsAWorkingSource(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		r := start(t, mqtt.Receive(s.config(), in))
		p := s.subscribed()
		for code := byte(0x80); code <= 0xA3; code++ {
			if code != packets.DisconnectSessionTakenOver {
				p.send(&packets.Disconnect{ReasonCode: code})
				p = s.accept(resumed)
			}
		}
		p.send(&packets.Disconnect{ReasonCode: packets.DisconnectSessionTakenOver})
		assertFault(t, time.Now(), unavailable, r.wait())
	})
}

func TestSubackCodes(t *testing.T) {
	eachCode(t, map[error][]byte{
		setUp:       {0x80, 0x87, 0x8F, 0x9E, 0xA1, 0xA2},
		unavailable: {0x83, 0x91, 0x97},
	}, func(t *testing.T, s *script, code byte, want error) {
		b := s.automatic()
		b.set(rules{suback: code})
		assertFault(t, time.Now(), want, mqtt.CreateSession(t.Context(), s.config(), in))
		assertFault(t, time.Now(), want, mqtt.Receive(s.config(), in).Run(t.Context()))

		b.set(rules{})
		r := start(t, mqtt.Receive(s.config(), in))
		elapse(time.Second)
		b.set(rules{suback: code})
		b.cut()
		elapse(time.Minute)
		assert.Contains(t, r.logged(), "refused the filter")
		r.stop()
	})
}

func TestSubackJustBeforeADisconnectCounts(t *testing.T) {
	for range 50 {
		scripted(t, func(t *testing.T, s *script) {
			r := start(t, mqtt.Receive(s.config(), in))
			p := s.accept(packets.Connack{})
			expect[*packets.Subscribe](p)
			p.raw(packets.SUBACK<<4, 4, 0, 1, 0, 1, packets.DISCONNECT<<4, 1, packets.DisconnectServerShuttingDown)
			s.accept(resumed)
			r.stop()
		})
	}
}

func TestServerReferenceIsNamed(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		elsewhere := &packets.Properties{ServerReference: "other:1883"}
		r := start(t, mqtt.Receive(s.config(), in))
		s.accept(packets.Connack{ReasonCode: 0x9D, Properties: elsewhere})
		assert.ErrorContains(t, r.wait(), "other:1883")

		r = start(t, mqtt.Receive(s.config(), in))
		s.accept(packets.Connack{}).send(&packets.Disconnect{ReasonCode: 0x9C, Properties: elsewhere})
		assert.ErrorContains(t, r.wait(), "other:1883")
	})
}

func TestOwnErrors(t *testing.T) {
	limits := packets.Properties{MaximumPacketSize: new(uint32(100)), MaximumQOS: new(byte(1)), RetainAvailable: new(byte(0))}
	for name, test := range map[string]struct {
		message        *mqtt.Message
		publish        func(*peer, *packets.Publish)
		sentinel, want error
	}{
		"nil":               {nil, nil, mqtt.ErrInvalidMessage, badData},
		"invalid topic":     {&mqtt.Message{Topic: "a/+"}, nil, mqtt.ErrInvalidMessage, badData},
		"invalid property":  {&mqtt.Message{Topic: "a", ContentType: "\t"}, nil, mqtt.ErrInvalidMessage, badData},
		"too large":         {&mqtt.Message{Topic: "a", Payload: make([]byte, 100)}, nil, mqtt.ErrTooLarge, badData},
		"said to be large":  {&mqtt.Message{Topic: "a"}, dismissing(0x95), mqtt.ErrTooLarge, badData},
		"no such QoS":       {&mqtt.Message{Topic: "a", QoS: 3}, nil, mqtt.ErrInvalidMessage, setUp},
		"unsupported QoS":   {&mqtt.Message{Topic: "a", QoS: mqtt.ExactlyOnce}, nil, mqtt.ErrInvalidMessage, setUp},
		"no retain":         {&mqtt.Message{Topic: "a", Retain: true}, nil, mqtt.ErrInvalidMessage, setUp},
		"told of no retain": {&mqtt.Message{Topic: "a"}, dismissing(0x9A), mqtt.ErrRefused, setUp},
		"no subscribers":    {&mqtt.Message{Topic: "a"}, answering(0x10), mqtt.ErrNoSubscribers, unavailable},
		"no answer":         {&mqtt.Message{Topic: "a"}, func(*peer, *packets.Publish) {}, mqtt.ErrUnconfirmed, unavailable},
		"hang-up":           {&mqtt.Message{Topic: "a"}, hangingUp, mqtt.ErrRefused, unavailable},
		"taken over":        {&mqtt.Message{Topic: "a"}, dismissing(0x8E), mqtt.ErrTakenOver, unavailable},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				b, began, sender := s.automatic(), time.Now(), newSender(t, s.config())
				b.set(rules{terms: &limits})
				require.NoError(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "a"}))
				b.set(rules{terms: &limits, publish: test.publish})
				err := sender.SendMessage(t.Context(), test.message)
				assert.ErrorIs(t, err, test.sentinel)
				assertFault(t, began, test.want, err)
			})
		})
	}
}

func TestCapabilityThatHasWorkedIsUnavailable(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		b, began, sender := s.automatic(), time.Now(), newSender(t, s.config())
		m := &mqtt.Message{Topic: "a", Retain: true}
		require.NoError(t, sender.SendMessage(t.Context(), m))
		b.set(rules{terms: &packets.Properties{RetainAvailable: new(byte(0))}})
		b.cut()
		assertFault(t, began, unavailable, sender.SendMessage(t.Context(), m))
	})
}

func TestTimeoutWrapsItsCause(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.down.Store(true)
		sender := newSender(t, s.config())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		early := sender.SendMessage(ctx, &mqtt.Message{Topic: "a"})
		assert.ErrorIs(t, early, context.DeadlineExceeded)
		for _, err := range append(sendBothWays(t, sender), early) {
			assert.ErrorIs(t, err, errDown)
			assertFault(t, time.Now(), unavailable, err)
		}
	})
}

func TestEachEndpointHasItsOwnRight(t *testing.T) {
	for _, code := range []byte{packets.PubackNotAuthorized, packets.PubackNoMatchingSubscribers} {
		scripted(t, func(t *testing.T, s *script) {
			b, began, sender := s.automatic(), time.Now(), newSender(t, s.config())
			move := func(topic string) error {
				done := make(chan error, 1)
				sender.Endpoint(topic).Send(t.Context(), alo.Message{}, func(err error) { done <- err })
				return <-done
			}
			require.NoError(t, move("works"))
			b.set(rules{publish: answering(code)})
			for range 2 {
				assertFault(t, began, unavailable, move("works"))
				assertFault(t, began, setUp, move("mistyped"))
			}
		})
	}
}

func TestInvalidFixedTopicIsAConfigurationError(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		s.automatic()
		sender, none := newSender(t, s.config()), stream.FromSeq(slices.Values([]string{}))
		for _, subtopic := range []func(string) string{nil, strings.ToLower} {
			build := mqtt.Encode("a/#", codec.ToJSON[string], subtopic)
			assertFault(t, time.Now(), setUp, mqtt.Send(none, sender, build).Run(t.Context()))
			_, err := build("x")
			assertFault(t, time.Now(), setUp, err)
		}
		sender.Endpoint("a/#").Send(t.Context(), alo.Message{}, func(err error) { assertFault(t, time.Now(), setUp, err) })

		bySubtopic := mqtt.Encode("", codec.ToJSON[string], strings.ToLower)
		assertFault(t, time.Now(), badData, mqtt.Send(stream.FromSeq(slices.Values([]string{"a", "#"})), sender, bySubtopic).Run(t.Context()))
	})
}
