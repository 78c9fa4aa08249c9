package kafka_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// ranked returns a subscription whose topics have falling priorities.
func (w *world) ranked(topics ...string) kafka.Subscription {
	subscription := w.subscription(topics...)
	subscription.Priorities = map[string]int{}
	for i, topic := range topics {
		subscription.Priorities[topic] = 1 - i
	}
	return subscription
}

// topicRuns returns the topics of the records, with each run of one topic counted once.
func topicRuns(records []*kafka.Record) (topics []string) {
	for _, r := range records {
		topics = append(topics, r.Topic)
	}
	return slices.Compact(topics)
}

// bulky creates a topic with n records of 1,000 bytes in each partition.
func (w *world) bulky(partitions int32, n int) string {
	topic := w.topic(partitions)
	for p := range partitions {
		for range n / 10 {
			w.produce(topic, p, slices.Repeat([]string{string(noise(1000))}, 10)...)
		}
	}
	return topic
}

func TestPriorityOrdersTheBacklog(t *testing.T) {
	w := anyBroker(t)
	low, middle, high := w.filled(numbers(0, 2000)...), w.filled(numbers(0, 2000)...), w.topic(3)
	w.produce(high, 0, numbers(0, 2000)...)
	w.produce(high, 1, numbers(0, 10)...)
	subscription := w.ranked(high, middle, low)
	subscription.Bounded = true
	selection := kafka.Selection{Topics: subscription.Topics, Priorities: subscription.Priorities, Bounded: true}
	for _, source := range []stream.Stream[*kafka.Record]{kafka.Receive(w.config, subscription), kafka.Read(w.config, selection)} {
		var seen log
		require.NoError(t, finish(w, source.Consume(seen.add)))
		assert.Equal(t, []string{high, middle, low}, topicRuns(seen.records()))
		assert.Equal(t, 6010, seen.count())
	}
}

// Each urgent record takes 3 s, so the whole backlog takes far longer than a stuck one is waited for.
func TestPriorityInterruptsALowerTopicAndDelaysNothingElse(t *testing.T) {
	virtual(t, func(w *world) {
		high, low := w.topic(1), w.filled(numbers(0, 100)...)
		var seen log
		began := time.Now()
		start(w, kafka.Receive(w.config, w.ranked(high, low)).Consume(seen.add).Consume(taking(3*time.Second)))
		w.awaitCount(&seen, 1)
		assert.Less(w, time.Since(began), time.Second, "an empty topic holds nothing back")

		time.Sleep(time.Second)
		w.produce(high, 0, numbers(0, 10)...)
		time.Sleep(29 * time.Second)
		assert.Equal(w, []string{low, high}, topicRuns(seen.records()))
		time.Sleep(2 * time.Second)
		assert.Equal(w, []string{low, high, low}, topicRuns(seen.records()))
	})
}

func TestAnUrgentRecordInterruptsALowerBacklog(t *testing.T) {
	w := anyBroker(t)
	high, low := w.topic(1), w.filled(numbers(0, 5000)...)
	var seen log
	start(w, kafka.Receive(w.config, w.ranked(high, low)).Consume(seen.add).Consume(taking(5*time.Millisecond)))
	w.awaitCount(&seen, 1)
	w.produce(high, 0, numbers(0, 50)...)
	w.awaitCommit(high, 0, 50)
	w.awaitCount(&seen, seen.count()+1)
	// The lower lane may have been past its gate with one record when the urgent ones came.
	records := seen.records()
	first := slices.IndexFunc(records, func(r *kafka.Record) bool { return r.Topic == high })
	assert.False(t, slices.ContainsFunc(records[first+51:], func(r *kafka.Record) bool { return r.Topic == high }))
}

