package kafka_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strings"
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
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

// joinCounter counts the rebalances of a classic group that a client goes through.
type joinCounter struct{ synced atomic.Int64 }

func (c *joinCounter) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if kmsg.Key(key) == kmsg.SyncGroup {
		c.synced.Add(1)
	}
}

// tappedConn lets a test decide what becomes of each request.
type tappedConn struct {
	net.Conn
	tap func(key kmsg.Key, write func()) (cut bool)
}

func (c tappedConn) Write(request []byte) (n int, err error) {
	if c.tap(kmsg.Key(binary.BigEndian.Uint16(request[4:])), func() { n, err = c.Conn.Write(request) }) {
		_ = c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

func (w *world) tapped(tap func(key kmsg.Key, write func()) (cut bool)) *world {
	dial := w.client().OptValue(kgo.Dialer).(dialer)
	return w.with(kgo.Dialer(cluster.WrapConns(dial, func(conn net.Conn) net.Conn { return tappedConn{conn, tap} })))
}

func TestAnEndOfUnknownOutcomeIsResolvedFromTheCommits(t *testing.T) {
	for name, arrives := range map[string]bool{"committed": true, "aborted": false} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			in, out := w.numbered(2, 100, 10), w.topic(2)
			var (
				handled         log
				cutting, healed atomic.Bool
			)
			// No answer comes to the first transaction's end, however often the client asks.
			unlucky := w.tapped(func(key kmsg.Key, write func()) bool {
				if key == kmsg.InitProducerID && cutting.Load() {
					healed.Store(true)
				}
				cut := key == kmsg.EndTxn && handled.count() == 100 && !healed.Load()
				if !cut || !cutting.Swap(true) && arrives {
					write()
				}
				return cut
			}).with(kgo.RequestRetries(1))
			subscription := w.exactSubscription(in)
			subscription.Bounded, subscription.CommitInterval = true, time.Minute
			require.NoError(w, finish(w, kafka.Send(kafka.Receive(unlucky.config, subscription).Consume(handled.add), w.sender(), forwardTo(out))))

			require.True(w, healed.Load())
			w.requireExact(out, numbers(0, 100))
			assert.Equal(w, arrives, handled.count() == 100, "%d were handled", handled.count())
		})
	}
}

func TestABusyCoordinatorRewindsNothingThatHasNoOutput(t *testing.T) {
	virtual(t, func(w *world) {
		in := w.topic(1)
		var handled log
		start(w, w.exactly(in).Consume(handled.add))
		w.produce(in, 0, "a")
		w.awaitCommit(in, 0, 1)
		busy := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.ConcurrentTransactions, Count: 2})
		w.produce(in, 0, "b")
		w.awaitCommit(in, 0, 2)
		assert.Equal(w, 2, busy.Hits())
		assert.Equal(w, []string{"a", "b"}, handled.values())
	})
}

func TestTheBrokerFencesAFrozenMember(t *testing.T) {
	for name, protocol := range map[string]kgo.Opt{"classic": kgo.SessionTimeout(10 * time.Second), "KIP-848": kgo.ServerSideBalancer()} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				in, out := w.numbered(1, 20, 1), w.topic(1)
				var frozen, ended atomic.Bool
				thaw := make(chan struct{})
				// It freezes with its outputs written, just before it commits them.
				zombie := w.with(protocol, kgo.RequestTimeoutOverhead(10*time.Minute)).tapped(func(key kmsg.Key, write func()) bool {
					if key == kmsg.TxnOffsetCommit && ended.Load() || frozen.Load() {
						frozen.Store(true)
						<-thaw
					}
					write()
					return false
				})
				marked := func(writer string) func(*kafka.Record) (*kafka.Record, error) {
					return func(r *kafka.Record) (*kafka.Record, error) {
						ended.Store(true)
						return &kafka.Record{Topic: out, Key: r.Key, Value: r.Value, Headers: []kgo.RecordHeader{{Key: "by", Value: []byte(writer)}}}, nil
					}
				}
				old := start(w, kafka.Send(zombie.exactly(in), w.sender(), marked("zombie")))
				w.await("it is frozen", frozen.Load)
				successor := start(w, kafka.Send(w.with(protocol).exactly(in), w.sender(), marked("successor")))
				time.Sleep(time.Minute)
				w.awaitValues(out, 20)
				close(thaw)
				require.NoError(w, successor.stop())
				w.produce(in, 0, "20")
				w.requireExact(out, numbers(0, 21))
				require.NoError(w, old.stop())
				for _, r := range w.records(out)[:20] {
					require.Equal(w, "successor", header(r, "by"))
				}
			})
		})
	}
}

