package kafka_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/chunk"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
	"github.com/aloestream/aloe/stream/state"
)

type records = stream.Stream[*kafka.Record]

var tens = state.Windows{Size: 10 * time.Second}

func countRecord(_ context.Context, n int, _ *kafka.Record) (int, error) { return n + 1, nil }

// counted returns a record for each new count of a key.
func counted(in records) records {
	return stream.Map(state.Aggregate(in, "counts", keyOf, countRecord), func(_ context.Context, k state.Keyed[int]) (*kafka.Record, error) {
		return &kafka.Record{Key: []byte(k.Key), Value: []byte(strconv.Itoa(k.Value))}, nil
	})
}

// windowed takes a record's value for its time in seconds, and returns a record "key@start=count" for each window.
func windowed(in records, w state.Windows) records {
	windows := state.Window(in, "windows", w, keyOf, func(r *kafka.Record) time.Time { return time.Unix(int64(numberOf(r)), 0) }, countRecord)
	return stream.Map(windows, func(_ context.Context, w state.Windowed[int]) (*kafka.Record, error) {
		return &kafka.Record{Key: []byte(w.Key), Value: fmt.Appendf(nil, "%s@%d=%d", w.Key, w.Start.Unix(), w.Value)}, nil
	})
}

func (w *world) changelog(store string) string { return w.group + "." + store + ".changelog" }

// produceKeyed writes records that are given as "key=value".
func (w *world) produceKeyed(topic string, partition int32, pairs ...string) {
	var all []*kafka.Record
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		all = append(all, &kafka.Record{Topic: topic, Key: []byte(key), Value: []byte(value)})
	}
	require.NoError(w, w.cluster.ProduceTo(partition, all...))
}

func (w *world) chunksOf(topic, value string) []*kafka.Record {
	chunks, err := chunk.Split(&kafka.Record{Topic: topic, Key: []byte(value), Value: []byte(value)}, 2)
	require.NoError(w, err)
	return chunks
}

func TestStateIsKeptInAChangelogFromOneRunToTheNext(t *testing.T) {
	w := anyBroker(t)
	in, out, sender := w.topic(2), w.topic(1), w.sender()
	subscription := w.exactSubscription(in)
	subscription.Bounded, subscription.CommitInterval = true, time.Minute
	both := stream.Tee(kafka.Receive(w.config, subscription), counted, func(in records) records { return windowed(in, tens) })
	w.produceKeyed(in, 1, "a=1", "a=2", "b=3", "a=12")
	require.NoError(w, finish(w, kafka.Send(both, sender, forwardTo(out))))
	assert.Equal(w, []string{"1", "2", "1", "3", "a@0=2", "b@0=1"}, w.awaitValues(out, 6), "the end of a bounded read closes no window")

	// This is the stored format.
	var stored []string
	w.await("the changelog is committed", func() bool {
		return len(w.records(w.changelog("windows"))) >= 4 && len(w.records(w.changelog("counts"))) >= 4
	})
	for _, r := range slices.Concat(w.records(w.changelog("counts")), w.records(w.changelog("windows"))) {
		stored = append(stored, fmt.Sprintf("%d %s %s", r.Partition, r.Key, r.Value))
	}
	assert.Regexp(w, `^0 !store:\w+ {"format":1,"input":"`+in+`","partitions":2,"layout":"a value for each key"}
1 k:a \d{13} 3
1 k:b \d{13} 1
1 !position 4
0 !store:\w+ {"format":1,"input":"`+in+`","partitions":2,"layout":"windows of 10s that begin every 10s"}
1 w:10000000000:a 1
1 time {"latest":12000000000,"leap":-9223372036854775808,"closed":12000000000}
1 !position 4$`, strings.Join(stored, "\n"))

	w.produceKeyed(in, 1, "a=13", "b=20")
	require.NoError(w, finish(w, kafka.Send(both, sender, forwardTo(out))))
	assert.Equal(w, []string{"4", "2", "a@10=2"}, w.awaitValues(out, 9)[6:])
}

