package dlq

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

func TestFilters(t *testing.T) {
	f := newFixture(t)
	assert.Empty(t, f.list(Filter{}))
	now := time.Now().Truncate(time.Second)
	a := deadIn("orders", 0, "a", "x-failure-reason", "*net.OpError", "x-error-message", "Timeout")
	b, c, d := deadIn("refunds", 0, "b"), record("c"), deadIn("orders", 0, "d")
	a.Key, b.Key = []byte("k"), []byte{}
	a.Timestamp, b.Timestamp, c.Timestamp, d.Timestamp = now, now.Add(-3*time.Hour), now.Add(-time.Hour), now.Add(-5*time.Hour)
	for _, r := range []*kafka.Record{a, b, c} {
		f.put(0, r)
	}
	f.put(1, d)
	for i, c := range []struct {
		Filter
		want string
	}{
		{Filter{}, "abcd"}, {Filter{Reason: "operror"}, "a"}, {Filter{Error: "TIME"}, "a"}, {Filter{Source: "orders"}, "ad"},
		{Filter{Source: "order"}, ""}, {Filter{UnknownSource: true}, "c"}, {Filter{Key: []byte("k")}, "a"}, {Filter{Key: []byte{}}, "b"},
		{Filter{Since: Moment{Ago: 2 * time.Hour}}, "ac"}, {Filter{Until: Moment{Ago: 2 * time.Hour}}, "bd"},
		{Filter{Since: Moment{At: now.Add(-3 * time.Hour)}, Until: Moment{At: now}}, "bc"}, {Filter{Since: Moment{At: now.Add(time.Hour)}}, ""},
		{Filter{Partitions: []int32{1}}, "d"}, {Filter{FromOffset: 1, BeforeOffset: 2}, "b"}, {Filter{FromOffset: 99}, ""},
		{Filter{Source: "orders", Since: Moment{Ago: time.Hour}}, "a"},
	} {
		assert.Equal(t, c.want, strings.Join(f.list(c.Filter), ""), "case %d", i)
	}
	for _, wrong := range []Filter{
		{Partitions: []int32{2}}, {FromOffset: 2, BeforeOffset: 2}, {Source: "a", UnknownSource: true},
		{Since: Moment{Ago: time.Hour}, Until: Moment{Ago: 2 * time.Hour}},
	} {
		_, err := f.Summarize(t.Context(), wrong)
		assert.ErrorIs(t, err, stream.ErrConfig)
	}
}

func TestParseMoment(t *testing.T) {
	for text, want := range map[string]string{
		"2h": "2h0m0s", " 120m ": "2h0m0s", "1H30M": "1h30m0s", "2w": "336h0m0s", "1.5d": "36h0m0s", "1d12h": "36h0m0s", "7d": "168h0m0s", "2026-03-01": "2026-03-01T00:00:00Z",
		"2026-03-01T14:30-0100": "2026-03-01T15:30:00Z", "2026-03-01 14:30": "2026-03-01T14:30:00Z", "2026-03-01T14:30:05.5+02:00": "2026-03-01T12:30:05.5Z",
	} {
		m, err := ParseMoment(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, m.canonical(), text)
	}
	for _, text := range []string{"", "2", "0s", "-2h", "1d5", "01/02/2026", "yesterday", "1M", "1M2d", "1mo", "1y", "99999999999d", "0001-01-01"} {
		_, err := ParseMoment(text)
		assert.Error(t, err, text)
	}
}

func TestOpenNamesTheMistake(t *testing.T) {
	_, err := Open(t.Context(), kafka.Config{Brokers: testenv.Kafka(t).Brokers()}, "missing")
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.EqualError(t, err, `topic "missing" does not exist`)

	addr, err := testenv.FreeAddr()
	require.NoError(t, err)
	_, err = Open(t.Context(), kafka.Config{Brokers: []string{addr}}, "t")
	assert.ErrorContains(t, err, "cannot connect to "+addr)
	assert.NotErrorIs(t, err, context.DeadlineExceeded)
}

func TestOnlyCommittedTransactionsAreRead(t *testing.T) {
	f := newFixture(t)
	source := f.newTopic(1)
	producer, err := f.cluster.Client(kgo.TransactionalID(testenv.Name(t, "tx")), kgo.DefaultProduceTopic(f.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	defer producer.Close()
	write := func(value string) {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), deadIn(source, 0, value)).FirstErr())
	}
	write("committed")
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	write("aborted")
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	write("open")
	assert.Equal(t, []string{"committed"}, f.list(Filter{}))
	assert.EqualValues(t, 1, f.send(Replay{}).Letters)

	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	// The marker is written after the answer, and the next transaction waits for it.
	write("aborted too")
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	f.send(Replay{})
	assert.Equal(t, []string{"committed", "open"}, f.values(source))
}

func TestReadingOutlastsLeaderMovesAndRetention(t *testing.T) {
	f := fixtureOn(t, kafkatest.New(t, kafkatest.WithFakeOptions(kfake.NumBrokers(2))))
	for range 10 { // each is a fetch of its own
		var value strings.Builder
		for value.Len() < 900<<10 {
			value.WriteString(rand.Text())
		}
		f.put(0, record(value.String()))
	}
	f.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.NotLeaderForPartition})
	var offsets []int64
	for l, err := range f.Letters(t.Context(), Filter{}) {
		require.NoError(t, err)
		if offsets = append(offsets, l.Offset); l.Offset == 0 {
			require.NoError(t, f.cluster.Fake().MoveTopicPartition(f.topic, 0, 1-f.cluster.Fake().LeaderFor(f.topic, 0)))
			var before kadm.Offsets
			before.AddOffset(f.topic, 0, 8, -1)
			_, err := f.admin.DeleteRecords(t.Context(), before)
			require.NoError(t, err)
		}
	}
	assert.Contains(t, []string{"[0 8 9]", "[0 1 8 9]"}, fmt.Sprint(offsets))
}

func TestReadingAndPlanningWriteNothing(t *testing.T) {
	cluster := kafkatest.New(t, kafkatest.WithFakeOptions(kfake.AllowAutoTopicCreation()))
	f := fixtureOn(t, cluster)
	f.put(0, deadIn(f.newTopic(1), 0, "a"), deadIn("gone", 0, "b"))
	writes := cluster.Fake().Fault(kfake.Fault{Observe: true, Count: -1, Keys: []kmsg.Key{
		kmsg.Produce, kmsg.OffsetCommit, kmsg.OffsetDelete, kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat, kmsg.InitProducerID, kmsg.CreateTopics,
	}})
	assert.Len(t, f.list(Filter{}), 2)
	for range 2 {
		plan, err := f.Plan(t.Context(), Replay{Again: time.Now()})
		require.NoError(t, err)
		assert.EqualValues(t, 1, plan.Letters, "and the missing topic is not created")
	}
	dismissal, err := f.PlanDismiss(t.Context(), Dismissal{})
	require.NoError(t, err)
	assert.EqualValues(t, 2, dismissal.Letters)
	assert.Zero(t, writes.Hits())
	f.send(Replay{})
	assert.NotZero(t, writes.Hits())
}
