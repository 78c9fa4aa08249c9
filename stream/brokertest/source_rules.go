package brokertest

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

func cleanStop(c *trial) {
	topic := c.filled(numbers(100)...)
	values, seen := tap(topic.values)
	r := c.start(values)
	got := take(r, seen, 100)
	c.requireValues("delivered", got, numbers(100)...)
	c.require(c.Unordered || slices.Equal(got, numbers(100)), "first deliveries are out of order: %q", got)
	r.stop()
	c.requireLeft(topic)
}

func stopMidway(c *trial) {
	topic := c.filled(numbers(900)...)
	var handled []string
	c.background(func(ctx context.Context, log stream.RunOption) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return topic.values.Consume(func(_ context.Context, v string) error {
			if handled = append(handled, v); len(handled) == 300 {
				cancel()
			}
			return nil
		}).Run(ctx, log)
	}).requireEnd(nil)
	c.requireValues("handled and left", append(handled, payloads(c.drain(topic, 900-len(handled)))...), numbers(900)...)
}

func redelivery(c *trial) {
	topic := c.filled("a", "bad", "b")
	values, seen := tap(topic.values)
	r := c.start(values.Consume(failOnBad))
	r.requireEnd(errBad)
	c.requireLeft(topic, c.fromBadOn(r, seen, "a", "bad", "b")...)
}

func stopDuringBackoff(c *trial) {
	topic, dead := c.filled("a", "bad", "b"), c.NewTopic()
	values, seen := tap(topic.values)
	r := c.start(values.Consume(failOnBad).OnError(delegate.Retry(1).WithInterval(time.Hour), delegate.MoveTo(dead.endpoint)))
	left := c.fromBadOn(r, seen, "a", "bad", "b")
	r.stop()
	c.requireLeft(topic, left...)
	c.requireLeft(dead)
}

// fromBadOn waits for the bad one of a topic's values. It returns that one, and those that come after it.
func (c *trial) fromBadOn(r *run, seen <-chan string, values ...string) []string {
	c.t.Helper()
	left := slices.Clone(values)
	for v := next(r, seen, "the first message"); v != "bad"; v = next(r, seen, "the bad message") {
		left = slices.DeleteFunc(left, func(other string) bool { return other == v })
	}
	if !c.Unordered {
		return values[slices.Index(values, "bad"):]
	}
	return left
}

func expiredGrace(c *trial) {
	topic := c.filled("a", "bad")
	values, seen := tap(topic.values)
	r := c.start(values.Consume(hangOnBad), stream.WithGrace(10*time.Millisecond))
	left := c.fromBadOn(r, seen, "a", "bad")
	r.cancel()
	r.requireEnd(stream.ErrGraceExpired)
	c.requireLeft(topic, left...)
}

func outOfOrderAcks(c *trial) {
	topic := c.filled(slices.Insert(numbers(10), 3, "bad")...)
	values, acked := tapAcks(topic.values)
	values, started := tap(values.Concurrent(4))
	r := c.start(values.Consume(hangOnBad), stream.WithGrace(10*time.Millisecond))
	take(r, started, 11) // an unordered broker may deliver the bad one last
	c.requireValues("acked", slices.Sorted(slices.Values(take(r, acked, 10))), numbers(10)...)
	r.cancel()
	r.requireEnd(stream.ErrGraceExpired)
	want := []string{"bad"}
	if c.profile == Log && !c.KeepsLaterAcks {
		want = append(want, numbers(10)[3:]...)
	}
	c.requireLeft(topic, want...)
}

func reversedAcks(c *trial) {
	topic := c.filled(numbers(10)...)
	put, elements := record[alo.Alo[string]]()
	r := c.background(func(ctx context.Context, log stream.RunOption) error { return topic.values.Subscribe(ctx, put, log) })
	for _, element := range slices.Backward(take(r, elements, 10)) {
		element.Ack()
	}
	r.stop()
	c.requireLeft(topic)
}

func failedBatch(c *trial) {
	topic := c.filled(numbers(10)...)
	c.start(stream.Batch(topic.values, 10, time.Hour).Consume(func(context.Context, []string) error { return errBad })).requireEnd(errBad)
	c.requireLeft(topic, numbers(10)...)
}

// failOnce returns a step that fails the first time that it gets a bad message, after calling before.
func failOnce(before func(context.Context)) func(context.Context, string) error {
	var failed atomic.Bool
	return func(ctx context.Context, v string) error {
		if v != "bad" || failed.Swap(true) {
			return nil
		}
		before(ctx)
		return errBad
	}
}

// requireSecondTry runs "a", "bad" and "b" through the steps, which are to have the bad one
// delivered twice and the others once.
func (c *trial) requireSecondTry(steps func(stream.Stream[string]) stream.Stream[string]) {
	c.t.Helper()
	topic := c.filled("a", "bad", "b")
	values, seen := tap(topic.values)
	r := c.start(steps(values))
	c.requireValues("delivered", take(r, seen, 4), "a", "bad", "bad", "b")
	r.stop()
	c.requireLeft(topic)
}

func resubscription(c *trial) {
	c.requireSecondTry(func(values stream.Stream[string]) stream.Stream[string] {
		return values.Consume(failOnce(func(context.Context) {})).ResubscribeOnError("brokertest", stream.Backoff(time.Millisecond, time.Second))
	})
}

// rewind leaves a message in a backoff of an hour, which only the rewind can end.
func rewind(c *trial) {
	c.requireSecondTry(func(values stream.Stream[string]) stream.Stream[string] {
		return values.Consume(failOnce(func(ctx context.Context) {
			if l, ok := lane.Of(ctx); ok {
				l.Rewind()
			}
		})).OnError(delegate.RetryForever().WithInterval(time.Hour))
	})
}

func retryThenSkip(c *trial) {
	topic := c.filled("bad", "a")
	c.requireAttempts(topic, []string{"bad", "bad", "bad", "a"}, delegate.Retry(2), delegate.Skip())
}

// requireAttempts runs failOnBad under the policies, and checks its calls and that nothing is left.
func (c *trial) requireAttempts(topic Topic, want []string, policies ...delegate.Policy) {
	c.t.Helper()
	put, calls := record[string]()
	values, acked := tapAcks(topic.values)
	r := c.start(values.Consume(func(ctx context.Context, v string) error {
		put(v)
		return failOnBad(ctx, v)
	}).OnError(policies...))
	got := take(r, calls, len(want))
	take(r, acked, len(slices.Compact(slices.Sorted(slices.Values(want))))) // a stop would leave the last failure unjudged
	r.stop()
	c.requireValues("attempted", append(got, take(r, calls, len(calls))...), want...)
	c.requireLeft(topic)
}
