package dlq

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

func TestReplayRestoresTheMessage(t *testing.T) {
	f := newFixture(t)
	source := f.newTopic(3)
	whole, tombstone := deadIn(source, 2, "\xff", "a", "1", HeaderReplayCount, "1", "a", ""), deadIn(source, 2, "")
	whole.Key, tombstone.Key, tombstone.Value = []byte("k"), []byte{}, nil
	f.put(0, whole, tombstone)
	f.put(1, deadIn(source, 3, "out of range"), record("no partition", "topic_poisoned", source))
	report := f.send(Replay{})
	assert.Equal(t, []Destination{{System: "kafka", Topic: source, Letters: 4, Repartitioned: 2}}, report.Destinations)

	var got []string
	for _, r := range f.records(source) {
		if r.Key != nil {
			got = append(got, fmt.Sprintf("%d %q %q %t %q", r.Partition, r.Key, r.Value, r.Value == nil, r.Headers))
		}
	}
	assert.Equal(t, []string{
		`2 "k" "\xff" false [{"a" "1"} {"a" ""} {"x-replayed-letter" "` + f.topic + `/0:0"} {"x-replayed-to" "` + source + `"} {"x-replay-count" "2"}]`,
		`2 "" "" true [{"x-replayed-letter" "` + f.topic + `/0:1"} {"x-replayed-to" "` + source + `"} {"x-replay-count" "1"}]`,
	}, got)
	assert.Len(t, f.records(source), 4)
}

func TestAWrongReplayIsRefused(t *testing.T) {
	f := newFixture(t)
	for _, wrong := range []Replay{
		{To: "missing"}, {To: f.topic}, {Rate: -1}, {MaxReplays: -1},
		{To: stateTopic(f.topic)}, {Note: strings.Repeat("x", MaxNoteBytes+1)}, {Filter: Filter{State: 9}},
	} {
		_, err := f.Replay(t.Context(), wrong)
		assert.ErrorIs(t, err, stream.ErrConfig)
	}
}

func TestSkippedLettersWaitForALaterRun(t *testing.T) {
	f := newFixture(t)
	source, gone, rescue := f.newTopic(1), testenv.Name(t, "gone"), f.newTopic(1)
	f.put(0, deadIn(source, 0, "a"), record("unknown"), deadIn(source, 0, "capped", HeaderReplayCount, "3"), deadIn(gone, 0, "homeless"),
		record("mqtt", "x-source-system", "mqtt", "x-source-topic", "a/b"), record("nats", "x-source-system", "nats", "x-source-topic", "n"),
		deadIn("no topic\n", 0, "junk"), deadIn(source, 0, "b"))
	for range 2 {
		assert.Equal(t, []Skip{
			{MissingTopic, gone, 1, 0, 3}, {MissingTopic, "no topic\n", 1, 0, 6}, {NeedsMQTT, "a/b", 1, 0, 4},
			{OtherSystem, "n", 1, 0, 5}, {ReplayCap, source, 1, 0, 2}, {UnknownSource, "", 1, 0, 1},
		}, f.send(Replay{}).Skipped)
	}
	require.NoError(t, f.cluster.CreateTopic(gone, 1, nil))
	for range 2 {
		assert.Len(t, f.send(Replay{MaxReplays: 4}).Skipped, 4)
	}
	f.send(Replay{Filter: Filter{UnknownSource: true}, To: rescue})
	assert.Equal(t, []string{"a", "b", "capped"}, f.values(source))
	assert.Equal(t, []string{"homeless"}, f.values(gone))
	assert.Equal(t, []string{"unknown"}, f.values(rescue))
}

func TestARefusedLetterStaysOpen(t *testing.T) {
	f := newFixture(t)
	source, small := f.newTopic(1), testenv.Name(t, "small")
	require.NoError(t, f.cluster.CreateTopic(small, 1, map[string]string{"max.message.bytes": "1024"}))
	large := incompressible(20_000)
	f.put(0, deadIn(source, 0, "a"), deadIn(small, 0, large), deadIn(source, 0, "b"))
	for range 2 {
		_, err := f.Replay(t.Context(), Replay{})
		assert.ErrorContains(t, err, "the letter at 0:1")
		assert.ErrorIs(t, err, kerr.MessageTooLarge)
		assert.Equal(t, large, f.list(Filter{})[0])
		assert.Equal(t, []string{"a"}, f.list(Filter{State: StateReplayed, BeforeOffset: 2}))
	}
	f.dismiss(Dismissal{Filter: Filter{IDs: []ID{{0, 1}}}})
	f.send(Replay{})
	assert.Equal(t, []string{"a", "b"}, slices.Compact(f.values(source)))
}

