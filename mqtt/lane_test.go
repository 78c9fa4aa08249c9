package mqtt_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

// tapLanes returns s with the lane of each message also put on a channel.
func tapLanes(s stream.Stream[*mqtt.Message]) (stream.Stream[*mqtt.Message], chan lane.Lane) {
	lanes := make(chan lane.Lane, 100)
	return s.Consume(func(ctx context.Context, _ *mqtt.Message) error {
		l, _ := lane.Of(ctx)
		lanes <- l
		return nil
	}), lanes
}

func TestRewindDeliversTheUnfinishedAgainOnTheSameConnection(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		subscription := in
		subscription.Nacknowledger = func(context.Context, *mqtt.Message, error) error { return nil }
		messages, lanes := tapLanes(mqtt.Receive(s.config(), subscription))
		var (
			seen    []string
			rewound bool
		)
		r := start(t, messages.Consume(func(ctx context.Context, m *mqtt.Message) error {
			payload := string(m.Payload)
			seen = append(seen, payload)
			clear(m.Payload)
			switch l, _ := lane.Of(ctx); {
			case !rewound && payload == "2":
				return errBad
			case !rewound && payload == "4":
				rewound = true
				l.Rewind()
			}
			return nil
		}).OnErrorDelegate())
		p := s.subscribed()
		p.deliver(upTo(6)...)
		assert.Equal(t, upTo(6), p.acked())
		assert.Equal(t, []string{"1", "2", "3", "4", "2", "3", "4", "5", "6"}, seen)
		assert.EqualValues(t, 1, s.dials.Load())
		first := <-lanes
		for len(lanes) > 1 {
			<-lanes
		}
		assert.NotSame(t, first, <-lanes)
		r.stop()
	})
}

func TestLaneIsStalledOnlyWhileTheWindowIsFull(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		messages, lanes := tapLanes(mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 2}))
		g := newGates("1")
		r := start(t, messages.Concurrent(4).Consume(g.step))
		p := s.subscribed()
		p.deliver(1)
		l := next(t, lanes)
		l.Stalled()
		elapse(time.Second)
		require.Zero(t, l.Stalled())

		p.deliver(2)
		elapse(time.Second)
		g.open("1")
		synctest.Wait()
		elapse(time.Second)
		assert.Equal(t, time.Second, l.Stalled())
		r.stop()
	})
}
