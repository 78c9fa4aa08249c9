package kafka_test

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

// rewind rewinds the lane of a step's element.
func rewind(ctx context.Context) {
	l, _ := lane.Of(ctx)
	l.Rewind()
}

// laneLog is an operator that notes the lanes that open, and keeps back the records that hold picks.
type laneLog struct {
	stage *stream.Stage[*kafka.Record]
	hold  func(*kafka.Record) bool
	// onEnd is called with the held records when the input has ended.
	onEnd func([]alo.Alo[*kafka.Record])

	mu     sync.Mutex
	opened []lane.Opened
	held   []alo.Alo[*kafka.Record]
}

func (l *laneLog) on(s stream.Stream[*kafka.Record]) stream.Stream[*kafka.Record] {
	return stream.Operate(s, func(stage *stream.Stage[*kafka.Record]) stream.Operator[*kafka.Record] {
		l.stage = stage
		return l
	})
}

func (l *laneLog) Push(a alo.Alo[*kafka.Record]) {
	if l.hold == nil || !l.hold(a.Value()) {
		l.stage.Emit(a)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = append(l.held, a)
}

func (l *laneLog) Flush() {}

func (l *laneLog) HandleLaneEvent(_ context.Context, event lane.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e := event.(type) {
	case lane.Opened:
		e.Lane.Stalled()
		l.opened = append(l.opened, e)
	case lane.Flush:
		if e.Reason == lane.Ended && len(l.held) > 0 {
			l.onEnd(l.held)
		} else if e.Reason != lane.Starved {
			for _, a := range l.held {
				a.Handle().Settle(alo.Abandoned, nil)
			}
			l.held = nil
		}
	}
	return nil
}

func (l *laneLog) positions() (positions []int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.opened {
		positions = append(positions, e.Position)
	}
	return positions
}

func (l *laneLog) latest() lane.Lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.opened[len(l.opened)-1].Lane
}

// holdOnce picks each of the values the first time that it comes.
func holdOnce(values ...string) func(*kafka.Record) bool {
	var held sync.Map
	return func(r *kafka.Record) bool {
		_, again := held.LoadOrStore(string(r.Value), true)
		return !again && slices.Contains(values, string(r.Value))
	}
}

func TestRewindRepeatsOnlyWhatIsUnfinished(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0", "1")
		require.Len(w, w.rest(topic), 2)
		w.produce(topic, 0, numbers(2, 8)...)
		var seen log
		lanes := &laneLog{hold: holdOnce("3", "5")}
		run := start(w, lanes.on(w.receive(topic)).Consume(seen.add))
		w.awaitCount(&seen, 4)
		w.awaitCommit(topic, 0, 3)

		joins := w.countJoins()
		lanes.latest().Rewind()
		w.produce(topic, 0, "8")
		w.awaitCommit(topic, 0, 9)
		require.NoError(w, run.stop())
		assert.Equal(w, []string{"2", "4", "6", "7", "3", "5", "8"}, seen.values())
		assert.Equal(w, []int64{2, 3}, lanes.positions())
		assert.Zero(w, joins.Hits())
	})
}

func TestRewindsLeakNoRoomInTheBuffer(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled(numbers(0, 300)...)
		var seen log
		run := start(w, w.receiveWithin(64<<10, topic).Consume(seen.add).Consume(func(ctx context.Context, r *kafka.Record) error {
			if r.Offset%3 == 0 {
				rewind(ctx)
			}
			return nil
		}))
		w.awaitCommit(topic, 0, 300)
		require.NoError(w, run.stop())
		assert.Equal(w, numbers(0, 300), seen.values())
	})
}

func TestRewindWhileABoundedReadDrains(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled(numbers(0, 4)...)
		var seen log
		lanes := &laneLog{hold: holdOnce("1"), onEnd: func(held []alo.Alo[*kafka.Record]) { rewind(held[0].Context()) }}
		require.NoError(w, finish(w, lanes.on(w.bounded(topic)).Consume(seen.add)))
		assert.Equal(w, []string{"0", "2", "3", "1"}, seen.values())
		assert.EqualValues(w, 4, w.committed(topic, 0))
	})
}

func TestRewindBeforeTheFirstRecord(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(1)
		var seen log
		lanes := new(laneLog)
		run := start(w, lanes.on(w.receive(topic)).Consume(seen.add))
		w.await("the lane is open", func() bool { return len(lanes.positions()) == 1 })
		lanes.latest().Rewind()
		w.await("the lane is open again", func() bool { return len(lanes.positions()) == 2 })
		w.produce(topic, 0, "0")
		w.awaitCommit(topic, 0, 1)
		require.NoError(w, run.stop())
	})
}

