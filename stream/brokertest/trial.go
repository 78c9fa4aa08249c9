package brokertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
)

// patience is how long a trial waits for anything.
const patience = time.Minute

// trial is the check of one rule.
type trial struct {
	Broker
	t       testing.TB
	profile Profile
	rule    string
}

// require ends the trial, and names the rule, unless ok.
func (c *trial) require(ok bool, format string, args ...any) {
	c.t.Helper()
	if !ok {
		c.t.Fatalf("the adapter breaks the rule %q: %s", c.rule, fmt.Sprintf(format, args...))
	}
}

// requireValues compares payloads. Their order counts only on a log.
func (c *trial) requireValues(what string, got []string, want ...string) {
	c.t.Helper()
	if c.profile == Queue || c.Unordered {
		got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	excerpt := func(values []string) []string { return values[same:min(same+10, len(values))] }
	c.require(slices.Equal(got, want), "%s: got %d messages and want %d; from number %d on, got %q and want %q",
		what, len(got), len(want), same, excerpt(got), excerpt(want))
}

// filled returns a new topic that holds the values.
func (c *trial) filled(values ...string) Topic {
	c.t.Helper()
	topic := c.NewTopic()
	c.publish(topic, values...)
	return topic
}

func (c *trial) publish(to Topic, values ...string) {
	c.t.Helper()
	c.start(to.send(stream.FromSeq(slices.Values(values)))).requireEnd(nil)
}

// drain consumes what the topic has left, up to a marker that it sends now. A queue may deliver
// the marker first, so there it also waits until it has the expected number of messages.
func (c *trial) drain(topic Topic, expected int) (left []alo.Message) {
	c.t.Helper()
	const marker = "the end"
	c.publish(topic, marker)
	messages, seen := tap(topic.messages)
	r := c.start(messages)
	for marked := false; !marked || (c.profile == Queue || c.Unordered) && len(left) < expected; {
		if m := next(r, seen, "a message that should be left in the topic"); string(m.Value) == marker {
			marked = true
		} else {
			left = append(left, m)
		}
	}
	r.stop()
	return left
}

// requireLeft checks what a new subscription gets.
func (c *trial) requireLeft(topic Topic, want ...string) {
	c.t.Helper()
	c.requireValues("left in the topic", payloads(c.drain(topic, len(want))), want...)
}

// run is a stream that runs in the background.
type run struct {
	*trial
	cancel func()
	ended  chan struct{}
	err    error
}

func (c *trial) start(p stream.Pipeline, opts ...stream.RunOption) *run {
	return c.background(func(ctx context.Context, log stream.RunOption) error { return p.Run(ctx, append(opts, log)...) })
}

func (c *trial) background(f func(ctx context.Context, log stream.RunOption) error) *run {
	ctx, cancel := context.WithCancel(c.t.Context())
	r := &run{trial: c, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(r.ended)
		r.err = f(ctx, stream.WithLogger(slog.New(slog.NewTextHandler(c.t.Output(), nil))))
	}()
	c.t.Cleanup(func() { <-r.ended })
	return r
}

// requireEnd waits for the stream to end with an error that matches want, which may be nil.
func (r *run) requireEnd(want error) {
	r.t.Helper()
	select {
	case <-r.ended:
		r.require(errors.Is(r.err, want), "the stream ended with %v, and should have with %v", r.err, want)
	case <-time.After(patience):
		r.require(false, "the stream still runs after %v, and should have ended with %v", patience, want)
	}
}

func (r *run) stop() {
	r.t.Helper()
	r.cancel()
	r.requireEnd(nil)
}

// next waits for a value that the running stream puts on ch.
func next[T any](r *run, ch <-chan T, what string) (v T) {
	r.t.Helper()
	select {
	case v = <-ch:
	case <-r.ended:
		r.require(len(ch) > 0, "the stream ended with %v before %s", r.err, what)
		v = <-ch
	case <-time.After(patience):
		r.require(false, "waited %v in vain for %s", patience, what)
	}
	return v
}

func take[T any](r *run, ch <-chan T, n int) (values []T) {
	r.t.Helper()
	for i := range n {
		values = append(values, next(r, ch, fmt.Sprintf("message %d of %d", i+1, n)))
	}
	return values
}

// record returns a function that puts values on a channel. It drops those that do not fit, so
// that an adapter which delivers without end cannot block the trial.
func record[T any]() (func(T), chan T) {
	seen := make(chan T, 1<<12)
	return func(v T) {
		select {
		case seen <- v:
		default:
		}
	}, seen
}

// tap returns s with its values also put on a channel.
func tap[T any](s stream.Stream[T]) (stream.Stream[T], chan T) {
	put, seen := record[T]()
	return s.Consume(func(_ context.Context, v T) error { put(v); return nil }), seen
}

// tapAcks returns s with its acked values put on a channel.
func tapAcks[T any](s stream.Stream[T]) (stream.Stream[T], chan T) {
	put, acked := record[T]()
	return s.OnAck(put), acked
}

var errBad = errors.New("bad message")

func failOnBad(_ context.Context, v string) error {
	if v == "bad" {
		return errBad
	}
	return nil
}

// hangOnBad keeps a bad message for as long as it may.
func hangOnBad(ctx context.Context, v string) error {
	if v == "bad" {
		<-ctx.Done()
	}
	return nil
}

func numbers(n int) (values []string) {
	for i := range n {
		values = append(values, strconv.Itoa(i))
	}
	return values
}

func payloads(messages []alo.Message) (values []string) {
	for _, m := range messages {
		values = append(values, string(m.Value))
	}
	return values
}

// distinct returns the first occurrence of each value.
func distinct(values []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(values, func(v string) bool {
		repeated := seen[v]
		seen[v] = true
		return repeated
	})
}