func TestWindowsStayExactWhileMembersComeAndGo(t *testing.T) {
	eachProtocol(t, func(w *world) {
		const n, keys, size = 3000, 50, 100
		in, out, sender := w.numbered(4, n, keys), w.topic(3), w.sender()
		for partition := range int32(4) {
			w.produceKeyed(in, partition, "end=9000")
		}
		var want []string
		for i := range n / size * keys {
			want = append(want, fmt.Sprintf("%d@%d=%d", i%keys, i/keys*size, size/keys))
		}
		member := func() *running {
			var handled log
			slow := stream.ConcurrentByKey(w.exactly(in), 4, keyOf).Consume(taking(2 * time.Millisecond)).Consume(handled.add)
			run := start(w, kafka.Send(windowed(slow, state.Windows{Size: size * time.Second}), sender, forwardTo(out)))
			w.await("the new member works", func() bool { return handled.count() > 100 || len(w.values(out)) >= len(want) })
			return run
		}
		older := member()
		for range 3 {
			newer := member()
			require.NoError(w, older.stop())
			older = newer
		}
		w.awaitValues(out, len(want))
		require.NoError(w, older.stop())
		w.requireExact(out, want)
	})
}

func TestAReplayedLetterIsNotCountedAgain(t *testing.T) {
	w := anyBroker(t)
	in, out, letters, sender := w.topic(1), w.strictTopic(1), w.topic(1), w.sender()
	w.produceKeyed(in, 0, "a=", "a=", "a=")
	require.NoError(w, finish(w, kafka.Send(counted(w.exactlyBounded(in)), sender, misdating(out, "2")).OnError(delegate.MoveTo(sender.Endpoint(letters)))))
	w.awaitValues(letters, 1)
	queue, err := dlq.Open(w.Context(), w.config, letters)
	require.NoError(w, err)
	defer queue.Close()
	_, err = queue.Replay(w.Context(), dlq.Replay{})
	require.NoError(w, err)
	w.produceKeyed(in, 0, "a=")
	require.NoError(w, finish(w, kafka.Send(counted(w.exactlyBounded(in)), sender, forwardTo(out))))
	assert.Equal(w, []string{"1", "3", "3", "4"}, w.awaitValues(out, 4))
}

func TestALoadNeedsRoomOnlyForTheLastState(t *testing.T) {
	w := anyBroker(t)
	in := w.topic(1)
	lengths := func(limit int64) (got []int, err error) {
		texts := state.Aggregate(w.exactlyBounded(in), "texts", keyOf, func(_ context.Context, text string, r *kafka.Record) (string, error) {
			if got = append(got, len(text)); string(r.Value) == "delete" {
				return "", state.ErrDelete
			}
			return string(r.Value), nil
		}, state.MaxBytes(limit))
		err = finish(w, texts)
		return got, err
	}
	for _, records := range [][]string{{"a=1", "b=" + strings.Repeat("x", 5000), "c=" + strings.Repeat("x", 5000)}, {"b=delete", "c=123"}} {
		w.produceKeyed(in, 0, records...)
		_, err := lengths(1 << 20)
		require.NoError(w, err)
	}
	w.produceKeyed(in, 0, "a=", "b=", "c=")
	_, err := lengths(200)
	require.ErrorIs(w, err, state.ErrFull)
	got, err := lengths(1000)
	require.NoError(w, err)
	assert.Equal(w, []int{1, 0, 3}, got)
}

// seldomCommitting reads n records with the value, and makes no checkpoint in its first 25 s unless its 2 MiB are full.
func (w *world) seldomCommitting(n int, value []byte) (topic string, _ records) {
	topic, all := w.topic(1), make([]*kafka.Record, n)
	for i := range all {
		all[i] = &kafka.Record{Topic: topic, Key: []byte("a"), Value: value}
	}
	for some := range slices.Chunk(all, 1+100_000/(len(value)+200)) { // a batch must fit in the budget
		require.NoError(w, w.cluster.Produce(some...))
	}
	subscription := w.exactSubscription(topic)
	subscription.CommitInterval, subscription.MaxBufferedBytes = 30*time.Second, 2<<20
	return topic, kafka.Receive(w.config, subscription)
}

