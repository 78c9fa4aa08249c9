package kafka_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// fetchedBytes counts the bytes of the answers to fetches.
type fetchedBytes struct{ atomic.Int64 }

func (f *fetchedBytes) OnBrokerRead(_ kgo.BrokerMetadata, key int16, n int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		f.Add(int64(n))
	}
}

// spread writes copies of a record to the partitions in turn, in batches of at most batchBytes.
func (w *world) spread(r kafka.Record, partitions, n int, batchBytes int32, compression kgo.CompressionCodec) {
	client := w.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(compression),
		kgo.ProducerBatchMaxBytes(batchBytes), kgo.MaxBufferedRecords(n), kgo.ManualFlushing())
	for i := range n {
		copied := r
		copied.Partition = int32(i % partitions)
		client.Produce(w.Context(), &copied, func(_ *kafka.Record, err error) { assert.NoError(w, err) })
	}
	require.NoError(w, client.Flush(w.Context()))
}

func TestSlowConsumerFetchesItsBacklogAboutOnce(t *testing.T) {
	const partitions, n, size = 200, 60_000, 1000
	check := func(w *world, slow func(stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record]) {
		topic := w.topic(partitions)
		w.spread(kafka.Record{Topic: topic, Value: noise(size)}, partitions, n, 16<<10, kgo.NoCompression())
		var fetched fetchedBytes
		var seen atomic.Int64
		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Minute)
		defer cancel()
		require.NoError(w, slow(w.with(kgo.WithHooks(&fetched)).bounded(topic)).Consume(func(context.Context, *kafka.Record) error {
			seen.Add(1)
			return nil
		}).Run(ctx, quiet))
		times := float64(fetched.Load()) / (n * size)
		w.Logf("the backlog was fetched %.2f times", times)
		assert.EqualValues(w, n, seen.Load())
		assert.Less(w, times, 1.3)
	}
	limited := func(s stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record] {
		return s.RateLimit(stream.NewRate(5000))
	}
	t.Run("under a rate limit", func(t *testing.T) { virtual(t, func(w *world) { check(w, limited) }) })
	t.Run("in a slow step", func(t *testing.T) {
		virtual(t, func(w *world) {
			check(w, func(s stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record] {
				return s.Consume(taking(50 * time.Millisecond))
			})
		})
	})
}

// It measures the whole heap, so it does not run in parallel with other tests.
func TestSlowPartitionsDoNotStarveAQuickOne(t *testing.T) {
	virtual(t, func(w *world) {
		const partitions = 20
		slow, quick := w.topic(partitions), w.topic(1)
		w.spread(kafka.Record{Topic: slow, Value: noise(1000)}, partitions, 40_000, 16<<10, kgo.NoCompression())
		subscription := w.subscription(slow, quick)
		subscription.MaxBufferedBytes = 16 << 20
		ctx, cancel := context.WithTimeout(w.Context(), 10*time.Minute)
		defer cancel()
		var sent atomic.Pointer[time.Time]
		var longest time.Duration
		ended := make(chan error, 1)
		go func() {
			ended <- kafka.Receive(w.config, subscription).Consume(func(_ context.Context, r *kafka.Record) error {
				if r.Topic == quick {
					longest = max(longest, time.Since(*sent.Swap(nil)))
				} else {
					time.Sleep(900 * time.Millisecond)
				}
				return nil
			}).Run(ctx, quiet)
		}()
		for range 5 {
			time.Sleep(3 * time.Second)
			sent.Store(new(time.Now()))
			w.produce(quick, 0, "urgent")
			for sent.Load() != nil && ctx.Err() == nil {
				time.Sleep(100 * time.Millisecond)
			}
		}
		require.NoError(w, ctx.Err())
		cancel()
		require.NoError(w, <-ended)
		assert.Less(w, longest, 5*time.Second)
	})
}

func TestHeadersCountTowardsTheBudget(t *testing.T) {
	const budget = 16 << 20
	liveBytes := func() int64 {
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	w := newWorld(t, testenv.Kafka(t))
	topic := w.topic(4)
	w.spread(kafka.Record{Topic: topic, Headers: make([]kgo.RecordHeader, 100)}, 4, 40_000, 16<<10, kgo.SnappyCompression())
	subscription := w.subscription(topic)
	subscription.MaxBufferedBytes = budget
	var fetched fetchedBytes
	var seen log
	before := liveBytes()
	start(w, kafka.Receive(w.with(kgo.WithHooks(&fetched)).config, subscription).Consume(seen.add).Consume(hanging("")), stream.WithGrace(time.Millisecond))
	w.awaitCount(&seen, 4)
	var most int64
	for last := int64(0); fetched.Load()-last > 2000; <-time.After(time.Second) { // empty answers never end
		last, most = fetched.Load(), max(most, liveBytes()-before)
	}
	most = max(most, liveBytes()-before)
	t.Logf("the heap grew by %d MiB", most>>20)
	assert.Less(t, most, int64(budget))
}
