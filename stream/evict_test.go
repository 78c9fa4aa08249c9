package stream_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamtest"
)

func at(offset int64) alo.Position {
	return alo.Position{Topic: streamtest.Topic, Partition: 0, Offset: offset}
}

func TestEvict(t *testing.T) {
	ways := map[string]func(ctx context.Context, forever <-chan struct{}) error{
		"retrying":             func(context.Context, <-chan struct{}) error { return errBoom },
		"held":                 func(context.Context, <-chan struct{}) error { return errUnavailable },
		"hung":                 func(ctx context.Context, _ <-chan struct{}) error { <-ctx.Done(); return ctx.Err() },
		"ignoring its context": func(_ context.Context, forever <-chan struct{}) error { <-forever; return nil },
	}
	shapes := map[string]func(ints, func(context.Context, ...int) error) ints{
		"in order": func(s ints, f func(context.Context, ...int) error) ints {
			return s.Consume(func(ctx context.Context, v int) error { return f(ctx, v) }, stream.Named("save"))
		},
		"by key": func(s ints, f func(context.Context, ...int) error) ints {
			return stream.ConcurrentByKey(s, 2, func(v int) int { return v % 4 }).
				Consume(func(ctx context.Context, v int) error { return f(ctx, v) }, stream.Named("save"))
		},
		"in a batch of all lanes": func(s ints, f func(context.Context, ...int) error) ints {
			return stream.ConsumeBatches(s.Sequential(), 3, time.Second, func(ctx context.Context, b []int) error { return f(ctx, b...) }, stream.Named("save"))
		},
	}
	for way, stick := range ways {
		for shape, build := range shapes {
			for _, resubscribe := range []bool{false, true} {
				bubble(t, fmt.Sprint(way, "/", shape, "/", resubscribe), func(t *testing.T) {
					source, dlq, saved, forever := spread(20, 2), streamtest.NewEndpoint("dlq"), new(journal[int]), make(chan struct{})
					defer close(forever)
					s := build(source.Stream(), func(ctx context.Context, values ...int) error {
						if slices.Contains(values, 4) {
							return stick(ctx, forever)
						}
						for _, v := range values {
							saved.add(v)
						}
						return nil
					}).OnError(
						delegate.MoveTo(streamtest.NewEndpoint("retry")).WithMaxRetries(1).ApplyTo(delegate.Is(stream.ErrEvicted)),
						delegate.RetryForever().WithInterval(time.Second).Exclude(delegate.Is(errDown)),
						delegate.Production(dlq))
					if resubscribe {
						s = s.ResubscribeOnError("a")
					}
					r := supRun(t, supOf("a", s))
					pass(time.Minute)
					require.ErrorIs(t, r.Evict(t.Context(), "a", at(99)), stream.ErrNoSuchElement)
					require.NoError(t, r.Evict(t.Context(), "a", at(2)))
					streamtest.AssertOutcome(t, source, alo.Moved, 4)
					pass(10 * time.Second)

					streamtest.AssertAcked(t, source)
					assert.ElementsMatch(t, slices.Delete(numbers(20), 4, 5), saved.all(), "each of the others once")
					require.Equal(t, []string{"4"}, payloads(dlq))
					cause := map[string]error{"retrying": errBoom, "held": errUnavailable}[way]
					if message := headerOf(dlq.Sent()[0], "x-error-message"); cause == nil {
						assert.Equal(t, stream.ErrEvicted.Error(), message)
					} else {
						assert.Equal(t, fmt.Sprint(stream.ErrEvicted, "; its last attempt had failed: ", cause), message)
					}
					assert.Contains(t, headerOf(dlq.Sent()[0], "x-failure-reason"), "in save")
					assert.Equal(t, stream.StateRunning, r.first().State)
					if way == "retrying" || way == "held" {
						assert.Equal(t, 1, source.Subscriptions())
					}
					assert.NoError(t, r.shutdown())
				})
			}
		}
	}
}

func TestAnEvictionThatNoPolicyWouldTakeChangesNothing(t *testing.T) {
	for name, cover := range map[string]func(ints) ints{
		"no policy":  identity[ints],
		"only waits": func(s ints) ints { return s.OnError(delegate.Retry(3), delegate.Hold()) },
		"Stop":       func(s ints) ints { return s.OnError(delegate.Stop()) },
	} {
		bubble(t, name, func(t *testing.T) {
			source := streamtest.NewOpenSource(1)
			r := supRun(t, supOf("a", cover(source.Stream().Consume(taking(time.Minute), stream.Named("save")))))
			err := r.Evict(t.Context(), "a", at(0))
			require.ErrorIs(t, err, stream.ErrEvictionRefused)
			assert.ErrorContains(t, err, "step save: no policy")
			pass(time.Minute)
			streamtest.AssertOutcome(t, source, alo.Processed)
			require.NoError(t, r.Stop(t.Context(), "a"))
			assert.ErrorIs(t, r.Evict(t.Context(), "a", at(0)), stream.ErrNotRunning)
		})
	}
}