func TestARecordDoesNotStayInMemoryForItsCheckpoint(t *testing.T) {
	virtual(t, func(w *world) {
		const n = 240 // more than fit in flight
		in, large := w.seldomCommitting(n, noise(5000))
		seen := make(chan weak.Pointer[byte], n)
		start(w, counted(large.Consume(func(_ context.Context, r *kafka.Record) error {
			seen <- weak.Make(&r.Value[0])
			return nil
		})))
		time.Sleep(25 * time.Second)
		require.Len(w, seen, n)
		require.Less(w, w.committed(in, 0), int64(10), "a checkpoint has come early")
		runtime.GC()
		kept := 0
		for range n {
			if (<-seen).Value() != nil {
				kept++
			}
		}
		assert.Less(w, kept, n/2)
	})
}

func TestWhatWaitsForACheckpointStaysWithinTheMemoryBudget(t *testing.T) {
	for name, c := range map[string]struct {
		records, size, mostUncommitted int64
		send                           bool
	}{
		"outputs": {200, 50_000, 2 << 20 / 50_000, true},
		"changes": {200, 50_000, 2 << 20 / 50_000, false},
		"offsets": {30_000, 1, 2 << 20 / 150, false},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				value, out := noise(int(c.size)), w.topic(1)
				in, received := w.seldomCommitting(int(c.records), value)
				var folded, mostUncommitted atomic.Int64
				outputs := counted(received).Filter(func(*kafka.Record) bool {
					if n := folded.Add(1); n%(c.records/200) == 0 {
						mostUncommitted.Store(max(mostUncommitted.Load(), n-w.committed(in, 0)))
					}
					return c.send
				})
				start(w, kafka.Send(outputs, w.sender(), func(*kafka.Record) (*kafka.Record, error) { return &kafka.Record{Topic: out, Value: value}, nil }))
				time.Sleep(25 * time.Second)
				assert.Equal(w, c.records, folded.Load(), "a full budget brings the checkpoint forward")
				assert.LessOrEqual(w, mostUncommitted.Load(), c.mostUncommitted)
			})
		})
	}
}

func TestAWindowThatTheBrokerRefusesIsMovedInPlaceOfItsRecords(t *testing.T) {
	w := anyBroker(t)
	in, out, letters, sender := w.topic(1), w.strictTopic(1), w.topic(1), w.sender()
	w.produceKeyed(in, 0, "a=1", "b=2", "c=3", "a=10", "b=20")
	require.NoError(w, finish(w, kafka.Send(windowed(w.exactlyBounded(in), tens), sender, misdating(out, "b@0=1")).
		OnError(delegate.MoveTo(sender.Endpoint(letters)))))
	assert.Equal(w, []string{"a@0=1", "c@0=1", "a@10=1"}, w.awaitValues(out, 3))
	assert.Equal(w, []string{`{"Start":"1970-01-01T00:00:00Z","End":"1970-01-01T00:00:10Z","Value":1}`}, w.awaitValues(letters, 1))
}

// Such a transaction moves no offset, so the group's commits cannot tell how it has ended.
func TestAnIdleWindowIsEmittedOnceThoughTheEndOfItsTransactionIsLost(t *testing.T) {
	for name, arrives := range map[string]bool{"committed": true, "aborted": false} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			in, out := w.topic(1), w.topic(1)
			w.produceKeyed(in, 0, "a=1")
			var (
				emitted         log
				cutting, healed atomic.Bool
			)
			unlucky := w.tapped(func(key kmsg.Key, write func()) bool {
				if key == kmsg.InitProducerID && cutting.Load() {
					healed.Store(true)
				}
				cut := key == kmsg.EndTxn && emitted.count() == 1 && !healed.Load()
				if !cut || !cutting.Swap(true) && arrives {
					write()
				}
				return cut
			}).with(kgo.RequestRetries(1))
			idle := state.Windows{Size: 10 * time.Second, Idle: 100 * time.Millisecond}
			start(w, kafka.Send(windowed(unlucky.exactly(in), idle).Consume(emitted.add), w.sender(), forwardTo(out)))
			w.await("the transaction has ended", func() bool { return healed.Load() && len(w.values(out)) > 0 })
			w.produceKeyed(in, 0, "a=11")
			assert.Equal(w, []string{"a@0=1", "a@10=1"}, w.awaitValues(out, 2))
		})
	}
}

