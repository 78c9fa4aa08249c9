package kafka_test

import (
	"context"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func (w *world) lag(topics ...string) int64 {
	w.Helper()
	lag, err := kafka.GroupLag(w.Context(), w.config, w.group, topics...)
	require.NoError(w, err)
	return lag
}

func (w *world) setCommit(topic string, offset int64, metadata string) {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: -1, Metadata: metadata})
	require.NoError(w, kadm.NewClient(w.client()).CommitAllOffsets(w.Context(), w.group, offsets))
}

func (w *world) deleteBefore(topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	deleted, err := kadm.NewClient(w.client()).DeleteRecords(w.Context(), offsets)
	require.NoError(w, err)
	require.NoError(w, deleted.Error())
}

func (w *world) afterReset(topic string) []string {
	subscription := w.subscription(topic)
	subscription.Bounded, subscription.ResetOutOfRange = true, true
	var seen log
	require.NoError(w, finish(w, kafka.Receive(w.config, subscription).Consume(seen.add)))
	return seen.values()
}

func TestTransactionsLeaveNoLag(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	producer := w.client(kgo.TransactionalID(w.group), kgo.DefaultProduceTopic(topic))
	for i, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, producer.BeginTransaction())
		for _, value := range numbers(2*i, 2*i+2) {
			require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		}
		require.NoError(t, producer.EndTransaction(t.Context(), outcome))
	}
	w.await("the markers are written", func() bool { return w.lag(topic) == 12 })

	assert.Equal(t, []string{"0", "1", "4", "5"}, w.rest(topic))
	assert.Zero(t, w.lag(topic))
}

func TestCompactionLeavesNoLag(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1, "cleanup.policy", "compact")
		for _, value := range []string{"a1", "b1", "a2", "b2", "a3", "c1"} {
			require.NoError(w, w.cluster.Produce(&kafka.Record{Topic: topic, Key: []byte(value[:1]), Value: []byte(value)}))
		}
		w.cluster.Fake().Compact()
		assert.Equal(w, []string{"b2", "a3", "c1"}, w.rest(topic))
		assert.Zero(w, w.lag(topic))
	})
}

func TestDeletedRecordsAreReported(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1")
	w.rest(topic)
	w.produce(topic, 0, "2", "3")
	w.produce(topic, 0, "4")
	w.deleteBefore(topic, 4)

	err := finish(w, w.receive(topic))
	assert.ErrorIs(t, err, kafka.ErrOutOfRange)
	assert.ErrorContains(t, err, topic)
	assert.EqualValues(t, 2, w.committed(topic, 0))
	assert.Equal(t, []string{"4"}, w.afterReset(topic))
}

func TestResetIntoAnEmptiedPartitionEnds(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1", "2")
	w.setCommit(topic, 1, "")
	w.deleteBefore(topic, 3)
	assert.Empty(t, w.afterReset(topic))
	assert.EqualValues(t, 3, w.committed(topic, 0))
}

func TestCommitBeyondTheEndIsReported(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1")
	w.setCommit(topic, 100, "")
	assert.ErrorIs(t, finish(w, w.receive(topic)), kafka.ErrOutOfRange)
	assert.ErrorIs(t, finish(w, w.bounded(topic)), kafka.ErrOutOfRange)

	assert.Equal(t, []string{"0", "1"}, w.afterReset(topic))
	assert.EqualValues(t, 2, w.committed(topic, 0))
}

func TestABoundedReadDoesNotTakeAFailedCheckOfItsCommitForAPassedOne(t *testing.T) {
	virtual(t, func(w *world) {
		topic, fake := w.filled("0", "1"), w.cluster.Fake()
		w.setCommit(topic, 100, "")
		// The leader goes away after the start-up checks, for longer than one check waits.
		joins := w.countJoins()
		outage := fake.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.LeaderNotAvailable, Count: -1, When: func(kmsg.Request) bool { return joins.Hits() > 0 },
		})
		time.AfterFunc(20*time.Second, outage.Remove)
		assert.ErrorIs(w, finish(w, w.bounded(topic)), kafka.ErrOutOfRange)
		assert.NotZero(w, outage.Hits())
	})
}

