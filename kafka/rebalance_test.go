package kafka_test

import (
	"bytes"
	"context"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

// eachProtocol runs a test in a classic cooperative group, an eager one and one of KIP-848.
func eachProtocol(t *testing.T, test func(*world)) {
	t.Parallel()
	for name, protocol := range map[string]kgo.Opt{
		"cooperative": kgo.Balancers(kgo.CooperativeStickyBalancer()),
		"eager":       kgo.Balancers(kgo.RangeBalancer()),
		"KIP-848":     kgo.ServerSideBalancer(),
	} {
		t.Run(name, func(t *testing.T) { test(anyBroker(t).with(protocol)) })
	}
}

// twins creates a topic whose two partitions have the same values.
func (w *world) twins(values ...string) string {
	topic := w.topic(2)
	w.produce(topic, 0, values...)
	w.produce(topic, 1, values...)
	return topic
}

func (w *world) impatient(topic string) stream.Stream[*kafka.Record] {
	subscription := w.subscription(topic)
	subscription.RevokeTimeout = 100 * time.Millisecond
	return kafka.Receive(w.config, subscription)
}

func TestBackoffGivesWayToARebalance(t *testing.T) {
	eachProtocol(t, func(w *world) {
		topic, dlq := w.twins(numbers(0, 10)...), w.topic(1)
		subscription := w.subscription(topic)
		subscription.CommitInterval = time.Hour // only the revocation commits
		var first, second log
		a := start(w, kafka.Receive(w.config, subscription).Consume(first.add).Consume(failing("5")).
			OnError(delegate.Retry(1).WithInterval(10*time.Minute), delegate.MoveTo(w.sender().Endpoint(dlq))))
		w.awaitCount(&first, 12)

		start(w, w.receive(topic).Consume(second.add))
		w.awaitCount(&second, 5)
		assert.Equal(w, numbers(5, 10), second.values())
		moved := second.records()[0].Partition
		w.awaitCommit(topic, moved, 10)

		require.NoError(w, a.stop())
		assert.EqualValues(w, 10, w.committed(topic, moved), "the old owner moved the commit back")
		assert.Empty(w, w.values(dlq))
	})
}

func TestRevocationIsNotAFailure(t *testing.T) {
	eachProtocol(t, func(w *world) {
		topic, dlq := w.twins(numbers(0, 100)...), w.topic(1)
		var first, second log
		var logs lockedBuffer
		a := start(w, w.impatient(topic).Consume(first.add).Consume(hanging("3")).OnError(delegate.MoveTo(w.sender().Endpoint(dlq))),
			stream.WithGrace(100*time.Millisecond), logs.option())
		w.awaitCount(&first, 8)

		start(w, w.receive(topic).Consume(second.add))
		w.awaitCount(&second, 97)
		assert.Equal(w, numbers(3, 100), second.values())
		assert.Contains(w, logs.String(), "cancelled unfinished work on a revoked lane")

		_ = a.stop() // it may or may not have started on its other partition again
		w.awaitCount(&second, 2*97)
		assert.NotContains(w, first.values(), "4", "a buffered record started after its revocation")
		assert.Empty(w, w.values(dlq))
	})
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestHandlerThatIgnoresItsContextDoesNotHoldUpTheGroup(t *testing.T) {
	w := anyBroker(t).with(kgo.RebalanceTimeout(2 * time.Second))
	topic, release := w.twins("0"), make(chan struct{})
	defer close(release)
	var first, second log
	var o watcher
	start(w, w.receive(topic).Consume(first.add).Consume(func(context.Context, *kafka.Record) error {
		<-release
		return nil
	}), stream.WithObserver(&o))
	w.awaitCount(&first, 2)

	start(w, w.receive(topic).Consume(second.add))
	w.awaitCount(&second, 1)
	w.awaitLanes(&o, 1)
	assert.Equal(t, 2, first.count())
	assert.Empty(t, o.status().Problems)
}

func TestPausedPartitionFlowsAfterItComesBack(t *testing.T) {
	eachProtocol(t, func(w *world) {
		const n = 3000
		topic := w.topic(2)
		for batch := range slices.Chunk(numbers(0, n), 500) {
			w.produce(topic, 0, batch...)
			w.produce(topic, 1, batch...)
		}
		subscription := w.subscription(topic)
		subscription.RevokeTimeout, subscription.MaxBufferedBytes = 50*time.Millisecond, 256<<10
		var seen, first, second log
		open := make(chan struct{})
		start(w, kafka.Receive(w.config, subscription).Consume(first.add).Consume(func(ctx context.Context, r *kafka.Record) error {
			select {
			case <-open:
				return seen.add(ctx, r)
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
		w.awaitCount(&first, 2)
		b := start(w, w.receive(topic).Consume(second.add).Consume(hanging("10")), stream.WithGrace(time.Millisecond))
		w.awaitCount(&second, 11)
		assert.ErrorIs(w, b.stop(), stream.ErrGraceExpired)

		close(open)
		w.awaitCommit(topic, 0, n)
		w.awaitCommit(topic, 1, n)
		moved := second.records()[0].Partition
		assert.Equal(w, numbers(10, n), valuesOf(slices.DeleteFunc(seen.records(), func(r *kafka.Record) bool { return r.Partition != moved })))
	})
}

func TestLateAcksAreHarmless(t *testing.T) {
	w := anyBroker(t)
	topic := w.twins(numbers(0, 50)...)
	held := make(chan alo.Alo[*kafka.Record], 100)
	var o watcher
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- w.impatient(topic).Subscribe(ctx, func(a alo.Alo[*kafka.Record]) { held <- a }, quiet, stream.WithObserver(&o))
	}()
	w.await("all are held", func() bool { return len(held) == 100 })
	var second log
	start(w, w.receive(topic).Consume(second.add).Consume(hanging("0")), stream.WithGrace(time.Millisecond))
	w.awaitCount(&second, 1)
	for range 100 {
		(<-held).Ack()
	}

	moved := second.records()[0].Partition
	w.awaitCommit(topic, 1-moved, 50)
	assert.Zero(t, o.status().Lanes[0].InFlight)
	assert.Empty(t, o.status().Problems)
	cancel()
	require.NoError(t, <-ended)
	assert.Zero(t, w.committed(topic, moved))
}

func TestRollingRestartsRepeatNothing(t *testing.T) {
	eachProtocol(t, func(w *world) {
		topic, sender := w.topic(6), w.sender()
		var seen log
		member := func() *running { return start(w, w.receive(topic).Consume(seen.add)) }
		old := member()
		for round := range 4 {
			next := member()
			for i, value := range numbers(round*120, (round+1)*120) {
				require.NoError(w, sender.SendRecord(w.Context(), kafka.ToPartition(&kafka.Record{Topic: topic, Value: []byte(value)}, int32(i%6))))
			}
			w.awaitCount(&seen, round*120+60)
			require.NoError(w, old.stop())
			old = next
		}
		for partition := range int32(6) {
			w.awaitCommit(topic, partition, 80)
		}
		assert.ElementsMatch(w, numbers(0, 480), seen.values())
	})
}

func TestLeaderMovesStallNoPartition(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafkatest.New(t, kafkatest.WithFakeOptions(kfake.NumBrokers(3))))
	in, out := w.topic(6), w.topic(6)
	start(w, kafka.Send(w.receive(in), w.sender(), forwardTo(out)))
	for round := range 3 {
		for partition := range int32(6) {
			w.produce(in, partition, numbers(round*60+int(partition)*10, round*60+int(partition+1)*10)...)
		}
		w.cluster.Fake().ShufflePartitionLeaders()
		for partition := range int32(6) {
			w.awaitCommit(in, partition, int64(round+1)*10)
		}
	}
	assert.ElementsMatch(t, numbers(0, 180), w.values(out))
}

func TestLostPartitionIsNotCommitted(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0", "1")
		subscription := w.subscription(topic)
		subscription.CommitInterval = time.Hour
		var seen log
		start(w, kafka.Receive(w.config, subscription).Consume(seen.add))
		w.awaitCount(&seen, 2)

		commits := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
		w.awaitCount(&seen, 4)
		assert.Zero(w, commits.Hits())
	})
}

func TestGracePeriod(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0", "1", "2")
		stopAfterOneStarts := func(grace time.Duration) error {
			var seen log
			run := start(w, w.receive(topic).Consume(seen.add).Consume(func(ctx context.Context, _ *kafka.Record) error {
				select {
				case <-time.After(2 * time.Second):
				case <-ctx.Done():
				}
				return ctx.Err()
			}), stream.WithGrace(grace))
			w.awaitCount(&seen, 1)
			return run.stop()
		}
		assert.NoError(w, stopAfterOneStarts(5*time.Second))
		began := time.Now()
		assert.ErrorIs(w, stopAfterOneStarts(100*time.Millisecond), stream.ErrGraceExpired)
		assert.Less(w, time.Since(began), time.Second)
		assert.Equal(w, []string{"1", "2"}, w.rest(topic))
	})
}