func TestAnOutageEndsIdleness(t *testing.T) {
	virtualAt(t, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), func(w *world) { // windows do not consult a clock that has not been set
		in, out, now := w.topic(1), w.topic(1), time.Now().Unix()
		w.produceKeyed(in, 0, fmt.Sprint("a=", now))
		linked, link := w.linked()
		idle := state.Windows{Size: 2 * time.Minute, Idle: 10 * time.Second}
		start(w, kafka.Send(windowed(linked.exactly(in), idle), w.sender(), forwardTo(out)).OnErrorEmitUnless(delegate.Is(state.ErrLate)))
		time.Sleep(113 * time.Second)
		link.cut()
		w.produceKeyed(in, 0, fmt.Sprint("a=", now+113))
		time.Sleep(10 * time.Second)
		link.heal()
		time.Sleep(2 * time.Minute)
		assert.Equal(w, []string{fmt.Sprintf("a@%d=2", now)}, w.values(out))
	})
}

// Such a partition ends with the marker of a transaction, which is never delivered.
func TestAPartitionThatTransactionsWriteBecomesIdle(t *testing.T) {
	virtual(t, func(w *world) {
		in, regrouped, out := w.topic(1), w.topic(1), w.topic(1)
		w.produceKeyed(in, 0, "a=1")
		first := w.exactSubscription(in)
		first.Group += "-regroup"
		start(w, kafka.Send(kafka.Receive(w.config, first), w.sender(), forwardTo(regrouped)))
		start(w, kafka.Send(windowed(w.exactly(regrouped), state.Windows{Size: 10 * time.Second, Idle: time.Second}), w.sender(), forwardTo(out)))
		time.Sleep(time.Minute)
		assert.Equal(w, []string{"a@0=1"}, w.values(out))
	})
}

func TestAnExpelledMemberCannotCommitAnIdleWindow(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.topic(1), w.topic(1)
		w.produceKeyed(in, 0, "a=1")
		var (
			emitted log
			frozen  atomic.Bool
		)
		commit, rejoin := make(chan struct{}), make(chan struct{})
		zombie := w.with(kgo.RequestTimeoutOverhead(10*time.Minute), kgo.SessionTimeout(10*time.Second)).tapped(func(key kmsg.Key, write func()) bool {
			switch {
			case (key == kmsg.TxnOffsetCommit || key == kmsg.EndTxn) && emitted.count() > 0:
				frozen.Store(true)
				<-commit
			case key == kmsg.Heartbeat && frozen.Load():
				<-rejoin
			}
			write()
			return false
		})
		patient, idle := w.exactSubscription(in), state.Windows{Size: 10 * time.Second, Idle: time.Second}
		patient.CommitInterval = 20 * time.Second
		start(w, kafka.Send(windowed(kafka.Receive(zombie.config, patient), idle).Consume(emitted.add), w.sender(), forwardTo(out)))
		time.Sleep(30 * time.Second)
		w.await("it is frozen", frozen.Load)
		var status watcher
		start(w, kafka.Send(windowed(w.with(kgo.InstanceID("successor")).exactly(in), idle), w.sender(), forwardTo(out)), stream.WithObserver(&status))
		w.awaitLanes(&status, 1)
		time.Sleep(3 * time.Second)
		assert.Positive(w, status.status().Lanes[0].ToLoad, "the load waits for the open transaction")
		close(commit)
		time.Sleep(time.Minute)
		close(rejoin)
		time.Sleep(time.Minute)
		assert.Equal(w, []string{"a@0=1"}, w.values(out))
	})
}

