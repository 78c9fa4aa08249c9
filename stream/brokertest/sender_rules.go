package brokertest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

func retryThenMove(c *trial) {
	topic, dead := c.filled("a", "bad", "b"), c.NewTopic()
	c.requireAttempts(topic, []string{"a", "bad", "bad", "b"}, delegate.Retry(1), delegate.MoveTo(dead.endpoint))
	letters := c.drain(dead, 1)
	c.requireValues("moved", payloads(letters), "bad")
	if dead.endpoint.Destination().NoHeaders {
		c.require(len(letters[0].Headers) == 0, "the destination says NoHeaders, but the letter has %d", len(letters[0].Headers))
		return
	}
	for key, want := range map[string]string{
		delegate.HeaderFailedAttempts: "2",
		delegate.HeaderErrorMessage:   errBad.Error(),
		delegate.HeaderSourceTopic:    topic.endpoint.Destination().Topic,
	} {
		got, _ := letters[0].Header(key)
		c.require(string(got) == want, "the letter's header %s is %q, and should be %q", key, got, want)
	}
}

func limitedMove(c *trial) {
	topic := c.filled("bad")
	values, acked := tapAcks(topic.values)
	values, seen := tap(values)
	r := c.start(values.Consume(failOnBad).OnError(delegate.MoveTo(topic.endpoint).WithMaxRetries(3), delegate.Skip()))
	if topic.endpoint.Destination().NoHeaders {
		r.requireEnd(stream.ErrConfig)
		c.requireLeft(topic, "bad")
		return
	}
	take(r, acked, 4)
	r.stop()
	c.require(len(seen) == 4, "a message that may be moved 3 times was delivered %d times", len(seen))
	c.requireLeft(topic)
}

func endlessMove(c *trial) {
	topic := c.filled("a")
	c.start(topic.values.Consume(failOnBad).OnError(delegate.MoveTo(topic.endpoint))).requireEnd(stream.ErrConfig)
	c.requireLeft(topic, "a")
}

func sendOutage(c *trial) {
	c.requireOutlastsOutage(func(values stream.Stream[string], to Topic) stream.Pipeline {
		return to.send(values).OnError(delegate.Skip()) // An outage must not reach this policy.
	})
}

func moveOutage(c *trial) { c.requireOutlastsOutage(moveAll) }

// requireOutlastsOutage forwards messages from one topic to another, with an outage of the sender
// that begins when the stream has started and has its first message.
func (c *trial) requireOutlastsOutage(forward func(stream.Stream[string], Topic) stream.Pipeline) {
	c.t.Helper()
	const outage = time.Second
	from, to := c.filled(numbers(10)...), c.NewTopic()
	began := make(chan func(), 1)
	begin := sync.OnceFunc(func() { began <- c.SenderOutage() })
	values, acked := tapAcks(from.values)
	r := c.start(forward(values.Consume(func(context.Context, string) error { begin(); return nil }), to))
	end := next(r, began, "the first message")
	time.Sleep(outage)
	early := len(acked)
	end()
	c.require(early == 0, "%d messages were acked while the sender could not reach the broker", early)
	take(r, acked, 10)
	r.stop()
	c.requireLeft(from)
	c.requireValues("arrived", distinct(payloads(c.drain(to, 10))), numbers(10)...)
}

func reconnection(c *trial) {
	if c.CutConnections == nil {
		c.t.Skip("the adapter has no connections")
	}
	const total = 600
	from, to := c.filled(numbers(total)[1:]...), c.filled("0")
	relayed, seen := tap(to.values)
	reader := c.start(relayed)
	firsts := take(reader, seen, 1) // A cut before this would be an error of the start-up.
	var cuts sync.Map
	relay := c.start(to.send(from.values.Consume(func(_ context.Context, v string) error {
		if v == "100" || v == "300" || v == "500" {
			if _, done := cuts.LoadOrStore(v, nil); !done {
				c.CutConnections()
			}
		}
		return nil
	})))
	for len(firsts) < total {
		if v := next(relay, seen, "the next relayed message"); !slices.Contains(firsts, v) {
			firsts = append(firsts, v)
		}
	}
	relay.stop()
	reader.stop()
	c.requireValues("relayed", firsts, numbers(total)...)
}
