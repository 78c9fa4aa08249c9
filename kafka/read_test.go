package kafka_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

type offsets = map[kafka.TopicPartition]int64

func partition(topic string, n int32) kafka.TopicPartition {
	return kafka.TopicPartition{Topic: topic, Partition: n}
}

// read returns the values of a selection that has an end.
func (w *world) read(selection kafka.Selection) []string {
	w.Helper()
	var seen log
	require.NoError(w, finish(w, kafka.Read(w.config, selection).Consume(seen.add)))
	return seen.values()
}

func (w *world) readAll(topics ...string) stream.Stream[*kafka.Record] {
	return kafka.Read(w.config, kafka.Selection{Topics: topics, Bounded: true})
}

// failingOnce returns a step that fails the first time that it sees the value.
func failingOnce(value string) func(context.Context, *kafka.Record) error {
	var failed atomic.Bool
	return func(_ context.Context, r *kafka.Record) error {
		if string(r.Value) == value && !failed.Swap(true) {
			return errDown
		}
		return nil
	}
}

// requestLog is a client's hook that notes whether it has ever spoken to a group.
type requestLog struct{ grouped atomic.Bool }

func (l *requestLog) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if k := kmsg.Key(key); k >= kmsg.OffsetCommit && k <= kmsg.SyncGroup {
		l.grouped.Store(true)
	}
}

func TestReadUsesNoGroup(t *testing.T) {
	var requests requestLog
	w := anyBroker(t).with(kgo.WithHooks(&requests), kgo.DisableAutoCommit())
	topic := w.topic(3)
	w.produce(topic, 0, "a", "b")
	w.produce(topic, 2, "c")
	s := w.readAll(topic)
	for range 2 {
		var seen log
		require.NoError(t, finish(w, s.Consume(seen.add)))
		assert.ElementsMatch(t, []string{"a", "b", "c"}, seen.values())
	}
	assert.False(t, requests.grouped.Load())
}

func TestReadBetweenOffsets(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(3)
	for n := range 3 {
		w.produce(topic, int32(n), numbers(10*n, 10*n+5)...)
	}
	first, last := partition(topic, 0), partition(topic, 2)
	assert.ElementsMatch(t, []string{"1", "2", "23", "24"}, w.read(kafka.Selection{
		Partitions: []kafka.TopicPartition{first, last}, FromOffsets: offsets{first: 1, last: 3}, ToOffsets: offsets{first: 3},
	}))
	assert.Empty(t, w.read(kafka.Selection{Partitions: []kafka.TopicPartition{first}, FromOffsets: offsets{first: 5}, Bounded: true}))
	assert.Empty(t, w.read(kafka.Selection{Topics: []string{topic}, From: kafka.Latest(), Bounded: true}))
}

func TestReadWaitsForAnOffsetThatIsNotWrittenYet(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0")
	var seen log
	run := start(w, kafka.Read(w.config, kafka.Selection{Topics: []string{topic}, ToOffsets: offsets{partition(topic, 0): 2}}).Consume(seen.add))
	w.awaitCount(&seen, 1)
	w.produce(topic, 0, "1", "2")
	<-run.ended
	require.NoError(t, run.err)
	assert.Equal(t, []string{"0", "1"}, seen.values())
}

func TestReadBetweenTimes(t *testing.T) {
	w := anyBroker(t)
	topic, began := w.topic(1), time.Now().Add(-time.Hour)
	minute := func(n int) time.Time { return began.Add(time.Duration(n) * time.Minute) }
	for n, value := range numbers(0, 5) {
		require.NoError(t, w.cluster.Produce(&kafka.Record{Topic: topic, Value: []byte(value), Timestamp: minute(n)}))
	}
	between := func(from, to int) []string {
		return w.read(kafka.Selection{Topics: []string{topic}, From: kafka.At(minute(from)), To: minute(to)})
	}
	assert.Equal(t, []string{"1", "2"}, between(1, 3))
	assert.Equal(t, []string{"3", "4"}, between(3, 500))
	assert.Empty(t, between(10, 20))
}

func TestReadEndsAfterMarkers(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	producer := w.client(kgo.TransactionalID(w.group), kgo.DefaultProduceTopic(topic))
	for i, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(numbers(0, 2)[i])).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), outcome))
	}
	w.await("the markers are written", func() bool { return w.lag(topic) == 4 })
	assert.Equal(t, []string{"0"}, w.read(kafka.Selection{Topics: []string{topic}, Bounded: true}))
}

func TestReadEndsAfterOffsetsThatAreCompactedAway(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1, "cleanup.policy", "compact")
		for _, value := range []string{"a1", "b1", "c1", "b2", "c2", "d1"} {
			require.NoError(w, w.cluster.Produce(&kafka.Record{Topic: topic, Key: []byte(value[:1]), Value: []byte(value)}))
		}
		w.cluster.Fake().Compact()
		assert.Equal(w, []string{"a1"}, w.read(kafka.Selection{Topics: []string{topic}, ToOffsets: offsets{partition(topic, 0): 3}}))
	})
}