func TestAStuckPriorityStarvesNothing(t *testing.T) {
	w := anyBroker(t)
	high, low := w.filled("stuck", "behind"), w.filled(numbers(0, 100)...)
	start(w, kafka.Receive(w.config, w.ranked(high, low)).Consume(hanging("stuck")), stream.WithGrace(time.Millisecond))
	w.awaitCommit(low, 0, 100)
	assert.Zero(t, w.committed(high, 0))
}

// A partition that keeps having to wait for a busier topic must not get a new grace each time.
func TestAStuckPriorityStarvesNothingBelowABusyOne(t *testing.T) {
	virtual(t, func(w *world) {
		high, middle, low := w.topic(1), w.filled("stuck"), w.filled(numbers(0, 100)...)
		start(w, kafka.Receive(w.config, w.ranked(high, middle, low)).Consume(hanging("stuck")))
		for range 10 {
			time.Sleep(time.Second)
			w.produce(high, 0, "urgent")
		}
		assert.EqualValues(w, 100, w.committed(low, 0))
	})
}

func TestWaitingPrioritiesDoNotFillTheQueues(t *testing.T) {
	w := anyBroker(t).with(kgo.FetchMaxWait(20 * time.Millisecond))
	low, high := w.bulky(3, 100), w.bulky(1, 300)
	subscription := w.ranked(high, low)
	subscription.Bounded, subscription.MaxBufferedBytes = true, 128<<10
	var seen log
	require.NoError(t, finish(w, kafka.Receive(w.config, subscription).Consume(seen.add)))
	assert.Equal(t, []string{high, low}, topicRuns(seen.records()))
	assert.Equal(t, 600, seen.count())
}

func TestALowerPriorityLeavesRoomInFlight(t *testing.T) {
	virtual(t, func(w *world) {
		low, high := w.bulky(4, 500), w.topic(1)
		subscription := w.ranked(high, low)
		subscription.MaxBufferedBytes = 1 << 20
		var urgent atomic.Int64
		s := kafka.Receive(w.config, subscription).Concurrent(5000).Consume(func(ctx context.Context, r *kafka.Record) error {
			if r.Topic == high {
				urgent.Add(1)
			}
			<-ctx.Done()
			return ctx.Err()
		})
		start(w, s)
		time.Sleep(10 * time.Second)
		for range 10 {
			w.produce(high, 0, slices.Repeat([]string{string(noise(1000))}, 10)...)
		}
		time.Sleep(10 * time.Second)
		assert.EqualValues(w, 100, urgent.Load())
	})
}

func TestARetryThatIsNotDueHoldsNothingBack(t *testing.T) {
	virtual(t, func(w *world) {
		retries, low := w.topic(1), w.filled("now")
		due := kgo.RecordHeader{Key: delegate.HeaderDueAt, Value: []byte(time.Now().Add(time.Hour).Format(time.RFC3339))}
		require.NoError(w, w.cluster.Produce(&kafka.Record{Topic: retries, Headers: []kgo.RecordHeader{due}}))
		subscription := w.ranked(retries, low)
		subscription.RetryTopics = map[string]time.Duration{retries: time.Hour}
		var seen log
		start(w, kafka.Receive(w.config, subscription).Consume(seen.add))
		time.Sleep(2 * time.Second)
		assert.Equal(w, []string{"now"}, seen.values())
	})
}

func TestGreatestLagGoesFirst(t *testing.T) {
	w := anyBroker(t)
	topic, lags := w.topic(3), []int{1000, 6000, 3000}
	for n, lag := range lags {
		w.produce(topic, int32(n), numbers(0, lag)...)
	}
	subscription := w.subscription(topic)
	subscription.Bounded, subscription.GreatestLagFirst = true, true
	var seen log
	require.NoError(t, finish(w, kafka.Receive(w.config, subscription).Consume(seen.add)))
	for _, r := range seen.records() {
		require.LessOrEqual(t, slices.Max(lags)-lags[r.Partition], 500, "partition %d went on at the lags %v", r.Partition, lags)
		lags[r.Partition]--
	}
	assert.Equal(t, []int{0, 0, 0}, lags)
}
