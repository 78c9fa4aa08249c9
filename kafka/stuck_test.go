package kafka_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

// backlog writes n numbered records to each partition, a few hundred to a batch.
func (w *world) backlog(topic string, partitions int32, n int) {
	client := w.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(4096))
	var records []*kafka.Record
	for partition := range partitions {
		for _, value := range numbers(0, n) {
			records = append(records, &kafka.Record{Topic: topic, Partition: partition, Value: []byte(value)})
		}
	}
	require.NoError(w, client.ProduceSync(w.Context(), records...).FirstErr())
}

func (w *world) cramped(topic string) kafka.Subscription {
	subscription := w.subscription(topic)
	subscription.MaxBufferedBytes = 512 << 10
	return subscription
}

func TestStuckPartitionsNeverStarveAHealthyOne(t *testing.T) {
	t.Parallel()
	const partitions, n = 12, 2000
	for name, operate := range map[string]func(stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record]{
		"in the lane": func(s stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record] { return s },
		"in a queue": func(s stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record] {
			return stream.ConcurrentByKey(s, partitions, func(r *kafka.Record) int32 { return r.Partition })
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic := w.topic(partitions)
			w.backlog(topic, partitions, n)
			var (
				healed atomic.Bool
				seen   [partitions]log
			)
			start(w, operate(kafka.Receive(w.config, w.cramped(topic))).Consume(func(ctx context.Context, r *kafka.Record) error {
				if r.Partition != partitions-1 && !healed.Load() {
					return errDown
				}
				return seen[r.Partition].add(ctx, r)
			}).OnError(delegate.RetryForever().WithInterval(50*time.Millisecond)))
			w.awaitCommit(topic, partitions-1, n)
			assert.Zero(t, w.committed(topic, 0))

			// What the stuck partitions gave up to make room is fetched again.
			healed.Store(true)
			for partition := range int32(partitions) {
				w.awaitCommit(topic, partition, n)
				assert.Equal(t, numbers(0, n), seen[partition].values())
			}
		})
	}
}

func TestSlowPartitionsInLittleMemoryLoseNothing(t *testing.T) {
	virtual(t, func(w *world) {
		const partitions, n = 20, 600
		topic := w.topic(partitions)
		w.backlog(topic, partitions, n)
		subscription := w.cramped(topic)
		subscription.Bounded = true
		var seen [partitions]log
		// Only two batches fit, so the lanes take turns. One after another they would need 114 s.
		ctx, cancel := context.WithTimeout(w.Context(), 100*time.Second)
		defer cancel()
		require.NoError(w, kafka.Receive(w.config, subscription).Consume(func(ctx context.Context, r *kafka.Record) error {
			time.Sleep(time.Duration(r.Partition) * time.Millisecond)
			return seen[r.Partition].add(ctx, r)
		}).Run(ctx, quiet))
		for partition := range seen {
			assert.Equal(w, numbers(0, n), seen[partition].values())
		}
	})
}

func TestUnsettledRecordsAreBounded(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		w.backlog(topic, 1, 20_000)
		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Minute)
		defer cancel()
		var taken atomic.Int64
		var o watcher
		time.AfterFunc(4*time.Minute, func() {
			lane := o.status().Lanes[0]
			assert.Equal(w, observe.Progress{Head: 0, Lag: 20_000}, lane.Progress)
			assert.Greater(w, lane.Age, 3*time.Minute)
		})
		err := kafka.Receive(w.config, w.cramped(topic)).Subscribe(ctx, func(alo.Alo[*kafka.Record]) { taken.Add(1) }, quiet, stream.WithObserver(&o))
		assert.ErrorIs(w, err, stream.ErrGraceExpired)
		assert.InDelta(w, 900, taken.Load(), 300)
	})
}

func TestBatchLargerThanTheBudgetDoesNotStall(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(2)
	w.backlog(topic, 2, 5000)
	subscription := w.cramped(topic)
	subscription.Bounded = true
	var total atomic.Int64
	require.NoError(t, finish(w, stream.Batch(kafka.Receive(w.config, subscription), 100_000, time.Hour).
		Consume(func(_ context.Context, batch []*kafka.Record) error {
			total.Add(int64(len(batch)))
			return nil
		})))
	assert.EqualValues(t, 10_000, total.Load())
}