// Each join revokes some partitions of a held batch, which rewinds its others.
func TestRebalancesRewindAHeldBatch(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(6)
		var want []string
		for partition := range 6 {
			values := numbers(10*partition, 10*partition+10)
			w.produce(topic, int32(partition), values...)
			want = append(want, values...)
		}
		var seen log
		var up atomic.Bool
		s := stream.Batch(w.receive(topic).Sequential(), 100, time.Second).Consume(func(ctx context.Context, batch []*kafka.Record) error {
			if !up.Load() {
				return errDown
			}
			for _, r := range batch {
				_ = seen.add(ctx, r)
			}
			return nil
		}).OnError(delegate.Hold())
		var members []*running
		for range 3 {
			members = append(members, start(w, s))
			time.Sleep(15 * time.Second)
		}
		joins := w.countJoins()
		up.Store(true)
		for partition := range int32(6) {
			w.awaitCommit(topic, partition, 10)
		}
		assert.Zero(w, joins.Hits())
		for _, member := range members {
			require.NoError(w, member.stop())
		}
		assert.ElementsMatch(w, want, seen.values())
	})
}

func TestRevocationsRaceRewinds(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.twins(numbers(0, 150)...)
		var seen log
		s := w.receive(topic).Consume(func(ctx context.Context, r *kafka.Record) error {
			rewind(ctx)
			time.Sleep(100 * time.Millisecond)
			return seen.add(ctx, r)
		})
		first := start(w, s)
		for range 3 {
			time.Sleep(time.Second)
			second := start(w, s)
			time.Sleep(4 * time.Second)
			require.NoError(w, second.stop())
		}
		w.awaitCommit(topic, 0, 150)
		w.awaitCommit(topic, 1, 150)
		require.NoError(w, first.stop())
		assert.ElementsMatch(w, slices.Repeat(numbers(0, 150), 2), seen.values())
	})
}

func TestLaneIsStalledOnlyWhileItIsKeptFromRecords(t *testing.T) {
	stalledIn := func(w *world, lanes *laneLog, period time.Duration) time.Duration {
		w.await("the lane is open", func() bool { return len(lanes.positions()) > 0 })
		time.Sleep(3 * time.Second)
		before := lanes.latest().Stalled()
		time.Sleep(period)
		return lanes.latest().Stalled() - before
	}
	t.Run("idle", func(t *testing.T) {
		virtual(t, func(w *world) {
			lanes := new(laneLog)
			start(w, lanes.on(w.receive(w.filled("0"))))
			assert.Zero(w, stalledIn(w, lanes, 10*time.Second))
		})
	})
	t.Run("out of memory", func(t *testing.T) {
		virtual(t, func(w *world) {
			lanes := &laneLog{hold: func(*kafka.Record) bool { return true }}
			start(w, lanes.on(w.receiveWithin(64<<10, w.filled(numbers(0, 1000)...))))
			assert.Equal(w, 10*time.Second, stalledIn(w, lanes, 10*time.Second))
		})
	})
	t.Run("not due", func(t *testing.T) {
		virtual(t, func(w *world) {
			topic, lanes := w.topic(1), new(laneLog)
			due := kgo.RecordHeader{Key: delegate.HeaderDueAt, Value: []byte(time.Now().Add(time.Hour).Format(time.RFC3339))}
			require.NoError(w, w.cluster.Produce(&kafka.Record{Topic: topic, Headers: []kgo.RecordHeader{due}}))
			start(w, lanes.on(kafka.Receive(w.config, kafka.Subscription{Group: w.group, RetryTopics: map[string]time.Duration{topic: time.Hour}})))
			assert.Equal(w, 10*time.Second, stalledIn(w, lanes, 10*time.Second))
		})
	})
}

func TestRevocationRunsNoUserCodeInTheClient(t *testing.T) {
	virtual(t, func(w *world) {
		topic, stacks := w.twins("0"), make(chan string, 4)
		var seen log
		start(w, stream.Batch(w.receive(topic).OnDiscard(func(*kafka.Record) { stacks <- string(debug.Stack()) }).Consume(seen.add, stream.Pure()), 100, time.Hour))
		w.awaitCount(&seen, 2)
		start(w, w.receive(topic))
		w.await("a record is discarded", func() bool { return len(stacks) > 0 })
		assert.NotContains(w, <-stacks, "franz-go")
	})
}

func TestStuckKeyWithALongBacklogStarvesNoOtherPartition(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(2)
		w.produce(topic, 0, slices.Repeat([]string{"stuck"}, 70_000)...)
		var seen log
		byValue := func(r *kafka.Record) string { return string(r.Value) }
		start(w, stream.ConcurrentByKey(w.receive(topic), 16, byValue).Consume(failing("stuck")).Consume(seen.add).
			OnError(delegate.RetryForever().WithInterval(time.Second)))
		time.Sleep(5 * time.Second)
		w.produce(topic, 1, "healthy")
		w.awaitCount(&seen, 1)
	})
}
