package stream_test

import (
	"context"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

// These tests are about operators that are each right alone, and must stay so together.

func TestOrderAndEmit(t *testing.T) {
	bubble(t, "a key does not go on past a nack that a later operator held", func(t *testing.T) {
		source := streamtest.NewOpenSource(1, 2)
		s := source.Stream().Consume(func(ctx context.Context, v int) error { return taking(time.Duration(v-1)*time.Second*2)(ctx, v) })
		s = stream.Send(stream.ConcurrentByKey(s, 2, modulo(1)), slowSender(errBoom), same)
		assert.ErrorIs(t, s.OnErrorDelegate().Run(t.Context(), quiet), errBoom)
		streamtest.AssertUnacked(t, source)
	})
	for name, queue := range map[string]func(ints) ints{
		"ConcurrentByKey": func(s ints) ints { return stream.ConcurrentByKey(s, 2, modulo(1)) },
		"Batch and Concurrent": func(s ints) ints {
			return stream.FlatMap(stream.Batch(s, 100, time.Hour).Concurrent(2), func(_ context.Context, vs []int) ([]int, error) { return vs, nil })
		},
	} {
		bubble(t, "earlier elements finish in "+name, func(t *testing.T) {
			source := streamtest.NewOpenSource(5, 4, 3, 2, 1, 0)
			s := queue(source.Stream().Check(func(v int) error { return rejectOne(t.Context(), v) }))
			assert.ErrorIs(t, s.Consume(taking(time.Second)).Run(t.Context()), errBoom)
			streamtest.AssertAcked(t, source, 5, 4, 3, 2)
		})
	}
}

func TestACleanStopRepeatsNothing(t *testing.T) {
	slow := func(s ints) ints { return stream.ConcurrentByKey(s, 2, modulo(1)).Consume(taking(time.Millisecond)) }
	bubble(t, "across the branches of a Tee", func(t *testing.T) {
		source := spread(100, 1)
		_, err := start(t, stream.Tee(source.Stream(), func(b ints) ints { return b.Consume(accept) }, slow)).stop()
		require.NoError(t, err)
		streamtest.AssertAcked(t, source)
	})
	bubble(t, "and loses nothing taken from a channel", func(t *testing.T) {
		ch, out := make(chan int, 100), new(journal[int])
		for v := range 100 {
			ch <- v
		}
		_, err := start(t, slow(stream.FromChannel(ch)).Consume(out.note)).stop()
		require.NoError(t, err)
		assert.Len(t, out.all(), 100-len(ch))

		ch <- 1
		_, err = start(t, stream.FromChannel(ch).Consume(rejectOne).OnError(delegate.RetryForever().WithInterval(time.Hour))).stop()
		assert.ErrorContains(t, err, "1 values taken from the channel are unfinished")
	})
}

func TestRevokingOneOfSeveralMergedLanes(t *testing.T) {
	retry := delegate.RetryForever().WithInterval(time.Minute)
	bubble(t, "ConsumeBatches goes on without its members", func(t *testing.T) {
		source, calls := spread(2, 2), new(journal[[]int])
		running := start(t, stream.ConsumeBatches(source.Stream().Sequential(), 2, time.Hour, poisoned(calls, 0)).OnError(retry))
		began := time.Now()
		source.Revoke(0, time.Minute)
		assert.Zero(t, time.Since(began))
		pass(time.Hour)
		assert.Equal(t, [][]int{{1}}, calls.all()[1:])
		streamtest.AssertAcked(t, source, 1)
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "an opaque batch is not tried again", func(t *testing.T) {
		source, calls := spread(2, 2), new(journal[[]int])
		s := stream.Batch(source.Stream().Sequential(), 2, time.Hour).Consume(poisoned(calls, 0))
		running := start(t, s.OnError(retry).ResubscribeOnError("a"))
		source.Revoke(0, time.Minute)
		pass(2 * time.Hour)
		assert.Equal(t, [][]int{{1}}, calls.all()[1:])
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "it does not wait for another lane's send", func(t *testing.T) {
		source := streamtest.NewOpenSource(1)
		running := start(t, stream.Send(source.Stream().Sequential(), slowSender(errBoom), same).OnError(retry))
		pass(time.Second)
		source.AddMessages(streamtest.Message[int]{Value: 2, Lane: 1})
		pass(time.Second)
		began := time.Now()
		source.Revoke(1, time.Minute)
		assert.Zero(t, time.Since(began))
		_, err := running.stop()
		assert.NoError(t, err)
	})
}

func TestBisectionLeavesTheInnocentTheirRetries(t *testing.T) {
	source := streamtest.NewSource(0, 1)
	s := stream.ConsumeBatches(source.Stream(), 2, time.Hour, poisoned(new(journal[[]int]), 1)).Consume(func(ctx context.Context, _ int) error {
		if stream.FailedAttempts(ctx) < 3 {
			return errOther
		}
		return nil
	}).Consume(func(ctx context.Context, _ int) error {
		assert.Zero(t, stream.FailedAttempts(ctx))
		return nil
	})
	require.NoError(t, s.OnError(delegate.Retry(3), delegate.Skip()).Run(t.Context(), quiet))
	streamtest.AssertOutcome(t, source, alo.Processed, 0)
}

func TestWaitingKeysDoNotStarveTheOthers(t *testing.T) {
	bad := []int{0, 1, 2}
	for name, rest := range map[string]func(ints) ints{
		"in a hold": func(s ints) ints { return s.Consume(failing(new(journal[int]), bad...)).OnError(delegate.Hold()) },
		"in a batch's backoff": func(s ints) ints {
			return stream.ConsumeBatches(s, 1, time.Hour, poisoned(new(journal[[]int]), bad...)).OnError(delegate.RetryForever().WithInterval(time.Minute))
		},
		"in a backoff inside a probe": func(s ints) ints {
			db := outage(0, 10*time.Second)
			s = stream.FlatMapSeq(s, func(_ context.Context, v int) iter.Seq2[int, error] {
				return func(yield func(int, error) bool) { yield(v, db.check(v)) }
			}).OnError(delegate.Hold())
			return s.Consume(func(ctx context.Context, _ int) error {
				if stream.FailedAttempts(ctx) == 0 {
					return errBoom
				}
				return nil
			}).OnError(delegate.Retry(1).WithInterval(time.Second))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			source := spread(100, 1)
			running := start(t, rest(stream.ConcurrentByKey(source.Stream(), 2, identity)))
			pass(time.Hour)
			streamtest.AssertAcked(t, source, slices.Delete(numbers(100), 0, len(bad))...)
			_, err := running.stop()
			assert.NoError(t, err)
		})
	}
}