func TestDefaultBudgetHoldsSixteenMebibytesUnsettled(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled(slices.Repeat([]string{string(make([]byte, 512<<10))}, 40)...)
	var sizes []int
	require.NoError(t, finish(w, stream.Batch(w.bounded(topic), 40, time.Hour).Consume(func(_ context.Context, batch []*kafka.Record) error {
		sizes = append(sizes, len(batch))
		return nil
	})))
	assert.Equal(t, []int{40}, sizes)
}

func TestRecordLargerThanTheBudgetIsDelivered(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled(slices.Repeat([]string{string(make([]byte, 700<<10))}, 6)...)
	subscription := w.cramped(topic)
	subscription.Bounded = true
	var seen log
	require.NoError(t, finish(w, kafka.Receive(w.config, subscription).Consume(seen.add)))
	assert.Equal(t, 6, seen.count())
}

// leaveEven runs a bounded read that leaves every even record unfinished.
func (w *world) leaveEven(topic string) {
	subscription := w.subscription(topic)
	subscription.Bounded = true
	subscription.Nacknowledger = func(context.Context, *kafka.Record, error) error { return nil }
	require.NoError(w, finish(w, kafka.Receive(w.config, subscription).Check(func(r *kafka.Record) error {
		if r.Offset%2 == 0 {
			return errBad
		}
		return nil
	}).OnErrorDelegate()))
}

// assertOnlyDuplicates checks that the rest has every even record, and lacks the first odd ones.
func (w *world) assertOnlyDuplicates(topic string, n, skipped int) {
	rest := w.rest(topic)
	even := slices.DeleteFunc(slices.Clone(rest), func(value string) bool {
		i, _ := strconv.Atoi(value)
		return i%2 == 1
	})
	assert.Len(w, even, n/2)
	assert.LessOrEqual(w, len(rest), n-skipped)
}

func TestScatteredRangesOverflowIntoDuplicates(t *testing.T) {
	w := anyBroker(t)
	const n = 100_000
	topic := w.topic(1)
	w.backlog(topic, 1, n)
	w.leaveEven(topic)
	w.assertOnlyDuplicates(topic, n, 30_000)
}

func TestBrokerWithASmallerMetadataLimit(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled(numbers(0, 2000)...)
		w.cluster.Fake().Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1,
			When: func(r kmsg.Request) bool {
				return len(*r.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) > 100
			},
		})
		w.leaveEven(topic)
		w.assertOnlyDuplicates(topic, 2000, 5)
	})
}

func TestTimeoutGoesThroughThePolicies(t *testing.T) {
	virtual(t, func(w *world) {
		topic, dlq := w.filled("0", "hangs", "2"), w.topic(1)
		var seen log
		require.NoError(w, finish(w, w.bounded(topic).Consume(hanging("hangs"), stream.Timeout(time.Second)).Consume(seen.add).
			OnError(delegate.Retry(2), delegate.MoveTo(w.sender().Endpoint(dlq)))))
		assert.Equal(w, []string{"0", "2"}, seen.values())
		assert.Equal(w, "3", header(w.records(dlq)[0], delegate.HeaderFailedAttempts))
	})
}

func TestLostBrokerShowsAndClears(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0")
		linked, link := w.linked()
		var seen log
		var o watcher
		run := start(w, linked.receive(topic).Consume(seen.add), stream.WithObserver(&o))
		w.awaitCommit(topic, 0, 1)

		link.cut()
		time.Sleep(6 * time.Second)
		assert.NotEmpty(w, o.status().Problems)
		time.Sleep(2 * time.Minute)
		link.heal()
		w.produce(topic, 0, "1")
		w.awaitCommit(topic, 0, 2)
		w.await("the problem is withdrawn", func() bool { return len(o.status().Problems) == 0 })
		assert.NoError(w, run.stop())
		assert.Equal(w, []string{"0", "1"}, seen.values())
	})
}

func TestHealthNamesAPartitionWithoutALeader(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.twins("0")
		w.cluster.Fake().Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Fetch, kmsg.ListOffsets}, Topic: topic, Partitions: []int32{1}, Err: kerr.LeaderNotAvailable, Count: -1,
		})
		var o watcher
		start(w, w.receive(topic), stream.WithObserver(&o))
		w.awaitCommit(topic, 0, 1)
		time.Sleep(6 * time.Second)
		assert.ErrorContains(w, errors.Join(o.status().Problems...), strconv.Quote(topic)+" partition 1")
	})
}
