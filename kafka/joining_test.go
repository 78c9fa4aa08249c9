package kafka_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// underBothProtocols runs a test on any broker, in a classic group and in one of KIP-848.
func underBothProtocols(t *testing.T, test func(*world)) {
	t.Parallel()
	t.Run("classic", func(t *testing.T) { test(anyBroker(t)) })
	t.Run("KIP-848", func(t *testing.T) { test(anyBroker(t).with(kgo.ServerSideBalancer())) })
}

// otherClient joins the group as a member that is not Aloe, and commits each record that it handles.
func (w *world) otherClient(topic string, handle func(context.Context, *kafka.Record) error, balancers ...kgo.GroupBalancer) (leave func()) {
	client := w.client(kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(topic), kgo.Balancers(balancers...), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll())
	ctx, cancel := context.WithCancel(w.Context())
	var polling sync.WaitGroup
	polling.Go(func() {
		defer client.CloseAllowingRebalance()
		for ctx.Err() == nil {
			for _, r := range client.PollRecords(ctx, 1).Records() {
				_ = handle(ctx, r)
				_ = client.CommitRecords(w.Context(), r)
			}
			client.AllowRebalance()
		}
	})
	w.Cleanup(polling.Wait)
	return func() {
		cancel()
		polling.Wait()
	}
}

// awaitGroup waits until that many members all have partitions from the assignor.
func (w *world) awaitGroup(members int, assignor string) {
	w.Helper()
	admin := kadm.NewClient(w.client())
	w.await(strconv.Itoa(members)+" members use "+assignor, func() bool {
		groups, _ := admin.DescribeGroups(w.Context(), w.group)
		group := groups[w.group]
		return group.State == "Stable" && group.Protocol == assignor && len(group.Members) == members &&
			!slices.ContainsFunc(group.Members, func(m kadm.DescribedGroupMember) bool {
				assigned, ok := m.Assigned.AsConsumer()
				return !ok || len(assigned.Topics) == 0
			})
	})
}

func TestARollingDeployIntoARangeGroupAndBack(t *testing.T) {
	const partitions, each = 6, 400
	w := anyBroker(t)
	topic := w.topic(partitions)
	for p := range int32(partitions) {
		w.produce(topic, p, numbers(0, each)...)
	}
	var seen log
	hurry := make(chan struct{})
	handle := func(ctx context.Context, r *kafka.Record) error {
		select {
		case <-time.After(100 * time.Millisecond): // so that every rebalance finds work in hand
		case <-hurry:
		}
		return seen.add(ctx, r)
	}
	expect := func(members int, assignor string) {
		w.awaitGroup(members, assignor)
		w.awaitCount(&seen, seen.count()+2*partitions)
	}
	leave := w.otherClient(topic, handle, kgo.RangeBalancer())
	expect(1, "range")
	first := start(w, w.receive(topic).Consume(handle))
	expect(2, "range")
	second := start(w, w.receive(topic).Consume(handle))
	expect(3, "range")
	leave()
	expect(2, "cooperative-sticky")
	leave = w.otherClient(topic, handle, kgo.RangeBalancer())
	expect(3, "range")
	leave()
	close(hurry)
	for p := range int32(partitions) {
		w.awaitCommit(topic, p, each)
	}
	require.NoError(t, first.stop())
	require.NoError(t, second.stop())

	byPartition := map[int32][]string{}
	for _, r := range seen.records() {
		byPartition[r.Partition] = append(byPartition[r.Partition], string(r.Value))
	}
	for p := range int32(partitions) {
		assert.Equal(t, numbers(0, each), byPartition[p], "partition %d, once and in order", p)
	}
}

func TestWorkIsCancelledWhenAnotherLeaderTurnsTheGroupEager(t *testing.T) {
	w := anyBroker(t)
	topic, ignore := w.topic(4), func(context.Context, *kafka.Record) error { return nil }
	w.otherClient(topic, ignore, kgo.CooperativeStickyBalancer(), kgo.RangeBalancer())
	w.awaitGroup(1, "cooperative-sticky")
	var started, cancelled log
	subscription := w.subscription(topic)
	subscription.RevokeTimeout = 30 * time.Second
	start(w, kafka.Receive(w.config, subscription).Consume(func(ctx context.Context, r *kafka.Record) error {
		_ = started.add(ctx, r)
		select {
		case <-ctx.Done():
			_ = cancelled.add(ctx, r)
		case <-w.Context().Done():
		}
		return ctx.Err()
	}))
	w.awaitGroup(2, "cooperative-sticky")
	for p := range int32(4) {
		w.produce(topic, p, "0")
	}
	w.awaitCount(&started, 2)
	began := time.Now()
	w.otherClient(topic, ignore, kgo.RangeBalancer())
	w.awaitCount(&cancelled, 2)
	assert.Less(t, time.Since(began), subscription.RevokeTimeout/2)
}