func TestStatusNamesTheStepsThatHangOrFail(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		source := streamtest.NewOpenSource(0, 1, 2, 3)
		s := source.Stream().
			Check(func(v int) error { return map[int]error{1: delegate.BadData(errBoom), 2: errBoom}[v] }, stream.Named("check")).
			Consume(func(ctx context.Context, v int) error { return taking(time.Duration(v)*time.Minute)(ctx, v) }, stream.Named("save")).
			OnError(delegate.Production(streamtest.NewEndpoint("dlq")))
		r := supRun(t, supOf("a", s))
		pass(10 * time.Second)
		status := r.first().Copies[0]
		assert.Equal(t, "save", status.Lanes[0].Step)
		assert.Equal(t, observe.Recent{Finished: 3, GivenUp: 2}, status.Recent)
		assert.Equal(t, []observe.FailureCount{
			{Step: "check", Fault: observe.FaultMessage, Outcome: alo.Moved, Count: 1},
			{Step: "check", Fault: observe.FaultUnknown, Outcome: alo.Moved, Count: 1},
			{Step: "check", Fault: observe.FaultUnknown, Outcome: alo.Retried, Count: 3},
		}, status.Inputs[0].Failures)
		pass(3 * time.Minute)
		status = r.first().Copies[0]
		assert.Empty(t, status.Lanes[0].Step)
		assert.Equal(t, observe.Recent{Finished: 1}, status.Recent)
	})
}

func TestAnEvictionIsNotAckedBeforeItsLetterIsConfirmed(t *testing.T) {
	for name, ownMove := range map[string]bool{"by a second eviction": false, "by the element's own move": true} {
		bubble(t, name, func(t *testing.T) {
			source, dlq := streamtest.NewOpenSource(1), &downEndpoint{Endpoint: streamtest.NewEndpoint("dlq")}
			retries := map[bool]int{true: 5, false: 5000}[ownMove]
			r := supRun(t, supOf("a", source.Stream().Check(func(int) error { return errBoom }).
				OnError(delegate.Retry(retries).WithInterval(time.Second), delegate.MoveTo(dlq))))
			pass(2500 * time.Millisecond)
			first := make(chan error)
			go func() { first <- r.Evict(t.Context(), "a", at(0)) }()
			pass(time.Minute)
			require.Error(t, r.Evict(t.Context(), "a", at(0)))
			streamtest.AssertUnacked(t, source)

			dlq.up.Store(true)
			require.NoError(t, <-first)
			streamtest.AssertOutcome(t, source, alo.Moved)
			assert.Len(t, dlq.Sent(), 1)
			assert.NoError(t, r.shutdown())
		})
	}
}

// downEndpoint is unavailable until it is up.
type downEndpoint struct {
	*streamtest.Endpoint
	up atomic.Bool
}

func (e *downEndpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	if e.up.Load() {
		e.Endpoint.Send(ctx, m, done)
	} else {
		done(errUnavailable)
	}
}

func TestEvictingAWaitingElementRewindsNothing(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		source := streamtest.NewOpenSource(0, 1, 2, 3)
		r := supRun(t, supOf("a", stream.ConcurrentByKey(source.Stream(), 2, func(v int) int { return v % 2 }).
			Check(func(v int) error { return map[int]error{0: errBoom}[v] }).
			OnError(delegate.RetryForever().WithInterval(time.Hour).ApplyTo(delegate.Is(errBoom)), delegate.MoveTo(streamtest.NewEndpoint("dlq")))))
		pass(time.Minute)
		require.NoError(t, r.Evict(t.Context(), "a", at(0)))
		pass(time.Minute)
		streamtest.AssertAcked(t, source)
		for _, e := range source.Elements() {
			assert.Equal(t, 1, e.Deliveries)
		}
		assert.NoError(t, r.shutdown())
	})
}

func TestEachOfSeveralHungElementsCanBeEvicted(t *testing.T) {
	for name, heeds := range map[string]int{"one heeds its context": 1, "none does": -1} {
		bubble(t, name, func(t *testing.T) {
			source, dlq, forever := streamtest.NewOpenSource(0, 1, 2, 3, 4), streamtest.NewEndpoint("dlq"), make(chan struct{})
			defer close(forever)
			r := supRun(t, supOf("a", stream.ConcurrentByKey(source.Stream(), 5, func(v int) int { return v }).Consume(func(ctx context.Context, v int) error {
				if v == heeds {
					<-ctx.Done()
				} else if v < 4 {
					<-forever
				}
				return ctx.Err()
			}).OnError(delegate.Production(dlq)).ResubscribeOnError("a")))
			for _, offset := range []int64{1, 0, 3, 2} {
				pass(10 * time.Second)
				require.NoError(t, r.Evict(t.Context(), "a", at(offset)))
			}
			pass(10 * time.Second)
			streamtest.AssertAcked(t, source)
			assert.Equal(t, []string{"1", "0", "3", "2"}, payloads(dlq))
			assert.Zero(t, r.first().Copies[0].RecentFailures, "an eviction is no crash loop")
			assert.NoError(t, r.shutdown())
		})
	}
}
