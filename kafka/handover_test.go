package kafka_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// plain receives with the default settings.
func (w *world) plain(topic string) stream.Stream[*kafka.Record] {
	return kafka.Receive(w.config, kafka.Subscription{Group: w.group, Topics: []string{topic}})
}

// lastCommitOnly receives without periodic commits.
func (w *world) lastCommitOnly(topic string) stream.Stream[*kafka.Record] {
	return kafka.Receive(w.config, kafka.Subscription{Group: w.group, Topics: []string{topic}, CommitInterval: time.Hour})
}

func TestUnconfirmedSendsDoNotLandOnTopOfTheSuccessors(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]bool{"RevokeTimeout expires": false, "the grace period expires": true} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				in, out := w.topic(2), w.topic(1)
				put := func(n int) {
					for p, key := range []string{"a", "b"} {
						require.NoError(w, w.cluster.ProduceTo(int32(p), &kafka.Record{Topic: in, Key: []byte(key), Value: fmt.Append(nil, key, n)}))
					}
				}
				put(1)
				linked, link := w.linked()
				first := start(w, kafka.Send(w.plain(in), linked.sender(), forwardTo(out)))
				time.Sleep(5 * time.Second)
				link.cut()
				put(2)
				time.Sleep(time.Second)
				if stop {
					require.ErrorIs(w, first.stop(), stream.ErrGraceExpired)
				}
				start(w, kafka.Send(w.plain(in), w.sender(), forwardTo(out)))
				time.Sleep(25 * time.Second)
				put(3)
				time.Sleep(2 * time.Second)
				link.heal()
				time.Sleep(time.Minute)

				last := map[string]string{}
				for _, r := range w.records(out) {
					last[keyOf(r)] = string(r.Value)
				}
				assert.Equal(w, map[string]string{"a": "a3", "b": "b3"}, last)
			})
		})
	}
}

// lateJoin is a connection that holds one join back when asked to.
type lateJoin struct {
	net.Conn
	once *atomic.Bool
	wait func()
}

func (c lateJoin) Write(request []byte) (int, error) {
	if kmsg.Key(request[5]) == kmsg.JoinGroup && c.once.Swap(false) {
		c.wait()
		_ = c.SetDeadline(time.Time{})
	}
	return c.Conn.Write(request)
}

// joiningLate returns a world whose next join, once the flag is set, first calls wait.
func (w *world) joiningLate(wait func()) (*world, *atomic.Bool) {
	dial, _ := w.client().OptValue(kgo.Dialer).(dialer)
	once := new(atomic.Bool)
	return w.with(kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return lateJoin{conn, once, wait}, nil
	})), once
}

func TestMemberExpelledDuringAJoinNeverMovesACommitBack(t *testing.T) {
	t.Parallel()
	for name, alone := range map[string]bool{"its successor stays": false, "it gets all its partitions back": true} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				in := w.twins(numbers(0, 200)...)
				late, stall := w.joiningLate(func() { time.Sleep(70 * time.Second) })
				var seen log
				var o watcher
				first := start(w, late.plain(in).Consume(seen.add).Consume(taking(time.Second)), stream.WithObserver(&o))
				time.Sleep(5 * time.Second)
				stall.Store(true)
				second := start(w, w.plain(in))
				time.Sleep(65 * time.Second)
				if alone {
					require.NoError(w, second.stop())
				}
				before := seen.count()
				for range 150 {
					require.EqualValues(w, 400, w.committed(in, 0)+w.committed(in, 1))
					time.Sleep(200 * time.Millisecond)
				}
				assert.Equal(w, before, seen.count(), "it went on from its old positions")

				require.NoError(w, second.stop())
				w.produce(in, 0, "200")
				w.produce(in, 1, "200")
				w.awaitCommit(in, 0, 201)
				w.awaitCommit(in, 1, 201)
				assert.Equal(w, []string{"200", "200"}, seen.values()[before:])
				assert.Empty(w, o.status().Problems)
				assert.NoError(w, first.stop())
			})
		})
	}
}

// describeGroup returns the state and the members of a classic group.
func (w *world) describeGroup(client *kgo.Client) kmsg.DescribeGroupsResponseGroup {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{w.group}
	response, err := request.RequestWith(w.Context(), client)
	require.NoError(w, err)
	return response.Groups[0]
}

