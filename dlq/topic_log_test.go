package dlq

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

func TestReplaysAtOnceTakeTurns(t *testing.T) {
	f := newFixture(t)
	source := f.newTopic(1)
	want := f.putNumbered(source, 300)
	var group errgroup.Group
	for _, rate := range []float64{500, 700, math.Inf(1)} {
		group.Go(func() error {
			_, err := f.Replay(t.Context(), Replay{Rate: rate})
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.Equal(t, want, f.values(source), "each once, in order")
}

func TestTheLockOutlivesNoCommandAndLastsForAny(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		f.putNumbered(source, 2)
		holder := f.openLog(func([]byte) error { return nil })
		unlock, err := holder.lock(f.t.Context())
		require.NoError(f.t, err)
		ctx, cancel := context.WithTimeout(f.t.Context(), 4*ticketLife)
		defer cancel()
		_, err = f.Replay(ctx, Replay{})
		require.ErrorIs(f.t, err, context.DeadlineExceeded)
		assert.Empty(f.t, f.values(source))
		unlock()
		timeOf := func(r Replay) time.Duration {
			began := time.Now()
			require.EqualValues(f.t, 1, f.send(r).Letters)
			return time.Since(began)
		}
		assert.Less(f.t, timeOf(Replay{Filter: Filter{BeforeOffset: 1}}), time.Second, "the command that gave up has left no ticket")

		require.NoError(f.t, f.cluster.Produce(&kafka.Record{Topic: stateTopic(f.topic), Key: []byte(ticketPrefix + "killed"), Value: ticketValue}))
		assert.InDelta(f.t, ticketLife, timeOf(Replay{}), float64(time.Second))
		assert.Less(f.t, timeOf(Replay{Filter: Filter{BeforeOffset: 1}, Again: time.Now()}), time.Second, "the dead ticket is gone for good")
	})
}

func TestTheStateTopicIsCompacted(t *testing.T) {
	f := newFixture(t)
	f.put(0, record("a"))
	f.dismiss(Dismissal{})
	configs, err := f.admin.DescribeTopicConfigs(t.Context(), stateTopic(f.topic))
	require.NoError(t, err)
	policy := ""
	for _, c := range configs[0].Configs {
		if c.Key == "cleanup.policy" {
			policy = c.MaybeValue()
		}
	}
	assert.Equal(t, "compact", policy)
	assert.NotEqual(t, stateTopic(strings.Repeat("a", 249)), stateTopic(strings.Repeat("a", 248)))
	assert.LessOrEqual(t, len(stateTopic(strings.Repeat("a", 249))), maxTopicBytes)

	f = newFixture(t)
	f.put(0, record("a"))
	require.NoError(t, f.cluster.CreateTopic(stateTopic(f.topic), 3, map[string]string{"cleanup.policy": "compact,delete"}))
	_, err = f.Dismiss(t.Context(), Dismissal{})
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, "would expire")
}

func TestStatesOutlastCompaction(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		want := f.putNumbered(source, 20)
		f.send(Replay{Rate: 50, Filter: Filter{BeforeOffset: 15}})
		before := len(f.records(stateTopic(f.topic)))
		time.Sleep(2 * time.Hour)
		f.cluster.Fake().Compact()
		assert.Less(f.t, len(f.records(stateTopic(f.topic))), before)
		f.send(Replay{})
		assert.Equal(f.t, want, f.values(source))
	})
}

func TestATopicMadeAnewStartsOpen(t *testing.T) {
	inVirtualTime(t, func(f *fixture, _ string) {
		at := time.Now()
		f.put(0, &kafka.Record{Value: []byte("old"), Timestamp: at})
		f.dismiss(Dismissal{})
		_, err := f.admin.DeleteTopic(f.t.Context(), f.topic)
		require.NoError(f.t, err)
		require.NoError(f.t, f.cluster.CreateTopic(f.topic, 2, nil))
		f.put(0, &kafka.Record{Value: []byte("new"), Timestamp: at})
		assert.Equal(f.t, []string{"new"}, f.list(Filter{}))
	})
}

func TestNothingIsSentIfStatesCannotBeStored(t *testing.T) {
	f := fixtureOn(t, kafkatest.New(t))
	source := f.newTopic(1)
	f.put(0, deadIn(source, 0, "a"))
	for key, want := range map[kmsg.Key]string{kmsg.CreateTopics: "have it created", kmsg.Produce: "store the letters' states"} {
		_, _ = f.admin.DeleteTopic(t.Context(), stateTopic(f.topic))
		fault := f.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{key}, Topic: stateTopic(f.topic), Err: kerr.TopicAuthorizationFailed, Count: -1})
		_, err := f.Replay(t.Context(), Replay{})
		assert.ErrorContains(t, err, want)
		fault.Remove()
	}
	assert.Empty(t, f.values(source))
}

func TestWhoeverMayReadOnlyTheLettersIsWarned(t *testing.T) {
	f := fixtureOn(t, kafkatest.New(t))
	source := f.newTopic(1)
	f.put(0, deadIn(source, 0, "a"))
	f.send(Replay{})
	for _, topic := range []string{stateTopic(f.topic), source} {
		f.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: topic, Err: kerr.TopicAuthorizationFailed, Count: -1})
	}
	warnings := f.warnings()
	plan, err := f.Plan(t.Context(), Replay{})
	require.NoError(t, err)
	assert.EqualValues(t, 1, plan.Letters)
	require.Len(t, *warnings, 2)
	assert.Contains(t, (*warnings)[0], "are shown as open")
	assert.Contains(t, (*warnings)[1], "you may not write to topic")
	_, err = f.Replay(t.Context(), Replay{})
	assert.ErrorContains(t, err, "read the letters' states")
}

// The right to write a topic includes the right to describe it, so only the fetch is refused.
func TestNothingIsSentIfStatesMayBeWrittenButNotRead(t *testing.T) {
	f := fixtureOn(t, kafkatest.New(t))
	source := f.newTopic(1)
	f.put(0, deadIn(source, 0, "a"))
	require.NoError(t, f.cluster.CreateTopic(stateTopic(f.topic), 1, map[string]string{"cleanup.policy": "compact"}))
	f.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: stateTopic(f.topic), Err: kerr.TopicAuthorizationFailed, Count: -1})
	for range 2 { // The topic is empty at first, and then has the ticket of the first replay.
		_, err := f.Replay(t.Context(), Replay{})
		assert.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	}
	assert.Empty(t, f.values(source))
}