// Here the successor has another transactional ID, and the transaction has not timed out.
func TestTheGroupRefusesTheCommitOfAnExpelledMember(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 20, 1), w.topic(1)
		var wrote, frozen atomic.Bool
		commit, rejoin := make(chan struct{}), make(chan struct{})
		zombie := w.with(kgo.RequestTimeoutOverhead(10*time.Minute), kgo.SessionTimeout(10*time.Second)).tapped(func(key kmsg.Key, write func()) bool {
			switch {
			case key == kmsg.Produce:
				wrote.Store(true)
			case key == kmsg.TxnOffsetCommit && wrote.Load():
				frozen.Store(true)
				<-commit
			case key == kmsg.Heartbeat && frozen.Load():
				<-rejoin
			}
			write()
			return false
		})
		patient := w.exactSubscription(in)
		patient.CommitInterval = 30 * time.Second
		start(w, kafka.Send(kafka.Receive(zombie.config, patient), w.sender(), forwardTo(out)))
		w.await("it is frozen", frozen.Load)
		start(w, kafka.Send(w.with(kgo.InstanceID("successor")).exactly(in), w.sender(), forwardTo(out)))
		w.awaitCommit(in, 0, 20)
		close(commit)
		time.Sleep(time.Second)
		close(rejoin)
		w.requireExact(out, numbers(0, 20))
	})
}

func TestMembersComeAndGoWithoutADuplicate(t *testing.T) {
	eachProtocol(t, func(w *world) {
		const n = 6000
		in, out, sender := w.numbered(4, n, 200), w.topic(3), w.sender()
		member := func() *running {
			var handled log
			slow := stream.ConcurrentByKey(w.exactly(in), 4, keyOf).Consume(taking(2 * time.Millisecond)).Consume(handled.add)
			// The batches span partitions, so that the loss of one rewinds others.
			batches := stream.Batch(slow.Sequential(), 7, 20*time.Millisecond)
			run := start(w, kafka.Send(stream.FlatMap(batches, func(_ context.Context, batch []*kafka.Record) ([]*kafka.Record, error) {
				return batch, nil
			}), sender, forwardTo(out)))
			w.await("the new member works", func() bool { return handled.count() > 100 || len(w.values(out)) >= n })
			return run
		}
		older := member()
		for range 4 {
			newer := member()
			require.NoError(w, older.stop())
			older = newer
		}
		w.requireExact(out, numbers(0, n))
		require.NoError(w, older.stop())
		w.requireExact(out, numbers(0, n))

		listed, err := kadm.NewClient(w.client()).ListTransactions(w.Context(), nil, nil)
		require.NoError(w, err)
		ids := slices.DeleteFunc(listed.TransactionalIDs(), func(id string) bool { return !strings.Contains(id, w.group) })
		assert.NotEmpty(w, ids)
		assert.Subset(w, []string{"start", "start:rehearsal", in + ":0", in + ":1", in + ":2", in + ":3"},
			slices.Collect(func(yield func(string) bool) {
				for _, id := range ids {
					yield(strings.TrimPrefix(id, "aloe:"+w.group+":"))
				}
			}))
	})
}

