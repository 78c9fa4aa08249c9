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
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/streamtest"
)

// virtualOrReal runs a test on Apache Kafka if there is one, and otherwise in virtual time.
func virtualOrReal(t *testing.T, test func(*world)) {
	if len(testenv.KafkaBrokers()) > 0 {
		test(anyBroker(t))
	} else {
		virtual(t, test)
	}
}

func (w *world) table(topic string, opts ...kafka.TableOption) *kafka.Table[int] {
	return kafka.NewTable(w.config, topic, codec.JSON[int](), opts...)
}

// lookUp returns the values of the keys, with -1 for a key that the table lacks.
func lookUp(keys stream.Stream[string], table *kafka.Table[int]) stream.Stream[int] {
	return stream.Map(keys.Needs(table), func(_ context.Context, key string) (int, error) {
		value, err := table.Get(key)
		if errors.Is(err, kafka.ErrNoKey) {
			return -1, nil
		}
		return value, err
	})
}

func (w *world) awaitRow(table *kafka.Table[int], key string, want int, wantErr error) {
	w.Helper()
	w.await("the table has changed "+key, func() bool {
		value, err := table.Get(key)
		return value == want && errors.Is(err, wantErr)
	})
}

func TestATableIsLoadedBeforeItsStreamStarts(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(3, "cleanup.policy", "compact")
	rows := make([]*kafka.Record, 5000)
	for i := range rows {
		rows[i] = &kafka.Record{Topic: topic, Key: []byte(strconv.Itoa(i % 1000)), Value: []byte(strconv.Itoa(i))}
	}
	require.NoError(w, w.cluster.Produce(append(rows, &kafka.Record{Topic: topic, Key: []byte("7")})...))
	aborting := w.client(kgo.TransactionalID(w.group))
	require.NoError(w, aborting.BeginTransaction())
	require.NoError(w, aborting.ProduceSync(w.Context(), &kafka.Record{Topic: topic, Key: []byte("8"), Value: []byte("0")}).FirstErr())
	require.NoError(w, aborting.EndTransaction(w.Context(), kgo.TryAbort))

	table := w.table(topic)
	got, err := lookUp(stream.FromSeq(slices.Values([]string{"999", "7", "8", "none"})), table).Collect(w.Context(), quiet)
	require.NoError(w, err)
	assert.Equal(w, []int{4999, -1, 4008, -1}, got)
	_, err = table.Get("8")
	assert.ErrorIs(w, err, stream.ErrConfig, "no stream needs it any more")
}

func TestATableFollowsItsTopicForAsLongAsAStreamNeedsIt(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic, decoded := w.topic(2), new(atomic.Int64)
		w.produceKeyed(topic, 0, "a=1", "b=2")
		table := kafka.NewTable(w.config, topic, func(value []byte) (int, error) { decoded.Add(1); return strconv.Atoi(string(value)) })
		failing := streamtest.NewOpenSource[string]()
		first := start(w, lookUp(streamtest.NewOpenSource[string]().Stream(), table))
		start(w, lookUp(failing.Stream(), table).ResubscribeOnError("second"))
		w.awaitRow(table, "b", 2, nil)
		w.await("the second stream has started", func() bool { return failing.Subscriptions() == 1 })
		require.NoError(w, first.stop())
		failing.Fail(errDown)
		w.await("it has resubscribed", func() bool { return failing.Subscriptions() == 2 })

		w.produceKeyed(topic, 1, "c=3")
		require.NoError(w, w.cluster.ProduceTo(0, &kafka.Record{Topic: topic, Key: []byte("a")}, &kafka.Record{Topic: topic, Value: []byte("no key")}))
		w.awaitRow(table, "c", 3, nil)
		w.awaitRow(table, "a", 0, kafka.ErrNoKey)
		w.await("it has caught up", func() bool { return table.Status() == observe.TableStatus{Topic: topic, Keys: 2} })
		assert.EqualValues(w, 3, decoded.Load(), "it was read once")
	})
}

func TestAKeyInTwoPartitionsOfATableHasItsNewerValue(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic := w.topic(2, "cleanup.policy", "compact")
		for partition, rows := range [][]*kafka.Record{
			{{Key: []byte("a"), Value: []byte("1"), Timestamp: time.UnixMilli(1)}, {Key: []byte("b"), Timestamp: time.UnixMilli(2)}},
			{{Key: []byte("a"), Value: []byte("2"), Timestamp: time.UnixMilli(2)}, {Key: []byte("b"), Value: []byte("1"), Timestamp: time.UnixMilli(1)}},
		} {
			rows[0].Topic, rows[1].Topic = topic, topic
			require.NoError(w, w.cluster.ProduceTo(int32(partition), rows...))
		}
		got, err := lookUp(stream.FromSeq(slices.Values([]string{"a", "b"})), w.table(topic)).Collect(w.Context(), quiet)
		require.NoError(w, err)
		assert.Equal(w, []int{2, -1}, got)
	})
}

