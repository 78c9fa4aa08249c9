package crash_test

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// queue holds the values from 0 on, and counts their deliveries. The world's lock guards it.
type queue struct {
	deliveries []int
	acked      []bool
	limit      int
	notes      []byte
}

func newQueue(size int) *queue {
	return &queue{deliveries: make([]int, size), acked: make([]bool, size)}
}

// consumer is one process's connection to a queue, and its files.
type consumer struct {
	*process
	*queue
}

func (c consumer) ReadFile(string) (notes []byte, _ error) {
	if c.do(func() { notes = c.notes }); notes == nil {
		return nil, fs.ErrNotExist
	}
	return notes, nil
}

func (c consumer) WriteFile(_ string, notes []byte) error {
	c.do(func() { c.notes, c.saves = notes, c.saves+1 })
	return nil
}

// receive delivers what is not acked, a hundred at a time, until a pass finds nothing.
func (p *process) receive(q *queue) ints {
	c := consumer{p, q}
	return stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out *broker.Outlet[int]) error {
			if err := out.Start(ctx, delegate.Subscription{Requeues: true}); err != nil {
				return err
			}
			in := out.Open(lane.Info{Topic: "queue", Partition: -1, DeliveryLimit: q.limit})
			guard, inHand := in.GuardQueue(c), map[int]bool{}
			defer guard.Close()
			in.Feed(func() {
				for batch, left := c.fetch(inHand); left; batch, left = c.fetch(inHand) {
					for _, m := range batch {
						if !guard.Push(m.value, &m.Delivery, m) {
							return
						}
					}
					if out.Flush(); !broker.Sleep(in.Done(), 100*time.Millisecond) {
						return
					}
				}
			})
			out.Drain()
			return nil
		}
	})
}

func (c consumer) fetch(inHand map[int]bool) (batch []*queued, left bool) {
	c.do(func() {
		left = slices.Contains(c.acked, false)
		for v := 0; v < len(c.acked) && len(inHand) < 100; v++ {
			if !c.acked[v] && !inHand[v] {
				batch = append(batch, &queued{consumer: c, inHand: inHand, value: v, redeliveries: c.deliveries[v]})
				inHand[v], c.deliveries[v] = true, c.deliveries[v]+1
			}
		}
	})
	return batch, left
}

type queued struct {
	broker.Delivery
	consumer            consumer
	inHand              map[int]bool
	value, redeliveries int
}

func (m *queued) Settled(outcome alo.Outcome, _ error) {
	m.consumer.do(func() { m.consumer.acked[m.value] = outcome.Acked(); delete(m.inHand, m.value) })
}

func (m *queued) Message() (alo.Message, bool) {
	return alo.Message{Value: []byte(strconv.Itoa(m.value)), Redeliveries: m.redeliveries}, true
}

func TestTheCountFindsTheCulpritOfAQueue(t *testing.T) {
	for name, shape := range shapes {
		for limit, deliveries := range map[int]int{0: 5, 5: 4} {
			simulate(t, fmt.Sprint(name, "/", limit), nil, func(w *world) {
				q := newQueue(300)
				q.limit = limit
				require.NoError(w, w.restart(4, func(p *process) ints {
					return shape(p.receive(q), p.handler(time.Millisecond, 150)).OnError(p.giveUp())
				}))
				assert.Equal(w, []int{150}, w.crashed)
				assert.Len(w, w.handled, 299)
				assert.LessOrEqual(w, slices.Max(q.deliveries), deliveries)
			})
		}
	}
}

func TestACountAloneBlamesNothing(t *testing.T) {
	simulate(t, "without a death", nil, func(w *world) {
		q := newQueue(300)
		q.deliveries = slices.Repeat([]int{50}, 300)
		require.NoError(w, w.restart(0, func(p *process) ints { return p.receive(q).Consume(p.handler(0)).OnError(p.giveUp()) }))
		assert.Len(w, w.handled, 300)
		assert.Equal(w, 2, w.saves, "one note at the start, and one at the stop")
	})
	simulate(t, "killed by a timer", nil, func(w *world) {
		q := newQueue(30)
		require.NoError(w, w.restart(30, func(p *process) ints {
			if w.deaths < 20 {
				time.AfterFunc(3*time.Second, p.die)
			}
			return p.receive(q).Consume(p.handler(5 * time.Second)).OnError(p.giveUp())
		}))
		assert.Empty(w, w.crashed)
		assert.Len(w, w.handled, 30)
	})
}

func TestAQueueForgetsADeath(t *testing.T) {
	simulate(t, "", nil, func(w *world) {
		q := newQueue(20)
		q.notes = broker.CrashNotes{Deaths: 3}.Encode()
		require.NoError(w, w.restart(0, func(p *process) ints { return p.receive(q).Consume(p.handler(time.Minute)) }))
		assert.Empty(w, q.notes)
	})
}

func TestARequeuedSuspectRunsAloneOnlyOnce(t *testing.T) {
	simulate(t, "", nil, func(w *world) {
		q := newQueue(1)
		q.notes = broker.CrashNotes{Deaths: 3}.Encode()
		require.NoError(w, w.restart(0, func(p *process) ints {
			return p.receive(q).Consume(func(context.Context, int) error { return errFlaky }).OnError(delegate.Requeue().WithMaxRetries(9), delegate.Skip())
		}))
		assert.Equal(w, 10, q.deliveries[0])
		assert.Less(w, w.saves, 10)
	})
}

func TestTheLastDeliveryIsNotRequeued(t *testing.T) {
	simulate(t, "", nil, func(w *world) {
		q, calls := newQueue(1), 0
		q.limit = 5
		require.NoError(w, w.restart(0, func(p *process) ints {
			return p.receive(q).Consume(func(context.Context, int) error {
				if calls++; calls < 9 {
					return errFlaky
				}
				return nil
			}).OnError(delegate.Requeue())
		}))
		assert.Equal(w, 5, q.deliveries[0])
		assert.Equal(w, 9, calls)
	})
}
