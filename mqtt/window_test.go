package mqtt_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
)

const (
	batchWait = time.Second
	roundTrip = 2 * time.Millisecond
)

// cappedBroker plays a broker with a window of its own, to a stream that takes batches.
type cappedBroker struct {
	*peer
	window   int
	inRounds bool // it sends nothing while any message is unacked

	waiting, unacked int
	lastID           uint16

	mu    sync.Mutex
	sizes []int
}

func newCappedBroker(t *testing.T, s *script, window, batchSize int) *cappedBroker {
	b := &cappedBroker{window: window}
	messages := mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 1000})
	start(t, stream.Batch(messages, batchSize, batchWait).Consume(func(_ context.Context, batch []*mqtt.Message) error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.sizes = append(b.sizes, len(batch))
		return nil
	}))
	b.peer = s.subscribed()
	return b
}

// serve adds messages to the backlog, and then delivers what the window allows for some time.
func (b *cappedBroker) serve(messages int, d time.Duration) {
	b.waiting += messages
	for range d / roundTrip {
		if b.unacked -= len(b.acked()); !b.inRounds || b.unacked == 0 {
			for ; b.waiting > 0 && b.unacked < b.window; b.waiting, b.unacked = b.waiting-1, b.unacked+1 {
				b.lastID++
				b.deliver(b.lastID)
			}
		}
		elapse(roundTrip)
	}
}

// batches returns the sizes of the batches since the last call.
func (b *cappedBroker) batches() (sizes []int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	sizes, b.sizes = b.sizes, nil
	return sizes
}

func TestBacklogBehindTheBrokersWindowCostsOneWait(t *testing.T) {
	scriptedBoth(t, func(t *testing.T, s *script) {
		b := newCappedBroker(t, s, 10, 1000)
		for range 2 {
			b.serve(500, batchWait+batchWait/2)
			assert.Equal(t, slices.Repeat([]int{10}, 50), b.batches())
			b.serve(0, batchWait)
		}
	})
}

func TestWindowOfOneIsLearned(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		b := newCappedBroker(t, s, 1, 1000)
		b.serve(100, 11*batchWait)
		assert.Len(t, b.batches(), 100)
	})
}

func TestRestOfARoundDoesNotWait(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		b := newCappedBroker(t, s, 50, 30)
		b.inRounds = true
		b.serve(500, batchWait+batchWait/2)
		assert.Zero(t, b.waiting+b.unacked)
	})
}

func TestQuietTopicIsNotTakenForASmallWindow(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		start(t, stream.Batch(mqtt.Receive(s.config(), in), 1000, batchWait))
		p, random := s.subscribed(), rand.New(rand.NewPCG(1, 2))
		for _, id := range upTo(2000) {
			p.acked()
			p.deliver(id)
			require.Empty(t, p.acked(), "message %d ended its batch early", id)
			elapse(time.Duration(random.ExpFloat64() * float64(batchWait)))
		}
	})
}

// lookLikeAWindowOfTen sends two bursts, of which the second happens to follow the acks of the first.
func (b *cappedBroker) lookLikeAWindowOfTen() {
	b.serve(10, batchWait+roundTrip)
	b.serve(10, roundTrip)
	require.Equal(b.t, []int{10, 10}, b.batches())
}

func TestWrongGuessEndsWithALateMessage(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		b := newCappedBroker(t, s, 1000, 1000)
		b.lookLikeAWindowOfTen()
		b.serve(0, batchWait/2)
		b.serve(10, batchWait/2)
		assert.Empty(t, b.batches())
	})
}

func TestWrongGuessEndsWithOneMessageTooMany(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		g := newGates("21")
		start(t, stream.Batch(mqtt.Receive(s.config(), mqtt.Subscription{Filters: in.Filters}).Consume(g.step), 11, batchWait))
		p, ids := s.subscribed(), upTo(41)
		p.deliver(ids[:10]...)
		elapse(batchWait)
		p.deliver(ids[10:20]...)
		require.Equal(t, ids[:20], p.acked())

		p.deliver(ids[20:31]...)
		require.Empty(t, p.acked())
		g.open("21")
		require.Equal(t, ids[20:31], p.acked())
		p.deliver(ids[31:]...)
		assert.Empty(t, p.acked())
	})
}

func TestWrongGuessThatNothingContradictsExpires(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		b := newCappedBroker(t, s, 1000, 1000)
		b.lookLikeAWindowOfTen()
		steadily := func(seconds int) []int {
			for range seconds * 50 {
				b.serve(1, batchWait/50)
			}
			return b.batches()
		}
		require.Equal(t, 10, slices.Max(steadily(19)))
		steadily(3)
		assert.GreaterOrEqual(t, slices.Min(steadily(5)), 50)
	})
}

func TestGuessedWindowDoesNotStallTheLane(t *testing.T) {
	scripted(t, func(t *testing.T, s *script) {
		g := newGates("11")
		messages, lanes := tapLanes(mqtt.Receive(s.config(), in))
		start(t, stream.Batch(messages.Concurrent(10).Consume(g.step), 1000, batchWait))
		p, ids := s.subscribed(), upTo(20)
		p.deliver(ids[:10]...)
		l := next(t, lanes)
		l.Stalled()
		elapse(batchWait)
		p.deliver(ids[10:]...)
		elapse(batchWait)
		assert.Zero(t, l.Stalled())
		g.open("11")
	})
}