func TestAStaticSuccessorFreesTheReadersAtOnce(t *testing.T) {
	w := anyBroker(t).with(kgo.InstanceID("pod-0"))
	in, out := w.topic(1), w.topic(1)
	dead := w.client(kgo.TransactionalID(fmt.Sprintf("aloe:%s:@pod-0", w.group)), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(w, dead.BeginTransaction())
	require.NoError(w, dead.ProduceSync(w.Context(), &kafka.Record{Topic: out, Value: []byte("unfinished")}).FirstErr())
	w.produce(out, 0, "behind it")
	require.Empty(w, w.values(out))

	start(w, w.exactly(in))
	assert.Equal(w, []string{"behind it"}, w.awaitValues(out, 1))
}

func TestReadersWaitSecondsForACrashedMember(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 10, 1), w.topic(1)
		var wrote, dead atomic.Bool
		doomed := w.tapped(func(key kmsg.Key, write func()) bool {
			if key == kmsg.TxnOffsetCommit && wrote.Load() || dead.Load() {
				dead.Store(true)
				return true
			}
			wrote.Store(wrote.Load() || key == kmsg.Produce)
			write()
			return false
		})
		start(w, kafka.Send(doomed.exactly(in), w.sender(), forwardTo(out)))
		w.await("it has died", dead.Load)
		w.produce(out, 0, "behind it")
		require.Empty(w, w.values(out))
		time.Sleep(7 * time.Second)
		assert.Equal(w, []string{"behind it"}, w.values(out))
	})
}

func TestAnOutputThatIsDownHoldsOnlyItsOwnRecords(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.NotEnoughReplicas, kerr.TopicAuthorizationFailed, kerr.UnknownTopicOrPartition} {
		t.Run(refusal.Message, func(t *testing.T) {
			virtual(t, func(w *world) {
				in, outs, letters := w.topic(2), []string{w.topic(1), w.topic(1)}, w.topic(1)
				sender := w.sender()
				var handled log
				start(w, kafka.Send(w.exactly(in).Consume(handled.add), sender, func(r *kafka.Record) (*kafka.Record, error) {
					return forwardTo(outs[r.Partition])(r)
				}).OnError(delegate.MoveTo(sender.Endpoint(letters))))
				w.produce(in, 0, "0")
				w.awaitValues(outs[0], 1)

				down := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outs[0], Err: refusal, Count: -1})
				w.produce(in, 0, numbers(1, 10)...)
				for i := range 2 {
					time.Sleep(50 * time.Second)
					w.produce(in, 1, fmt.Sprint(i))
					w.awaitValues(outs[1], i+1)
				}
				time.Sleep(3 * time.Minute)
				down.Remove()
				w.requireExact(outs[0], numbers(0, 10))
				assert.Empty(w, w.values(letters))
				assert.LessOrEqual(w, handled.count(), 12+9, "only the first transaction was aborted")
			})
		})
	}
}

func TestAnOutageOfTheClusterRepeatsNothing(t *testing.T) {
	virtual(t, func(w *world) {
		in, out, letters := w.numbered(3, 3000, 30), w.topic(2), w.topic(1)
		linked, link := w.linked()
		sender := linked.sender()
		start(w, kafka.Send(linked.exactly(in).Consume(taking(30*time.Millisecond)), sender, forwardTo(out)).
			OnError(delegate.MoveTo(sender.Endpoint(letters))))
		for _, outage := range []time.Duration{0, time.Second, 8 * time.Second, 30 * time.Second, 5 * time.Minute} {
			before := len(w.values(out))
			w.await("it goes on", func() bool { n := len(w.values(out)); return n > before || n == 3000 })
			link.cut()
			time.Sleep(outage)
			link.heal()
		}
		time.Sleep(2 * time.Minute)
		w.requireExact(out, numbers(0, 3000))
		assert.Empty(w, w.values(letters))
	})
}