func TestAStaticMemberDoesNotWaitForItself(t *testing.T) {
	underBothProtocols(t, func(w *world) {
		var calls atomic.Int32
		if fake := w.cluster.Fake(); fake != nil { // it forgives a leave that does not name the instance, as Apache Kafka does not
			fake.ControlKey(kmsg.ConsumerGroupHeartbeat.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
				fake.KeepControl()
				heartbeat := r.(*kmsg.ConsumerGroupHeartbeatRequest)
				refusal := &kmsg.ConsumerGroupHeartbeatResponse{Version: heartbeat.Version, ErrorCode: kerr.InvalidRequest.Code}
				return refusal, nil, heartbeat.MemberEpoch == -2 && heartbeat.InstanceID == nil
			})
		}
		topic, began := w.filled("0"), time.Now()
		require.NoError(w, finish(w, w.with(kgo.InstanceID("pod-0")).bounded(topic).Consume(func(context.Context, *kafka.Record) error {
			if calls.Add(1) <= 3 {
				return errBad
			}
			return nil
		}).ResubscribeOnError("pricing", stream.Backoff(time.Millisecond, time.Millisecond))))
		assert.EqualValues(w, 1, w.committed(topic, 0))
		assert.Less(w, time.Since(began), 10*time.Second, "the length of one session")
	})
}

// outliveATopic reads two topics by a pattern, deletes one with a record in hand, and checks that
// the other flows on.
func (w *world) outliveATopic(seen *log) (run *running, deletedTopic string) {
	kept, doomed := w.group+".kept", w.group+".doomed"
	for _, topic := range []string{kept, doomed} {
		require.NoError(w, w.cluster.CreateTopic(topic, 2, nil))
	}
	subscription := w.subscription()
	subscription.Patterns = []string{w.group + `\..*`}
	var o watcher
	deleted := make(chan struct{})
	run = start(w, kafka.Receive(w.with(kgo.MetadataMaxAge(time.Second)).config, subscription).Consume(func(ctx context.Context, r *kafka.Record) error {
		if _ = seen.add(ctx, r); r.Topic == doomed {
			<-deleted
		}
		return nil
	}), stream.WithObserver(&o))
	w.produce(doomed, 0, "in hand")
	w.awaitCount(seen, 1)
	_, err := kadm.NewClient(w.client()).DeleteTopic(w.Context(), doomed)
	close(deleted)
	require.NoError(w, err)

	began := time.Now()
	w.awaitLanes(&o, 2)
	w.produce(kept, 0, "kept")
	w.awaitCommit(kept, 0, 1)
	assert.Less(w, time.Since(began), 10*time.Second, "a commit for the deleted topic would be tried for 15 s")
	return run, doomed
}

func TestDeletingOneTopicOfAPatternSparesTheOthers(t *testing.T) {
	underBothProtocols(t, func(w *world) {
		run, _ := w.outliveATopic(new(log))
		require.NoError(w, run.stop())
	})
}

func TestAPatternFindsADroppedTopicAgain(t *testing.T) {
	w := anyBroker(t)
	var seen log
	run, topic := w.outliveATopic(&seen)
	require.NoError(t, w.cluster.CreateTopic(topic, 1, nil))
	w.produce(topic, 0, "again")
	w.awaitCount(&seen, 3)
	require.NoError(t, run.stop())
	assert.Equal(t, []string{"in hand", "kept", "again"}, seen.values())
}

func TestPatternsLeaveOutInternalAndExcludedTopics(t *testing.T) {
	underBothProtocols(t, func(w *world) {
		wanted, excluded := w.group+".orders", w.group+".orders.dlq"
		if w.cluster.Fake() != nil {
			require.NoError(w, w.cluster.CreateTopic("__consumer_offsets", 1, nil))
		}
		for _, topic := range []string{wanted, excluded} {
			require.NoError(w, w.cluster.CreateTopic(topic, 1, nil))
		}
		w.produce(wanted, 0, "good", "bad")
		subscription := w.subscription()
		subscription.Patterns, subscription.ExcludePatterns = []string{w.group + ".*", "__.*"}, []string{`.*\.dlq`}
		var o watcher
		run := start(w, kafka.Receive(w.config, subscription).Consume(failing("bad")).OnError(delegate.MoveTo(w.sender().Endpoint(excluded))), stream.WithObserver(&o))
		w.awaitCommit(wanted, 0, 2)
		assert.Len(w, o.status().Lanes, 1)
		require.NoError(w, run.stop())
		assert.Equal(w, []string{"bad"}, w.values(excluded))

		subscription.Topics = []string{excluded}
		assert.ErrorIs(w, finish(w, kafka.Receive(w.config, subscription)), stream.ErrConfig)
		subscription.Patterns = nil
		assert.ErrorIs(w, finish(w, kafka.Receive(w.config, subscription)), stream.ErrConfig)
	})
}
