package stream_test

import (
	"context"
	"fmt"
	"iter"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestFanOut(t *testing.T) {
	for name, fan := range map[string]func(ints) ints{
		"FlatMap": func(s ints) ints {
			return stream.FlatMap(s, func(_ context.Context, n int) ([]int, error) { return numbers(n), nil })
		},
		"FlatMapSeq": func(s ints) ints {
			return stream.FlatMapSeq(s, func(_ context.Context, n int) iter.Seq2[int, error] {
				return func(yield func(int, error) bool) { upTo(n)(func(v int) bool { return yield(v, nil) }) }
			})
		},
		"Split": func(s ints) ints {
			return stream.Operate(s, func(stage *stream.Stage[int]) stream.Operator[int] {
				return stream.OperatorFunc[int](func(a alo.Alo[int]) {
					for _, child := range stream.Split(a, numbers(a.Value())...) {
						stage.Emit(child)
					}
				})
			})
		},
	} {
		bubble(t, name+": the parent settles after its last child, nacked if any was", func(t *testing.T) {
			source := streamtest.NewOpenSource(0, 1, 3)
			s := fan(source.Stream()).Concurrent(4).Consume(func(ctx context.Context, v int) error { return taking(time.Duration(v)*time.Second)(ctx, v) })
			running := start(t, s.Consume(rejectOne).OnErrorDelegate())
			pass(time.Second)
			streamtest.AssertOutcome(t, source, alo.Dropped, 0)
			streamtest.AssertOutcome(t, source, alo.Processed, 1)
			streamtest.AssertPending(t, source, 3)
			assert.ErrorIs(t, <-running.result, errBoom)
			streamtest.AssertNacked(t, source, errBoom, 3)
		})
		bubble(t, name+": no child follows one that emits", func(t *testing.T) {
			source, calls := streamtest.NewSource(4), new(journal[int])
			assert.ErrorIs(t, fan(source.Stream()).Consume(failing(calls, 1)).Run(t.Context()), errBoom)
			assert.Equal(t, []int{0, 1}, calls.all())
			streamtest.AssertOutcome(t, source, alo.Failed)
		})
	}
}

func TestBranches(t *testing.T) {
	bubble(t, "Tee acks after every branch, and a branch's policy is its own", func(t *testing.T) {
		source := streamtest.NewOpenSource(0, 1)
		running := start(t, stream.Tee(source.Stream(),
			func(b ints) ints { return b.Consume(rejectOne).OnError(delegate.Skip()) },
			func(b ints) ints { return stream.ConsumeBatches(b, 10, time.Hour, accept) }))
		streamtest.AssertPending(t, source)
		took, err := running.stop()
		require.NoError(t, err)
		assert.Zero(t, took)
		streamtest.AssertOutcome(t, source, alo.Skipped, 1)

		s := stream.Tee(fromSeq(2).Consume(rejectOne), func(b ints) ints { return b.OnError(delegate.Skip()) })
		assert.ErrorIs(t, s.Run(t.Context()), errBoom)
	})
	bubble(t, "Route picks one, and nests", func(t *testing.T) {
		twice := func(b ints) ints { return stream.Tee(b, identity, identity) }
		got, err := stream.Route(fromSeq(3), identity, func(b ints) ints { return stream.Map(b, double) }, twice).Collect(t.Context())
		assert.ErrorContains(t, err, "no branch 2 among 2")
		assert.Equal(t, []int{0, 1, 1}, got)
	})
	bubble(t, "Merge ends all inputs on an error, unless that input resubscribes", func(t *testing.T) {
		healthy, broken := streamtest.NewOpenSource(0), streamtest.NewOpenSource(1)
		assert.ErrorIs(t, stream.Merge(healthy.Stream(), broken.Stream().Consume(rejectOne)).Run(t.Context()), errBoom)

		running := start(t, stream.Merge(healthy.Stream(), broken.Stream().Consume(rejectOne).ResubscribeOnError("broken")))
		pass(time.Minute)
		assert.Equal(t, 2, healthy.Subscriptions())
		assert.Greater(t, broken.Subscriptions(), 5)
		_, err := running.stop()
		assert.NoError(t, err)
	})
}

func TestDeduplicate(t *testing.T) {
	config := stream.Deduplication[int, int]{Key: modulo(10), Window: time.Minute}
	bubble(t, "duplicates settle with the survivor", func(t *testing.T) {
		source, out := streamtest.NewOpenSource(1, 2, 11), new(journal[int])
		running := start(t, stream.Deduplicate(source.Stream(), config).Consume(out.note).Consume(taking(time.Second)))
		pass(time.Minute)
		source.Add(21)
		pass(0)
		streamtest.AssertPending(t, source)
		pass(time.Second)
		streamtest.AssertAcked(t, source, 1, 11)
		_, err := running.stop()
		require.NoError(t, err)
		assert.Equal(t, []int{1, 2, 21}, out.all())
	})
	bubble(t, "keeps the last, or reduces", func(t *testing.T) {
		config := config
		for want, reduce := range map[int]func(a, b int) int{20: stream.KeepLast[int], 30: func(a, b int) int { return a + b }} {
			config.Reduce = reduce
			got, err := stream.Deduplicate(fromSeq(21), config).Collect(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, got[0])
			assert.Len(t, got, 10)
		}
	})
	bubble(t, "closes the oldest window at the bound", func(t *testing.T) {
		config, source := config, streamtest.NewOpenSource(1, 2, 3, 4)
		config.MaxKeys = 2
		running := start(t, stream.Deduplicate(source.Stream(), config))
		streamtest.AssertAcked(t, source, 1, 2)
		streamtest.AssertPending(t, source, 3, 4)
		_, err := running.stop()
		assert.NoError(t, err)
	})
}

func TestRateLimit(t *testing.T) {
	bubble(t, "is fractional, changes at once, and zero pauses", func(t *testing.T) {
		rate, out := stream.NewRate(0.5), new(journal[int])
		running := start(t, spread(1000, 4).Stream().Consume(accept).RateLimit(rate).Consume(out.note))
		passed := func(d time.Duration) int {
			before := len(out.all())
			pass(d)
			return len(out.all()) - before
		}
		assert.Equal(t, 5, passed(11*time.Second))
		rate.Set(0)
		assert.Zero(t, passed(time.Hour))
		rate.Set(100)
		assert.InDelta(t, 200, passed(2*time.Second), 1)
		rate.Set(1e-6)
		assert.LessOrEqual(t, passed(time.Hour), 1)
		rate.Set(math.Inf(1))
		pass(0)
		assert.Len(t, out.all(), 1000)
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "a pause does not delay a stop", func(t *testing.T) {
		source := spread(4, 4)
		took, err := start(t, source.Stream().Consume(accept).RateLimit(stream.NewRate(0))).stop()
		assert.NoError(t, err)
		assert.Zero(t, took)
		streamtest.AssertUnacked(t, source)
	})
}

func TestEnforceActivity(t *testing.T) {
	bubble(t, "counts silence, and not time in later steps", func(t *testing.T) {
		source, began := streamtest.NewOpenSource(0), time.Now()
		running := start(t, source.Stream().EnforceActivity(time.Minute).Consume(taking(90*time.Second)))
		pass(149 * time.Second)
		source.Add(1)
		assert.ErrorIs(t, <-running.result, stream.ErrInactive)
		assert.Equal(t, (149+90+60)*time.Second, time.Since(began))
		streamtest.AssertAcked(t, source)
	})
}

func TestHooks(t *testing.T) {
	var events []string
	note := func(what string) func(int) { return func(v int) { events = append(events, fmt.Sprint(what, " ", v)) } }
	s := stream.FromAlos(alo.New(0, nil, nil), alo.New(1, nil, nil), alo.New(2, nil, nil)).
		OnAck(note("ack")).OnDiscard(note("discard")).OnNack(func(v int, err error) { note("nack " + err.Error())(v) })
	require.NoError(t, s.Filter(func(v int) bool { return v < 2 }).Consume(rejectOne).OnErrorDelegate().Run(t.Context()))
	assert.Equal(t, []string{"ack 0", "nack boom 1", "discard 2", "ack 2"}, events)
}

func TestContextValues(t *testing.T) {
	type key string
	own, cancel := context.WithCancel(context.WithValue(t.Context(), key("own"), 1))
	cancel()
	s := stream.FromAlos(alo.New(3, nil, nil).WithContext(own)).
		WithContext(func(ctx context.Context, v int) context.Context { return context.WithValue(ctx, key("step"), v) })
	got, err := stream.Map(stream.Batch(s, 1, time.Hour), func(ctx context.Context, _ []int) ([]any, error) {
		return []any{ctx.Value(key("own")), ctx.Value(key("run")), ctx.Value(key("step")), ctx.Err(), context.Cause(ctx)}, nil
	}).Collect(context.WithValue(t.Context(), key("run"), 2))
	require.NoError(t, err)
	assert.Equal(t, [][]any{{1, 2, 3, nil, nil}}, got)

	offsets, err := stream.Map(streamtest.NewSource(5, 6).Stream(), func(ctx context.Context, _ int) (int64, error) {
		m, _ := alo.SourceOf(ctx)
		return m.Offset, nil
	}).Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []int64{0, 1}, offsets)
}

func TestAll(t *testing.T) {
	bubble(t, "acks on going on, and not on leaving", func(t *testing.T) {
		source, began := streamtest.NewOpenSource(0, 1, 2), time.Now()
		for v, err := range source.Stream().All(t.Context()) {
			require.NoError(t, err)
			if v == 1 {
				break
			}
		}
		streamtest.AssertAcked(t, source, 0)
		streamtest.AssertUnacked(t, source, 1, 2)
		assert.Zero(t, time.Since(began))
	})
	bubble(t, "ends with the error", func(t *testing.T) {
		var errs []error
		for _, err := range fromSeq(3).Consume(rejectOne).All(t.Context()) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 2)
		assert.ErrorIs(t, errs[1], errBoom)
	})
}

