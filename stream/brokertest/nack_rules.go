package brokertest

import (
	"context"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

func nackEmits(c *trial) {
	topic := c.filled("a", "bad", "b")
	c.start(topic.values.Consume(failOnBad).OnErrorDelegate()).requireEnd(errBad)
	c.requireLeft(topic, "bad", "b")
}

func nackRequeues(c *trial) {
	c.requireSecondTry(func(values stream.Stream[string]) stream.Stream[string] {
		return values.Consume(failOnce(func(context.Context) {})).OnErrorDelegate()
	})
}

// subscribe returns the elements of a topic, for the trial to settle.
func (c *trial) subscribe(topic Topic) (*run, chan alo.Alo[alo.Message]) {
	put, elements := record[alo.Alo[alo.Message]]()
	return c.background(func(ctx context.Context, log stream.RunOption) error { return topic.messages.Subscribe(ctx, put, log) }), elements
}

func nackDelays(c *trial) {
	const delay = 2 * time.Second
	r, elements := c.subscribe(c.filled("a"))
	first := next(r, elements, "the first delivery")
	nacked := time.Now()
	first.Nack(delegate.RetryAfter(errBad, delay))
	next(r, elements, "the second delivery").Ack()
	waited := time.Since(nacked)
	c.require(waited >= delay*9/10, "a message that was nacked for %v came again after %v", delay, waited)
	r.stop()
}

func identities(c *trial) {
	r, elements := c.subscribe(c.filled("same", "same"))
	both := take(r, elements, 2)
	both[0].Nack(errBad)
	both[1].Ack()
	again := next(r, elements, "the second delivery")
	again.Ack()
	id, other := both[0].Value().ID, both[1].Value().ID
	c.require(id != "" && other != "" && id != other, "two messages have the IDs %q and %q", id, other)
	c.require(again.Value().ID == id, "the message %q came again as %q", id, again.Value().ID)
	r.stop()
}

func redeliveries(c *trial) {
	const nacks = 2
	r, elements := c.subscribe(c.filled("a"))
	for before := range nacks + 1 {
		element := next(r, elements, "the next delivery")
		if before < nacks {
			element.Nack(errBad)
		} else {
			element.Ack()
		}
		c.require(element.Value().Redeliveries == before, "Redeliveries is %d after %d nacks", element.Value().Redeliveries, before)
	}
	r.stop()
}