func TestPlanNamesOtherGroups(t *testing.T) {
	f := newFixture(t)
	source, idle, failed, bystander := f.newTopic(1), testenv.Name(t, "a"), testenv.Name(t, "b"), testenv.Name(t, "c")
	for group, topic := range map[string]string{idle: source, failed: source, bystander: f.topic} {
		var offsets kadm.Offsets
		offsets.AddOffset(topic, 0, 0, -1)
		require.NoError(t, persist(t.Context(), func(ctx context.Context) error { return f.admin.CommitAllOffsets(ctx, group, offsets) }))
	}
	live, joined := testenv.Name(t, "d"), make(chan struct{}, 10)
	member, err := f.cluster.Client(kgo.ConsumerGroup(live), kgo.ConsumeTopics(source), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { joined <- struct{}{} }))
	require.NoError(t, err)
	defer member.Close()
	<-joined
	f.put(0, deadIn(source, 0, "a", "x-source-consumer-group-id", failed))
	plan, err := f.Plan(t.Context(), Replay{})
	require.NoError(t, err)
	assert.Empty(t, plan.GroupsError)
	assert.Equal(t, []Destination{{"kafka", source, 1, 0, []string{failed}, []string{idle, live}}}, plan.Destinations)
}

func TestReplayReachesAShareGroupAndThePlanNamesTheOthers(t *testing.T) {
	f := newFixture(t)
	source, failed, other := f.newTopic(1), testenv.Name(t, "a"), testenv.Name(t, "b")
	require.NoError(t, f.cluster.Produce(&kafka.Record{Topic: source, Value: []byte("a")}))
	config := kafka.Config{Brokers: f.cluster.Brokers(), Options: f.cluster.ClientOptions()}
	sender, err := kafka.NewSender(config)
	require.NoError(t, err)
	defer sender.Close()
	receiveOne := func(group string, result error) (received *kafka.Record) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := kafka.ReceiveShared(config, kafka.ShareSubscription{Group: group, Topics: []string{source}}).
			Consume(func(_ context.Context, r *kafka.Record) error {
				if received = r; result == nil {
					cancel()
				}
				return result
			}).OnError(delegate.MoveTo(sender.Endpoint(f.topic)).Publish(func(context.Context, delegate.Failure) { cancel() })).Run(ctx)
		require.NoError(t, err)
		require.NotNil(t, received)
		return received
	}
	receiveOne(failed, assert.AnError)
	receiveOne(other, nil)

	plan, err := f.Plan(t.Context(), Replay{})
	require.NoError(t, err)
	assert.Empty(t, plan.GroupsError)
	assert.Equal(t, []Destination{{"kafka", source, 1, 0, []string{failed}, []string{other}}}, plan.Destinations)
	f.send(Replay{})
	again := receiveOne(failed, nil)
	assert.Equal(t, "a", string(again.Value))
	assert.EqualValues(t, 1, again.Offset)
}

func inVirtualTime(t *testing.T, test func(f *fixture, source string)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixtureOn(t, kafkatest.New(t, kafkatest.WithVirtualNetwork()))
		test(f, f.newTopic(1))
	})
}

func (f *fixture) putNumbered(source string, n int) (values []string) {
	var records []*kafka.Record
	for i := range n {
		values = append(values, fmt.Sprint(i))
		records = append(records, deadIn(source, 0, values[i]))
	}
	f.put(0, records...)
	return values
}

func TestRateLimitAndCleanStop(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		want := f.putNumbered(source, 500)
		ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Second)
		defer cancel()
		report, err := f.Replay(ctx, Replay{Rate: 100})
		require.ErrorIs(f.t, err, context.DeadlineExceeded)
		assert.InDelta(f.t, 200, report.Letters, 10)
		assert.Len(f.t, f.values(source), int(report.Letters))
		f.send(Replay{Rate: math.Inf(1)})
		assert.Equal(f.t, want, f.values(source), "each once, in order")
	})
}

func TestARelativeUntilMissesNothing(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		old := deadIn(source, 0, "old")
		old.Timestamp = time.Now().Add(-time.Hour)
		f.put(0, deadIn(source, 0, "young"), old)
		for range 4 {
			f.send(Replay{Filter: Filter{Until: Moment{Ago: 3 * time.Minute}}})
			time.Sleep(2 * time.Minute)
		}
		assert.Equal(f.t, []string{"old", "young"}, f.values(source))
	})
}

func TestAnOutageEndsTheReplayAndLosesNothing(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		want := f.putNumbered(source, 10)
		fault := f.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: source, Err: kerr.NotEnoughReplicas, Count: -1})
		report, err := f.Replay(f.t.Context(), Replay{})
		require.ErrorContains(f.t, err, "the letter at 0:0")
		assert.Zero(f.t, report.Letters)
		fault.Remove()
		f.send(Replay{})
		assert.Equal(f.t, want, f.values(source))
	})
}
