package stream_test

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestDeduplicateClosesAWindowAtTenThousandDuplicates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bound = 10_000
		var survivors journal[int]
		source := streamtest.NewOpenSource(slices.Repeat([]int{1}, bound+5)...)
		run := start(t, stream.Deduplicate(source.Stream(), stream.Deduplication[int, int]{
			Key:    func(int) int { return 0 },
			Window: time.Hour,
			Reduce: func(sum, next int) int { return sum + next },
		}).Consume(survivors.note))
		assert.Equal(t, []int{bound}, survivors.all(), "a full window does not wait for its time")

		pass(time.Hour)
		assert.Equal(t, []int{bound, 5}, survivors.all())
		_, err := run.stop()
		require.NoError(t, err)
		streamtest.AssertAcked(t, source)
	})
}

// A key that waits in a backoff lends its worker, but keeps a goroutine.
func TestConcurrentByKeyBoundsTheKeysThatWaitInABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, bound, keys = 4, 1024, 3000
		var (
			failures atomic.Int64
			down     atomic.Bool
		)
		down.Store(true)
		source := streamtest.NewOpenSource(numbers(keys)...)
		run := start(t, stream.ConcurrentByKey(source.Stream(), workers, func(v int) int { return v }).
			Consume(func(context.Context, int) error {
				if down.Load() {
					failures.Add(1)
					return errBoom
				}
				return nil
			}).
			OnError(delegate.RetryForever().WithInterval(time.Minute)))
		assert.Greater(t, int(failures.Load()), workers, "waiting keys lend their workers")
		assert.LessOrEqual(t, int(failures.Load()), bound+workers)

		down.Store(false)
		pass(time.Minute)
		streamtest.AssertAcked(t, source)
		_, err := run.stop()
		require.NoError(t, err)
	})
}

func TestSendBoundsTheConfirmationsThatWaitForTheNextStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const bound, total = 1 << 15, 1<<15 + 100
		sender, stuck := streamtest.NewSender[int]("out"), make(chan struct{})
		run := start(t, stream.Send(stream.FromSeq(upTo(total)), sender, same).
			Consume(func(context.Context, int) error {
				<-stuck
				return nil
			}))
		sent := len(sender.Sent())
		assert.Greater(t, sent, 1, "sends are pipelined")
		assert.LessOrEqual(t, sent, bound)

		close(stuck)
		require.NoError(t, <-run.result)
		assert.True(t, slices.Equal(numbers(total), sender.Sent()), "every message is sent once, in order")
	})
}

func TestConcurrentByKeyForgetsTheKeysOfARevokedLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys journal[weak.Pointer[string]]
		keyOf := func(int) *string {
			key := new("a key that nothing else refers to")
			keys.add(weak.Make(key))
			return key
		}
		source := streamtest.NewOpenSource(numbers(3)...)
		run := start(t, stream.ConcurrentByKey(source.Stream(), 3, keyOf).
			Consume(func(context.Context, int) error { return errBoom }).
			OnError(delegate.RetryForever().WithInterval(time.Hour)))

		source.Revoke(0, time.Minute)
		synctest.Wait()
		runtime.GC()
		assert.Len(t, keys.all(), 3)
		for _, key := range keys.all() {
			assert.Nil(t, key.Value(), "the key is still in memory")
		}
		_, err := run.stop()
		require.NoError(t, err)
	})
}