func TestNoRecordIsBlamedForABadValueInATable(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic, keys, dead := w.topic(1), streamtest.NewSource("b", "a"), streamtest.NewEndpoint("dead")
		w.produceKeyed(topic, 0, "a=1", "a=oops", "b=2")
		var got []int
		var status watcher
		run := start(w, lookUp(keys.Stream(), w.table(topic)).OnError(delegate.Production(dead)).OnAck(func(n int) { got = append(got, n) }),
			stream.WithObserver(&status))
		w.await("the record is held", func() bool {
			return slices.ContainsFunc(status.status().Troubles, func(t observe.Trouble) bool { return t.Held })
		})
		streamtest.AssertPending(w, keys, "a")
		w.produceKeyed(topic, 0, "a=3")
		w.await("the stream has ended", run.hasEnded)
		require.NoError(w, run.err)
		assert.Equal(w, []int{2, 3}, got)
	})
}

func TestATableShowsItsLagAndItsOutage(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic, release := w.topic(1), make(chan struct{})
		w.produceKeyed(topic, 0, "a=1", "b=2", "c=3")
		linked, link := w.linked()
		table := kafka.NewTable(linked.config, topic, func([]byte) (int, error) { <-release; return 1, nil })
		keys := streamtest.NewOpenSource("a")
		var status watcher
		start(w, lookUp(keys.Stream(), table), stream.WithObserver(&status))
		w.await("it shows its lag", func() bool {
			return slices.Equal(status.status().Tables, []observe.TableStatus{{Topic: topic, Loading: true, Lag: 3}})
		})
		assert.Zero(w, keys.Subscriptions())

		close(release)
		w.awaitRow(table, "c", 1, nil)
		w.produceKeyed(topic, 0, "followed=1")
		w.awaitRow(table, "followed", 1, nil)
		link.cut()
		w.await("it shows its outage", func() bool { return status.status().Tables[0].Problem != nil })
		keys.Add("b")
		w.await("the stream goes on", func() bool { return keys.Elements()[1].Outcome.Acked() })
		link.heal()
		w.produceKeyed(topic, 0, "d=4")
		w.awaitRow(table, "d", 1, nil)
	})
}

func TestATableWhoseTopicIsMadeAgainIsLoadedAnew(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic := w.topic(1)
		w.produceKeyed(topic, 0, "old=1")
		table := w.table(topic)
		start(w, lookUp(streamtest.NewOpenSource[string]().Stream(), table).ResubscribeOnError("lookups"))
		w.awaitRow(table, "old", 1, nil)
		w.produceKeyed(topic, 0, "old=2")
		w.awaitRow(table, "old", 2, nil)
		_, err := kadm.NewClient(w.client()).DeleteTopic(w.Context(), topic)
		require.NoError(w, err)
		require.NoError(w, w.cluster.CreateTopic(topic, 1, nil))
		w.produceKeyed(topic, 0, "new=1", "new=2", "newer=3")
		w.awaitRow(table, "new", 2, nil)
		w.awaitRow(table, "old", 0, kafka.ErrNoKey)
	})
}

func TestTheKeysThatATableHasOnceHadDoNotCountTowardsItsLimit(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic := w.topic(1, "cleanup.policy", "compact")
		var rows []*kafka.Record
		for _, key := range numbers(0, 100) {
			rows = append(rows, &kafka.Record{Topic: topic, Key: []byte(key), Value: []byte("1")}, &kafka.Record{Topic: topic, Key: []byte(key)})
		}
		require.NoError(w, w.cluster.ProduceTo(0, rows[:len(rows)-1]...))
		got, err := lookUp(stream.FromSeq(slices.Values([]string{"98", "99"})), w.table(topic, kafka.MaxTableBytes(1000))).Collect(w.Context(), quiet)
		require.NoError(w, err)
		assert.Equal(w, []int{-1, 1}, got)
	})
}

func TestATableThatCannotWorkStopsItsStream(t *testing.T) {
	virtualOrReal(t, func(w *world) {
		topic, keys := w.topic(1), streamtest.NewOpenSource("a")
		w.produceKeyed(topic, 0, "a=1", "b=2", "c=3")
		shortened := w.topic(1)
		w.produceKeyed(shortened, 0, "a=1", "b=2")
		_, err := kadm.NewClient(w.client()).DeleteRecords(w.Context(), kadm.Offsets{shortened: {0: {Topic: shortened, At: 1}}})
		require.NoError(w, err)
		for want, table := range map[string]*kafka.Table[int]{
			"keys may be missing": w.table(shortened),
			"does not exist":      w.table("missing"),
			"not a topic name":    w.table("a,b"),
			"raise MaxTableBytes": w.table(topic, kafka.MaxTableBytes(200)),
			"nil function":        kafka.NewTable[int](w.config, topic, nil),
			"table that is nil":   nil,
		} {
			err := finish(w, lookUp(keys.Stream(), table).ResubscribeOnError("lookups"))
			require.ErrorIs(w, err, stream.ErrConfig)
			assert.ErrorContains(w, err, want)
		}
		assert.Zero(w, keys.Elements()[0].Deliveries)
	})
}