func TestReadOutOfRange(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1")
	w.produce(topic, 0, "2")
	w.deleteBefore(topic, 2)
	for _, from := range []int64{1, 9} {
		selection := kafka.Selection{Topics: []string{topic}, FromOffsets: offsets{partition(topic, 0): from}}
		for _, selection.Bounded = range []bool{false, true} {
			err := finish(w, kafka.Read(w.config, selection))
			require.ErrorIs(t, err, kafka.ErrOutOfRange, "%+v", selection)
			assert.ErrorContains(t, err, fmt.Sprintf("read from offset %d:", from))
		}
		selection.ResetOutOfRange = true
		assert.Equal(t, []string{"2"}, w.read(selection))
	}
}

func TestReadGoesOnAfterAResubscription(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled(numbers(0, 6)...)
	var seen log
	growing := func(_ context.Context, r *kafka.Record) error {
		return w.cluster.Produce(&kafka.Record{Topic: r.Topic, Value: []byte("later")})
	}
	s := kafka.Read(w.config, kafka.Selection{Topics: []string{topic}, FromOffsets: offsets{partition(topic, 0): 1}, Bounded: true})
	require.NoError(t, finish(w, s.Consume(seen.add).Consume(growing).Consume(failingOnce("3")).ResubscribeOnError("read")))
	assert.Equal(t, []string{"1", "2", "3", "3", "4", "5"}, seen.values())
}

func TestReadMovesRewindsAndJoins(t *testing.T) {
	w := anyBroker(t)
	topic, dlq := w.filled("good", "bad", "again"), w.topic(1)
	w.chunkSend(topic, 4, &kafka.Record{Value: []byte("in several chunks")})
	var seen log
	var rewound atomic.Bool
	rewinding := func(ctx context.Context, r *kafka.Record) error {
		if string(r.Value) == "again" && !rewound.Swap(true) {
			rewind(ctx)
			return errDown
		}
		return nil
	}
	s := kafka.JoinChunks(w.readAll(topic), kafka.ChunkLimits{}).Consume(rewinding).Consume(failing("bad")).Consume(seen.add)
	require.NoError(t, finish(w, s.OnError(delegate.MoveTo(w.sender().Endpoint(dlq)))))
	assert.Equal(t, []string{"good", "again", "in several chunks"}, seen.values())
	assert.Contains(t, w.values(dlq), "bad")
}

func TestReadFollowsItsTopics(t *testing.T) {
	w := anyBroker(t).with(kgo.MetadataMaxAge(500 * time.Millisecond))
	topic := w.filled("old")
	var seen log
	var status watcher
	start(w, kafka.Read(w.config, kafka.Selection{Topics: []string{topic}, From: kafka.Latest()}).Consume(seen.add), stream.WithObserver(&status))
	w.awaitLanes(&status, 1)
	w.produce(topic, 0, "new")
	w.await("the status shows no lag", func() bool { return seen.count() == 1 && status.status().Lanes[0].Lag == 0 })

	_, err := kadm.NewClient(w.client()).CreatePartitions(t.Context(), 1, topic)
	require.NoError(t, err)
	w.awaitLanes(&status, 2)
	w.produce(topic, 1, "added")
	w.awaitCount(&seen, 2)
	assert.Equal(t, []string{"new", "added"}, seen.values())
}

func TestReadStartsARecreatedTopicFromItsBeginning(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("old")
		var seen log
		var status watcher
		s := kafka.Read(w.config, kafka.Selection{Topics: []string{topic}, From: kafka.Latest()})
		start(w, s.Consume(seen.add).ResubscribeOnError("read"), stream.WithObserver(&status))
		w.awaitLanes(&status, 1)
		w.produce(topic, 0, "last")
		w.awaitCount(&seen, 1)

		_, err := kadm.NewClient(w.client()).DeleteTopic(w.Context(), topic)
		require.NoError(w, err)
		require.NoError(w, w.cluster.CreateTopic(topic, 1, nil))
		w.produce(topic, 0, numbers(0, 4)...)
		time.Sleep(2 * time.Minute)
		assert.Equal(w, []string{"last", "0", "1", "2", "3"}, seen.values())
	})
}

func TestReadRefusesMistakes(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	topics, first := []string{topic}, partition(topic, 0)
	for want, selection := range map[string]kafka.Selection{
		"no Topics or Partitions":    {},
		"partition 1 does not exist": {Partitions: []kafka.TopicPartition{partition(topic, 1)}},
		"partition 2 does not exist": {Topics: topics, ToOffsets: offsets{partition(topic, 2): 1}},
		"in neither Topics nor":      {Topics: topics, FromOffsets: offsets{partition("other", 0): 1}},
		"negative offset":            {Topics: topics, FromOffsets: offsets{first: -1}},
		"from offset 2 back to 1":    {Topics: topics, FromOffsets: offsets{first: 2}, ToOffsets: offsets{first: 1}},
		"is before From":             {Topics: topics, From: kafka.At(time.Now()), To: time.Now().Add(-time.Hour)},
		"Selection.MaxBufferedBytes": {Topics: topics, MaxBufferedBytes: 1},
		`"other", which is not read`: {Topics: topics, Priorities: map[string]int{"other": 1}},
	} {
		err := finish(w, kafka.Read(w.config, selection))
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
}
