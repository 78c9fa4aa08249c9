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

// slowConsumer reads a backlog in 200 partitions, beside a topic that gets a record now and then.
type slowConsumer struct {
	records    int // of 1,000 bytes
	batchBytes int32
	perSecond  float64       // over all partitions, or 0
	step       time.Duration // for each record
}

// assertFetchesOnce counts the bytes that are fetched, and returns the longest wait of the other topic.
func (c slowConsumer) assertFetchesOnce(w *world) time.Duration {
	const partitions, size = 200, 1000
	slow, quick := w.topic(partitions), w.topic(1)
	w.spread(kafka.Record{Topic: slow, Value: noise(size)}, partitions, c.records, c.batchBytes, kgo.NoCompression())
	var fetched fetchedBytes
	var seen, longest atomic.Int64
	s := w.with(kgo.WithHooks(&fetched)).receive(slow, quick)
	if c.perSecond > 0 {
		s = s.RateLimit(stream.NewRate(c.perSecond))
	}
	run := start(w, s.Consume(func(_ context.Context, r *kafka.Record) error {
		if r.Topic == quick {
			longest.Store(max(longest.Load(), int64(time.Since(r.Timestamp))))
		} else {
			time.Sleep(c.step)
			seen.Add(1)
		}
		return nil
	}))
	writer := w.client()
	for deadline := time.Now().Add(10 * time.Minute); seen.Load() < int64(c.records); time.Sleep(time.Second) {
		require.True(w, time.Now().Before(deadline) && !run.hasEnded(), "only %d records were read", seen.Load())
		require.NoError(w, writer.ProduceSync(w.Context(), &kafka.Record{Topic: quick}).FirstErr())
	}
	require.NoError(w, run.stop())
	times := float64(fetched.Load()) / float64(c.records*size)
	w.Logf("the backlog was fetched %.2f times, and the other topic waited up to %v", times, time.Duration(longest.Load()))
	assert.EqualValues(w, c.records, seen.Load())
	assert.Less(w, times, 1.3)
	return time.Duration(longest.Load())
}

func TestSlowConsumerFetchesItsBacklogAboutOnce(t *testing.T) {
	for name, consumer := range map[string]slowConsumer{
		"under a rate limit":                {60_000, 16 << 10, 5000, 0},
		"in a slow step":                    {60_000, 16 << 10, 0, 50 * time.Millisecond},
		"large batches, under a rate limit": {80_000, 256 << 10, 5000, 0},
		"large batches, in a slow step":     {80_000, 256 << 10, 0, 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) { assert.Less(w, consumer.assertFetchesOnce(w), 10*time.Second) })
		})
	}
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