func TestStopWhileTheGroupWaitsForADeadMember(t *testing.T) {
	w := anyBroker(t)
	in, admin := w.twins(numbers(0, 10)...), w.client()
	var seen log
	var b watcher
	first := start(w, w.lastCommitOnly(in).Consume(seen.add))
	w.awaitCount(&seen, 20)
	revive := make(chan struct{})
	defer close(revive)
	dead, stall := w.joiningLate(func() { <-revive })
	start(w, dead.plain(in), stream.WithObserver(&b))
	w.awaitLanes(&b, 1)
	kept := 1 - b.status().Lanes[0].Partition
	w.produce(in, kept, "10") // the commit of the other partition's crash notes may have covered those before
	w.awaitCount(&seen, 21)
	require.Less(t, w.committed(in, kept), int64(11))

	stall.Store(true)
	start(w, w.plain(in))
	w.await("the group waits", func() bool { return !stall.Load() && len(w.describeGroup(admin).Members) == 3 })
	require.NoError(t, first.stop())
	assert.EqualValues(t, 11, w.committed(in, kept))
	group := w.describeGroup(admin)
	assert.Equal(t, "PreparingRebalance", group.State)
	assert.Len(t, group.Members, 2)
}

func TestLastCommitOutlastsARebalance(t *testing.T) {
	t.Parallel()
	for _, refusal := range []*kerr.Error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch} {
		t.Run(refusal.Message, func(t *testing.T) {
			virtual(t, func(w *world) {
				in := w.filled("0")
				var seen log
				run := start(w, w.lastCommitOnly(in).Consume(seen.add))
				w.awaitCount(&seen, 1)
				w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: refusal, Count: 3})
				require.NoError(w, run.stop())
				assert.EqualValues(w, 1, w.committed(in, 0))
			})
		})
	}
}

func TestCommitsOfAStaticMemberAndWithoutTopicIDs(t *testing.T) {
	t.Parallel()
	withoutIDs := kversion.Stable()
	withoutIDs.SetMaxKeyVersion(kmsg.Metadata.Int16(), 9)
	withoutIDs.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	for name, option := range map[string]kgo.Opt{"static": kgo.InstanceID("one"), "no IDs": kgo.MaxVersions(withoutIDs)} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			in := w.filled("0", "1")
			assert.Equal(t, []string{"0", "1"}, w.with(option).rest(in))
			assert.EqualValues(t, 2, w.committed(in, 0))
		})
	}
}

func TestCleanStopsOnATransactionalTopicRepeatNothing(t *testing.T) {
	virtual(t, func(w *world) {
		in := w.topic(1)
		producer := w.client(kgo.TransactionalID(w.group))
		for _, key := range numbers(0, 400) {
			require.NoError(w, producer.BeginTransaction())
			require.NoError(w, producer.ProduceSync(w.Context(), &kafka.Record{Topic: in, Key: []byte(key), Value: noise(200)}).FirstErr())
			require.NoError(w, producer.EndTransaction(w.Context(), kgo.TryCommit))
		}
		var seen log
		for _, n := range []int{60, 40, 40, 40} {
			n += seen.count()
			run := start(w, w.plain(in).Consume(seen.add).Consume(taking(500*time.Millisecond)))
			w.awaitCount(&seen, n)
			require.NoError(w, run.stop())
			assert.EqualValues(w, 2*seen.count(), w.committed(in, 0))
			assert.Len(w, w.commit(in, 0).Metadata, metadataWithoutRanges)
		}
		for i, r := range seen.records() {
			require.EqualValues(w, 2*i, r.Offset)
		}
	})
}

func TestStopDuringAReplayRepeatsNothing(t *testing.T) {
	virtual(t, func(w *world) {
		const n = 2000
		in := w.filled(numbers(0, n)...)
		w.leaveEven(in)
		var seen log
		run := start(w, w.plain(in).Consume(seen.add).Consume(taking(time.Second)))
		w.awaitCount(&seen, 10)
		require.NoError(w, run.stop())
		assert.EqualValues(w, 2*seen.count(), w.committed(in, 0))
		assert.Len(w, w.rest(in), n/2-seen.count())
	})
}