func TestOperateRefusesAForeignElement(t *testing.T) {
	bubble(t, "promptly", func(t *testing.T) {
		source, began := streamtest.NewSource(0), time.Now()
		s := stream.Operate(source.Stream(), func(stage *stream.Stage[int]) stream.Operator[int] {
			return stream.OperatorFunc[int](func(a alo.Alo[int]) { stage.Emit(alo.New(1, a.Ack, a.Nack)) })
		})
		assert.ErrorContains(t, s.Run(t.Context()), "was not pushed to it")
		streamtest.AssertUnacked(t, source)
		assert.Zero(t, time.Since(began))
	})
}

func TestAnElementLeftUnfinishedByHandEndsTheSubscription(t *testing.T) {
	for outcome, cause := range map[alo.Outcome]error{alo.Failed: errBoom, alo.Abandoned: nil} {
		bubble(t, outcome.String(), func(t *testing.T) {
			source := streamtest.NewOpenSource(0, 1)
			err := source.Stream().Subscribe(t.Context(), func(a alo.Alo[int]) { a.Handle().Settle(outcome, cause) })
			assert.Regexp(t, "boom|abandoned an element", err)
			assert.Zero(t, source.Elements()[1].Deliveries)
		})
	}
}

func TestOnLaneEvent(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		source, seen := streamtest.NewOpenSource(1), new(journal[string])
		running := start(t, source.Stream().OnLaneEvent(func(_ context.Context, event lane.Event) error {
			switch e := event.(type) {
			case lane.Opened:
				seen.add(fmt.Sprint("opened at ", e.Position))
			case lane.Closed:
				seen.add(string(e.Reason))
			}
			return nil
		}))
		source.Revoke(0, time.Second)
		source.Assign(0)
		pass(time.Second)
		_, err := running.stop()
		assert.NoError(t, err)
		assert.Equal(t, []string{"opened at 0", "revoked", "opened at 1", "stopped"}, seen.all())
	})
}
