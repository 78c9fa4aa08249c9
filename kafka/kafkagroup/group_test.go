package kafkagroup_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/kafkagroup"
	"github.com/aloestream/aloe/stream"
)

func TestARunningGroupIsShownButNotMoved(t *testing.T) {
	t.Parallel()
	for name, protocol := range map[string]kgo.Opt{"classic": kgo.Balancers(kgo.CooperativeStickyBalancer()), "KIP-848": kgo.ServerSideBalancer()} {
		t.Run(name, func(t *testing.T) {
			w := stuck(t, protocol, kgo.ClientID("pricing"))
			early, err := w.PlanSkip(t.Context(), w.topic, 0, 2)
			require.NoError(t, err)

			stop := w.runStuck(2, 2, 6)
			status, err := w.Status(t.Context())
			require.NoError(t, err)
			assert.Equal(t, 1, status.Members)
			owner := status.Partitions[0].Owner
			assert.Contains(t, owner, "pricing@")
			assert.Equal(t, kafkagroup.Partition{
				Topic: w.topic, End: 10, Offset: 2, Committed: true, Lag: 8, Unfinished: 2,
				Finished: []kafkagroup.Range{{First: 3, Last: 5}, {First: 7, Last: 9}}, Owner: owner,
			}, status.Partitions[0])
			_, err = w.PlanSkip(t.Context(), w.topic, 0, 2)
			assert.ErrorIs(t, err, kafkagroup.ErrRunning)
			_, err = w.PlanSeek(t.Context(), kafkagroup.Seek{To: kafkagroup.Latest()})
			assert.ErrorIs(t, err, kafkagroup.ErrRunning)
			assert.ErrorIs(t, w.Apply(t.Context(), early), kafkagroup.ErrRunning)

			stop()
			assert.Empty(t, w.partition0().Owner)
			w.skip(2)
			assert.Equal(t, []int64{6}, w.rest())
		})
	}
}

func TestSeek(t *testing.T) {
	t.Parallel()
	type change = kafkagroup.Change
	to := func(target kafkagroup.Target) func(time.Time) kafkagroup.Target {
		return func(time.Time) kafkagroup.Target { return target }
	}
	after := func(d time.Duration) func(time.Time) kafkagroup.Target {
		return func(first time.Time) kafkagroup.Target { return kafkagroup.At(first.Add(d)) }
	}
	for name, test := range map[string]struct {
		to     func(first time.Time) kafkagroup.Target
		repeat bool
		want   change
		kept   int64
		rest   []int64
	}{
		"forward":               {to(kafkagroup.Offset(6)), false, change{To: 6, Skipped: 1}, 3, []int64{6}},
		"into a finished range": {to(kafkagroup.Offset(4)), false, change{To: 6, Skipped: 1}, 3, []int64{6}},
		"forward, repeating":    {to(kafkagroup.Offset(5)), true, change{To: 5, Skipped: 1, Repeated: 4, Forgotten: 4}, 0, []int64{5, 6, 7, 8, 9}},
		"nowhere":               {to(kafkagroup.Offset(2)), false, change{}, 6, []int64{2, 6}},
		"nowhere, repeating":    {to(kafkagroup.Offset(2)), true, change{To: 2, Repeated: 6, Forgotten: 6}, 0, []int64{2, 3, 4, 5, 6, 7, 8, 9}},
		"earliest":              {to(kafkagroup.Earliest()), false, change{To: 0, Repeated: 8, Forgotten: 6}, 0, []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}},
		"latest":                {to(kafkagroup.Latest()), false, change{To: 10, Skipped: 2}, 0, nil},
		"back to a time":        {after(time.Second), false, change{To: 1, Repeated: 7, Forgotten: 6}, 0, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}},
		"after the last record": {after(time.Hour), false, change{To: 10, Skipped: 2}, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := stuck(t)
			before := w.partition0()
			plan, err := w.PlanSeek(t.Context(), kafkagroup.Seek{To: test.to(w.first), Partitions: []int32{0}, RepeatFinished: test.repeat})
			require.NoError(t, err)
			if test.want == (change{}) {
				assert.Empty(t, plan.Changes)
			} else {
				test.want.Topic, test.want.From = w.topic, 2
				assert.Equal(t, []change{test.want}, plan.Changes)
			}
			assert.Equal(t, test.kept, plan.Kept)
			assert.Equal(t, before, w.partition0(), "a plan writes nothing")
			require.NoError(t, w.Apply(t.Context(), plan))
			assert.Equal(t, test.rest, w.rest())
		})
	}
}

