package mqtt_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

// Each step is a message and what becomes of it. The broker refuses those that are not "ok".
func TestAmbiguousRefusalIsBlamedOnlyOnEvidence(t *testing.T) {
	faults := map[string]error{"held": unavailable, "blamed": badData, "denied": setUp}
	for name, test := range map[string]struct {
		refuse func(*peer, *packets.Publish)
		steps  []string // topic, payload, outcome
	}{
		"only this one":        {hangingUp, []string{"t a held", "t b ok", "t a blamed", "t a held"}},
		"two culprits":         {hangingUp, []string{"t a held", "t b held", "t c ok", "t b blamed", "t a blamed"}},
		"nothing in between":   {hangingUp, []string{"t b ok", "t a held", "t a held", "t a held"}},
		"forbidden topic":      {hangingUp, []string{"t a held", "u b ok", "t a held"}},
		"forbidden retain":     {hangingUp, []string{"t retained held", "t b ok", "t retained held"}},
		"two outages":          {hangingUp, []string{"t a held", "t b held", "t b ok", "t a held"}},
		"old evidence":         {hangingUp, []string{"t a held", "t later ok", "t a held"}},
		"busy":                 {dismissing(0x89), []string{"t a held", "t b ok", "t a held"}},
		"invalid subtopic":     {answering(0x90), []string{"t/a a denied", "t/b b ok", "t/a a blamed"}},
		"every topic invalid":  {answering(0x90), []string{"t/a a ok", "t/b b held", "t/c c held", "t/b b held"}},
		"invalid common level": {answering(0x90), []string{"t/a a denied", "u/b b ok", "t/a a held"}},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, func(t *testing.T, s *script) {
				b, began, sender := s.automatic(), time.Now(), newSender(t, s.config())
				for _, step := range test.steps {
					t.Log(step)
					words := strings.Fields(step)
					m := &mqtt.Message{Topic: words[0], Payload: []byte(words[1]), Retain: words[1] == "retained"}
					if words[1] == "later" {
						elapse(time.Hour)
					}
					if want := faults[words[2]]; want != nil {
						b.set(rules{publish: test.refuse})
						assertFault(t, began, want, sender.SendMessage(t.Context(), m))
					} else {
						b.set(rules{})
						require.NoError(t, sender.SendMessage(t.Context(), m))
					}
				}
			})
		})
	}
}

func TestSuspectOutlastsABrokerThatHangsUpToLimitTheRate(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		b, sender := s.automatic(), newSender(t, s.config())
		b.set(rules{publish: hangingUp})
		require.Error(t, <-enqueue(t, sender, "a"))
		b.set(rules{})
		require.NoError(t, <-enqueue(t, sender, "b"))
		b.set(rules{publish: hangingUp})
		again := enqueue(t, sender, "a")
		elapse(2 * time.Second)
		b.set(rules{})
		require.NoError(t, <-again)
	})
}

func TestSkipGivesUpOnlyTheMessageThatEndsTheConnection(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		s.automatic().set(rules{publish: func(p *peer, m *packets.Publish) {
			if string(m.Payload) == "2" {
				p.cut()
			} else {
				p.ack(packets.PUBACK, m.PacketID)
			}
		}})
		var skipped, sent atomic.Int64
		r := start(t, mqtt.Send(stream.FromSeq(slices.Values(upTo(4))), newSender(t, s.config()), toOut).
			Consume(func(context.Context, mqtt.Result) error { sent.Add(1); return nil }).
			OnError(delegate.Skip().Publish(func(context.Context, delegate.Failure) { skipped.Add(1) })))
		require.NoError(t, r.wait())
		assert.EqualValues(t, 1, skipped.Load())
		assert.EqualValues(t, 3, sent.Load())
	})
}
