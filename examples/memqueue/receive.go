package memqueue

import (
	"bytes"
	"context"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// prefetch bounds the messages that a subscription has taken and not settled.
const prefetch = 1000

// Receive returns the stream of the queue's payloads. A nack hands its message back to the queue.
func Receive(q *Queue) stream.Stream[[]byte] {
	return stream.FromSource(func() broker.Source[[]byte] { return q.subscribe })
}

func (q *Queue) subscribe(ctx context.Context, out *broker.Outlet[[]byte]) error {
	reads := func(to delegate.Destination) bool { return to == q.destination() }
	if err := out.Start(ctx, delegate.Subscription{Reads: reads, Requeues: true}); err != nil {
		return err
	}
	c := &consumer{queue: q, out: out, lane: out.Open(lane.Info{System: system, Topic: q.name, Partition: -1})}
	c.lane.Feed(c.feed)
	out.Drain()
	return ctx.Err()
}

type consumer struct {
	queue     *Queue
	out       *broker.Outlet[[]byte]
	lane      *broker.Lane[[]byte]
	unsettled broker.Budget
}

func (c *consumer) feed() {
	for c.awaitRoom() {
		e, ok := c.queue.take(c.lane.Done())
		if !ok {
			return
		}
		d := &delivery{consumer: c, entry: e}
		c.unsettled.Take(1)
		if !c.lane.Push(bytes.Clone(e.Value), &d.Delivery, d) {
			c.unsettled.Release(1)
			c.queue.requeue(e)
			return
		}
	}
}

func (c *consumer) awaitRoom() bool {
	if c.unsettled.Below(prefetch) {
		return true
	}
	c.out.Flush() // An open batch may be what keeps the messages unsettled.
	defer c.lane.Stall()()
	return c.unsettled.WaitBelow(c.lane.Context(), prefetch) == nil
}

type delivery struct {
	broker.Delivery
	consumer *consumer
	entry    entry
}

func (d *delivery) Message() (alo.Message, bool) { return d.entry.Message, true }

func (d *delivery) Settled(outcome alo.Outcome, err error) {
	defer d.consumer.unsettled.Release(1)
	q, again := d.consumer.queue, d.entry
	switch {
	case outcome.Acked():
	case outcome == alo.Nacked:
		again.Redeliveries++
		time.AfterFunc(broker.NackDelay(err), func() { q.requeue(again) })
	default: // A stop or a rewind is no failed attempt, so this delivery is not counted.
		q.requeue(again)
	}
}