func TestAnExpelledMemberDoesNotTakeItsSuccessorsStateForAMistake(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.topic(1), w.topic(1)
		var armed, frozen atomic.Bool
		wake, rejoin := make(chan struct{}), make(chan struct{})
		zombie := w.with(kgo.RequestTimeoutOverhead(10*time.Minute), kgo.SessionTimeout(10*time.Second)).tapped(func(key kmsg.Key, write func()) bool {
			switch {
			case key == kmsg.Heartbeat && frozen.Load():
				<-rejoin
			case key == kmsg.Produce && armed.Load() || frozen.Load():
				frozen.Store(true)
				<-wake
			}
			write()
			return false
		})
		w.produceKeyed(in, 0, "a=")
		old := start(w, kafka.Send(counted(zombie.exactly(in)), w.sender(), forwardTo(out)))
		w.awaitValues(out, 1)
		armed.Store(true)
		w.produceKeyed(in, 0, "a=")
		w.await("it is frozen", frozen.Load)
		successor := start(w, kafka.Send(counted(w.exactly(in)), w.sender(), forwardTo(out)))
		time.Sleep(time.Minute)
		w.awaitValues(out, 2)
		close(wake) // its transaction is aborted, so it loads the partition anew
		time.Sleep(20 * time.Second)
		close(rejoin)
		require.NoError(w, successor.stop())
		w.produceKeyed(in, 0, "a=")
		time.Sleep(time.Minute)
		require.NoError(w, old.stop())
		w.requireExact(out, numbers(1, 4))
	})
}

func TestALongLoadShowsItsProgressAndHoldsBackNoOtherPartition(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.topic(2), w.topic(1)
		w.produceKeyed(in, 1, "a=")
		require.NoError(w, finish(w, counted(w.exactlyBounded(in))))
		blocker := w.client(kgo.TransactionalID("blocker"), kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		require.NoError(w, blocker.BeginTransaction())
		require.NoError(w, blocker.ProduceSync(w.Context(), &kafka.Record{Topic: w.changelog("counts"), Partition: 1, Key: []byte("k:a"), Value: []byte("0 99")}).FirstErr())

		var status watcher
		w.produceKeyed(in, 0, "b=")
		w.produceKeyed(in, 1, "a=")
		start(w, kafka.Send(counted(w.exactly(in)), w.sender(), forwardTo(out)), stream.WithObserver(&status))
		time.Sleep(5 * time.Minute)
		assert.Equal(w, []string{"1"}, w.values(out))
		assert.Equal(w, observe.Progress{Head: 1, Lag: 1, Loaded: 3, ToLoad: 4}, status.status().Lanes[1].Progress)
		require.NoError(w, blocker.EndTransaction(w.Context(), kgo.TryAbort))
		assert.Equal(w, []string{"1", "2"}, w.awaitValues(out, 2))
		assert.Zero(w, status.status().Lanes[1].ToLoad)
	})
}

func TestStateStaysExactThroughAnOutageOfTheCluster(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(2, 400, 4), w.topic(1)
		linked, link := w.linked()
		start(w, kafka.Send(counted(linked.exactly(in).Consume(taking(50*time.Millisecond))), w.sender(), forwardTo(out)).ResubscribeOnError("counts"))
		for _, d := range []time.Duration{time.Second, 8 * time.Second, 2 * time.Minute} {
			w.awaitValues(out, len(w.values(out))+20)
			link.cut()
			time.Sleep(d)
			link.heal()
		}
		time.Sleep(time.Minute)
		w.requireExact(out, slices.Repeat(numbers(1, 101), 4))
	})
}

func TestCheckpointsPassAnOpenChunkedMessage(t *testing.T) {
	w := anyBroker(t)
	in, out, sender := w.topic(1), w.topic(1), w.sender()
	first, second := w.chunksOf(in, "abcd"), w.chunksOf(in, "abcd")
	plain := func() *kafka.Record { return &kafka.Record{Topic: in, Key: []byte("abcd")} }
	require.NoError(w, w.cluster.Produce(first[0], first[1], second[0], plain()))
	s := kafka.Send(counted(kafka.JoinChunks(w.exactly(in), kafka.ChunkLimits{})), sender, forwardTo(out))
	run := start(w, s)
	w.requireExact(out, numbers(1, 3))
	require.NoError(w, run.stop())
	assert.Equal(w, int64(2), w.committed(in, 0))

	require.NoError(w, w.cluster.Produce(second[1], plain()))
	start(w, s)
	w.awaitCommit(in, 0, 6)
	w.requireExact(out, numbers(1, 5))
}