func TestForeignMetadataIsIgnored(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1", "2")
	for _, metadata := range []string{"consumer-1-8c1f", "aloe1:AAEBAAAAAA", "aloe2:AAEB"} {
		w.setCommit(topic, 1, metadata)
		assert.Equal(t, []string{"1", "2"}, w.rest(topic))
	}
}

func TestStartAtATimestamp(t *testing.T) {
	w := anyBroker(t)
	topic, noon := w.topic(2), time.Now().Add(-time.Hour)
	dated := func(value string, d time.Duration) *kafka.Record {
		return &kafka.Record{Topic: topic, Value: []byte(value), Timestamp: noon.Add(d)}
	}
	require.NoError(t, w.cluster.ProduceTo(0, dated("before", -time.Second), dated("at", 0), dated("after", time.Second)))
	require.NoError(t, w.cluster.ProduceTo(1, dated("only before", -time.Second)))
	subscription := w.subscription(topic)
	subscription.Start, subscription.Bounded = kafka.At(noon), true
	var seen log
	require.NoError(t, finish(w, kafka.Receive(w.config, subscription).Consume(seen.add)))
	assert.Equal(t, []string{"at", "after"}, seen.values())
	assert.Zero(t, w.lag(topic))
}

func TestBoundedReadKeepsItsEnds(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1")
	var seen log
	require.NoError(t, finish(w, w.bounded(topic).Consume(seen.add).Consume(func(context.Context, *kafka.Record) error {
		if seen.count() > 1 {
			return nil
		}
		assert.NoError(t, w.cluster.Produce(&kafka.Record{Topic: topic, Value: []byte("late")}))
		return errDown
	}).ResubscribeOnError("test", stream.Backoff(time.Millisecond, time.Second))))
	assert.Equal(t, []string{"0", "0", "1"}, seen.values())
	assert.Equal(t, []string{"late"}, w.rest(topic))
	assert.Empty(t, w.rest(w.topic(3)))
}

func TestBoundedReadCutShortIsAnError(t *testing.T) {
	w := anyBroker(t)
	ctx, cancel := context.WithCancel(t.Context())
	read := w.bounded(w.filled("0", "1")).Consume(func(context.Context, *kafka.Record) error {
		cancel()
		return nil
	})
	assert.ErrorIs(t, read.Run(ctx, quiet), stream.ErrInterrupted)
	assert.ErrorIs(t, read.Run(ctx, quiet), stream.ErrInterrupted, "stopped before it connected")
}

func TestBoundedReadSharedByTwoMembers(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(4)
	w.backlog(topic, 4, 500)
	var seen log
	var members sync.WaitGroup
	for range 2 {
		members.Go(func() { assert.NoError(t, finish(w, w.bounded(topic).Consume(seen.add))) })
	}
	members.Wait()
	assert.Equal(t, 2000, seen.count())
	assert.Zero(t, w.lag(topic))
}

func TestPatterns(t *testing.T) {
	eachProtocol(t, func(w *world) {
		named := w.filled("named")
		create := func(suffix string) {
			require.NoError(w, w.cluster.CreateTopic(w.group+suffix, 1, nil))
			w.produce(w.group+suffix, 0, suffix)
		}
		create(".eu")
		create(".eu.dlq")
		subscription := w.subscription(named)
		subscription.Patterns = []string{regexp.QuoteMeta(w.group) + `\.[a-z]+`}
		var seen log
		start(w, kafka.Receive(w.with(kgo.MetadataMaxAge(500*time.Millisecond)).config, subscription).Consume(seen.add))
		w.awaitCount(&seen, 2)
		create(".us")
		w.awaitCommit(w.group+".us", 0, 1)
		assert.ElementsMatch(w, []string{"named", ".eu", ".us"}, seen.values())
	})
}

func TestGroupLag(t *testing.T) {
	w := anyBroker(t)
	a, b := w.filled("0", "1", "2"), w.twins("0")
	assert.EqualValues(t, 5, w.lag(a, b, a))
	w.setCommit(a, 2, "")
	assert.EqualValues(t, 1, w.lag(a))

	_, err := kafka.GroupLag(t.Context(), w.config, w.group, "missing")
	assert.ErrorIs(t, err, stream.ErrConfig)
}