func (w *world) countJoins() *kfake.FaultHandle {
	return w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Observe: true, Count: -1})
}

func TestLongBackoffCausesNoRebalance(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0")
		var seen log
		start(w, w.receive(topic).Consume(func(ctx context.Context, r *kafka.Record) error {
			if _ = seen.add(ctx, r); seen.count() < 3 {
				return errDown
			}
			return nil
		}).OnError(delegate.Retry(2).WithInterval(3*time.Minute)))
		w.awaitCount(&seen, 1)
		joins := w.countJoins()
		time.Sleep(6*time.Minute + time.Second)
		assert.EqualValues(w, 1, w.committed(topic, 0))
		assert.Zero(w, joins.Hits())
	})
}

// It is not parallel, since it counts the goroutines of the whole process.
func TestResubscriptionsLeaveOneMemberAndNoGoroutines(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	topic := w.twins(numbers(0, 10)...)
	var failures atomic.Int32
	start(w, stream.Batch(w.receive(topic), 5, time.Millisecond).Consume(func(context.Context, []*kafka.Record) error {
		if failures.Add(1) <= 100 {
			return errDown
		}
		return nil
	}).ResubscribeOnError("test", stream.Backoff(time.Microsecond, time.Microsecond)))
	w.awaitCommit(topic, 0, 10)
	w.awaitCommit(topic, 1, 10)

	var stacks strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
	assert.Equal(t, 2, strings.Count(stacks.String(), "group.(*partition).feed("))
	assert.Equal(t, 1, strings.Count(stacks.String(), "kgo.(*Client).updateMetadataLoop("))
	groups, err := kadm.NewClient(w.client()).DescribeGroups(t.Context(), w.group)
	require.NoError(t, err)
	assert.Len(t, groups[w.group].Members, 1)
}