func TestStateThatWouldBeWrongIsRefusedAtTheStart(t *testing.T) {
	grow := func(w *world, topics ...string) {
		_, err := kadm.NewClient(w.client()).UpdatePartitions(w.Context(), 3, topics...)
		require.NoError(w, err)
	}
	once := func(w *world, in string) { require.NoError(w, finish(w, windowed(w.exactlyBounded(in), tens))) }
	for want, build := range map[string]func(w *world, in string) records{
		"needs kafka.Receive with ExactlyOnce": func(w *world, in string) records { return counted(w.bounded(in)) },
		"needs kafka.Receive": func(w *world, in string) records {
			return counted(kafka.Read(w.config, kafka.Selection{Topics: []string{in}, Bounded: true}))
		},
		"a subscription to one topic": func(w *world, in string) records { return counted(w.exactly(in, w.topic(2))) },
		"named after its group":       func(w *world, in string) records { w.group = "my group"; return counted(w.exactly(in)) },
		"has cleanup.policy=compact,delete": func(w *world, in string) records {
			require.NoError(w, w.cluster.CreateTopic(w.changelog("counts"), 2, map[string]string{"cleanup.policy": "compact,delete"}))
			return counted(w.exactly(in))
		},
		"has records of something else": func(w *world, in string) records {
			require.NoError(w, w.cluster.CreateTopic(w.changelog("counts"), 2, map[string]string{"cleanup.policy": "compact"}))
			w.produceKeyed(w.changelog("counts"), 1, "a=1")
			return counted(w.exactly(in))
		},
		"holds windows of 10s": func(w *world, in string) records {
			once(w, in)
			return windowed(w.exactly(in), state.Windows{Size: time.Minute})
		},
		"has the state of topic": func(w *world, in string) records { once(w, in); return windowed(w.exactly(w.topic(2)), tens) },
		"has 2 partitions":       func(w *world, in string) records { once(w, in); grow(w, in); return windowed(w.exactly(in), tens) },
		"had 2 partitions": func(w *world, in string) records {
			once(w, in)
			grow(w, in, w.changelog("windows"))
			return windowed(w.exactly(in), tens)
		},
		"would be counted twice": func(w *world, in string) records {
			once(w, in)
			var back kadm.Offsets
			back.AddOffset(in, 0, 0, -1)
			require.NoError(w, kadm.NewClient(w.client()).CommitAllOffsets(w.Context(), w.group, back))
			return windowed(w.exactly(in), tens)
		},
	} {
		t.Run(want, func(t *testing.T) {
			virtual(t, func(w *world) {
				in := w.topic(2)
				w.produceKeyed(in, 0, "a=1")
				var seen log
				err := finish(w, build(w, in).Consume(seen.add).ResubscribeOnError("state"))
				require.ErrorIs(w, err, stream.ErrConfig)
				assert.ErrorContains(w, err, want)
				assert.Zero(w, seen.count())
			})
		})
	}
}

func TestAChangelogThatIsDeletedStopsTheStream(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.topic(1), w.topic(1)
		w.produceKeyed(in, 0, "a=")
		run := start(w, kafka.Send(counted(w.exactly(in)), w.sender(), forwardTo(out)).ResubscribeOnError("counts"))
		w.awaitValues(out, 1)
		_, err := kadm.NewClient(w.client()).DeleteTopic(w.Context(), w.changelog("counts"))
		require.NoError(w, err)
		w.produceKeyed(in, 0, "a=")
		w.await("the stream has stopped", run.hasEnded)
		assert.ErrorContains(w, run.err, "has been deleted")
		assert.Equal(w, []string{"1"}, w.values(out))
	})
}

func TestAChangelogThatIsThereSetsTheLimitOfAValue(t *testing.T) {
	w := anyBroker(t)
	w.group = testenv.Name(t, "limited")
	in, letters := w.topic(1), w.topic(1)
	require.NoError(w, w.cluster.CreateTopic(w.changelog("counts"), 1, map[string]string{"cleanup.policy": "compact", "max.message.bytes": "4096"}))
	large := func(n int) string { return string(noise(n)) }
	for _, key := range []string{large(3000), large(2999), large(4000)} {
		require.NoError(w, w.cluster.Produce(&kafka.Record{Topic: in, Key: []byte(key)}))
	}
	require.NoError(w, finish(w, counted(w.exactlyBounded(in)).OnError(delegate.MoveTo(w.sender().Endpoint(letters)).ApplyTo(delegate.Is(state.ErrTooLarge)))))
	assert.Len(w, w.awaitValues(letters, 1), 1)
}