func TestSkipTakesOutOneRecordAndRepeatsNone(t *testing.T) {
	t.Parallel()
	t.Run("the first unfinished", func(t *testing.T) {
		w := stuck(t)
		assert.Equal(t, []kafkagroup.Change{{Topic: w.topic, From: 2, To: 6, Skipped: 1}}, w.skip(2).Changes)
		assert.Empty(t, w.skip(2).Changes, "the same again")
		assert.Empty(t, w.skip(8).Changes, "one that has finished")
		assert.Equal(t, []int64{6}, w.rest())
	})
	t.Run("a later one, and then the first", func(t *testing.T) {
		w := stuck(t)
		plan := w.skip(6)
		assert.Equal(t, []kafkagroup.Change{{Topic: w.topic, From: 2, To: 2, Skipped: 1}}, plan.Changes)
		assert.EqualValues(t, 6, plan.Kept)
		assert.Equal(t, []int64{6}, w.partition0().Skipped)
		assert.EqualValues(t, 10, w.skip(2).Changes[0].To)
		assert.Empty(t, w.rest())
	})
	t.Run("behind an unfinished record of its key", func(t *testing.T) {
		w := newWorld(t, "abcdefcchi")
		w.commit(2, "another client's")
		w.skip(6)
		w.runStuck(2, 2)() // a member's own commits keep the skip
		assert.Equal(t, []int64{2, 7}, w.rest())
		assert.Empty(t, w.partition0().Skipped)
	})
}

func TestASeekMendsACommitThatIsOutOfRange(t *testing.T) {
	w := stuck(t)
	var offsets kadm.Offsets
	offsets.AddOffset(w.topic, 0, 4, -1)
	deleted, err := w.admin().DeleteRecords(t.Context(), offsets)
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
	p := w.partition0()
	assert.Equal(t, []int64{2, 4, 6, 1}, []int64{p.Offset, p.Start, p.Lag, p.Unfinished})

	plan, err := w.PlanSeek(t.Context(), kafkagroup.Seek{To: kafkagroup.Earliest()})
	require.NoError(t, err)
	assert.Equal(t, kafkagroup.Change{Topic: w.topic, From: 2, To: 6}, plan.Changes[0])
	require.NoError(t, w.Apply(t.Context(), plan))
	assert.Equal(t, []int64{6}, w.rest())
}

func TestACommitOfADeletedTopicDoesNotCount(t *testing.T) {
	w := stuck(t)
	old, err := w.cluster.Committed(w.name, w.topic)
	require.NoError(t, err)
	_, err = w.admin().DeleteTopic(t.Context(), w.topic)
	require.NoError(t, err)
	require.Eventually(t, func() bool { return w.cluster.CreateTopic(w.topic, 1, nil) == nil }, waitLimit, 20*time.Millisecond)
	w.commit(old[0].Offset, old[0].Metadata)
	assert.Equal(t, kafkagroup.Partition{Topic: w.topic}, w.partition0())
}

func TestAnOutdatedPlanIsRefused(t *testing.T) {
	w := stuck(t)
	plan, err := w.PlanSkip(t.Context(), w.topic, 0, 2)
	require.NoError(t, err)
	w.rest()
	assert.ErrorContains(t, w.Apply(t.Context(), plan), "since the plan was made")
	assert.ErrorIs(t, w.open("other").Apply(t.Context(), plan), stream.ErrConfig)
	assert.Empty(t, w.rest())
}

func TestMistakesAreNamed(t *testing.T) {
	w := newWorld(t, "abcdefghij")
	_, err := w.Status(t.Context())
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, "no consumer group")

	w.commit(2, "")
	for want, seek := range map[string]kafkagroup.Seek{
		"no target":            {},
		"2 are selected":       {To: kafkagroup.Offset(3)},
		"offset 11 is outside": {To: kafkagroup.Offset(11), Partitions: []int32{0}},
		"no partition 2":       {To: kafkagroup.Latest(), Partitions: []int32{0, 2}},
		"does not exist":       {To: kafkagroup.Latest(), Topics: []string{w.topic + "x"}},
	} {
		_, err := w.PlanSeek(t.Context(), seek)
		assert.ErrorIs(t, err, stream.ErrConfig, want)
		assert.ErrorContains(t, err, want)
	}
	_, err = w.PlanSkip(t.Context(), w.topic, 0, 10)
	assert.ErrorContains(t, err, "no record at offset 10")
}