func TestABrokerWithLessRoomForMetadataOnlyMakesRecordsWait(t *testing.T) {
	virtual(t, func(w *world) {
		in, out := w.numbered(1, 2000, 2000), w.topic(1)
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1,
			When: func(r kmsg.Request) bool {
				return len(*r.(*kmsg.TxnOffsetCommitRequest).Topics[0].Partitions[0].Metadata) > 300
			}})
		stuck := new(gate)
		for i, b := range noise(2000) {
			if b%4 == 0 {
				stuck.values = append(stuck.values, fmt.Sprint(i))
			}
		}
		start(w, kafka.Send(stream.ConcurrentByKey(w.exactly(in), 8, keyOf).Consume(stuck.pass).OnError(keepTrying.WithInterval(10*time.Second)), w.sender(), forwardTo(out)))
		time.Sleep(8 * time.Second)
		assert.NotEmpty(w, w.values(out))
		stuck.open.Store(true)
		w.requireExact(out, numbers(0, 2000))
	})
}

func TestWhatCannotJoinIsRefusedUnlessMarked(t *testing.T) {
	w := anyBroker(t)
	elsewhere := newWorld(t, kafkatest.New(t))
	in, out, letters, foreign := w.filled("good", "bad"), elsewhere.topic(1), elsewhere.topic(1), elsewhere.sender()
	relay := func(endpoint delegate.Endpoint, opts ...stream.StepOption) error {
		return finish(w, kafka.Send(w.exactlyBounded(in).Consume(failing("bad")).OnError(delegate.MoveTo(endpoint)), foreign, forwardTo(out), opts...))
	}

	err := relay(foreign.Endpoint(letters), stream.AtLeastOnce())
	require.ErrorIs(w, err, stream.ErrConfig)
	require.ErrorContains(w, err, "delegate.AtLeastOnce")
	err = relay(delegate.AtLeastOnce(foreign.Endpoint(letters)))
	require.ErrorIs(w, err, stream.ErrConfig)
	require.ErrorContains(w, err, "stream.AtLeastOnce")
	require.Empty(w, elsewhere.values(out))

	require.NoError(w, relay(delegate.AtLeastOnce(foreign.Endpoint(letters)), stream.AtLeastOnce()))
	assert.Equal(w, []string{"good"}, elsewhere.values(out))
	assert.Equal(w, []string{"bad"}, elsewhere.values(letters))
}

func TestARecordOfTwoSourcesCannotCommit(t *testing.T) {
	virtual(t, func(w *world) {
		in, other, out := w.filled("a"), w.filled("b"), w.topic(1)
		plain := kafka.Receive(w.config, kafka.Subscription{Group: "other", Topics: []string{other}})
		batches := stream.Batch(stream.Merge(w.exactly(in), plain).Sequential(), 2, time.Hour)
		err := finish(w, kafka.Send(batches, w.sender(), func([]*kafka.Record) (*kafka.Record, error) { return &kafka.Record{Topic: out}, nil }))
		require.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, "cannot commit together")
	})
}

func TestAMissingRightToTransactionsIsRefusedAtTheStart(t *testing.T) {
	guarded(t, func(w *world, _ *rights) {
		err := finish(w, w.exactly(w.filled("a")))
		require.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, fmt.Sprintf(`transactional IDs that begin with "aloe:%s:"`, w.group))
	})
}

func TestABrokerThatCannotFenceIsRefusedAtTheStart(t *testing.T) {
	virtualWith(t, []kfake.Opt{kfake.MaxVersions(kversion.V2_4_0())}, func(w *world) {
		err := finish(w, w.exactly(w.filled("a")))
		require.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, "Kafka 2.5")
	})
}

func TestSettingsThatBreakExactlyOnceAreRefused(t *testing.T) {
	virtual(t, func(w *world) {
		in := w.filled("a")
		nacking := w.exactSubscription(in)
		nacking.Nacknowledger = func(context.Context, *kafka.Record, error) error { return nil }
		for cause, source := range map[string]stream.Stream[*kafka.Record]{
			"Nacknowledger": kafka.Receive(w.config, nacking),
			"uncommitted":   w.with(kgo.FetchIsolationLevel(kgo.ReadUncommitted())).exactly(in),
			"needs no ID":   w.with(kgo.TransactionalID("mine")).exactly(in),
		} {
			err := finish(w, source)
			require.ErrorIs(w, err, stream.ErrConfig)
			assert.ErrorContains(w, err, cause)
		}
	})
}
