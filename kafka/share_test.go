package kafka_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// deliveryLimit is Kafka's default, and the only limit of the embedded cluster.
const deliveryLimit = 5

// withoutSpareDeliveries is anyBroker for a group whose limit Aloe does not raise.
func withoutSpareDeliveries(t *testing.T) *world {
	w := anyBroker(t)
	w.configureShareGroup("share.delivery.count.limit", fmt.Sprint(deliveryLimit))
	return w
}

func (w *world) shared(topic string, changes ...func(*kafka.ShareSubscription)) stream.Stream[*kafka.Record] {
	subscription := kafka.ShareSubscription{Group: w.group, Topics: []string{topic}}
	for _, change := range changes {
		change(&subscription)
	}
	return kafka.ReceiveShared(w.config, subscription)
}

func (w *world) configureShareGroup(key, value string) {
	w.Helper()
	require.NoError(w, cluster.SetConfig(w.Context(), w.client(), kmsg.ConfigResourceTypeGroupConfig, w.group, key, value))
}

// requireShareLeft checks what the share group has yet to finish in a topic of one partition.
func (w *world) requireShareLeft(topic string, want ...string) {
	w.Helper()
	want = append(want, "the end")
	w.produce(topic, 0, "the end")
	var seen log
	run := start(w, w.shared(topic).Consume(seen.add))
	w.await(fmt.Sprintf("%q are seen", want), func() bool { return seen.count() >= len(want) && slices.Contains(seen.values(), "the end") })
	require.NoError(w, run.stop())
	require.ElementsMatch(w, want, seen.values())
}

// deliveries records each value with the number of its delivery, as in "a#1".
type deliveries struct{ log }

func (d *deliveries) note(ctx context.Context, r *kafka.Record) error {
	m, _ := alo.SourceOf(ctx)
	return d.add(ctx, &kafka.Record{Value: fmt.Appendf(nil, "%s#%d", r.Value, m.Redeliveries+1)})
}

// franz-go's own share consumer fails this: its second poll accepts the stuck record.
func TestShareAcceptsNoUnsettledRecordAtALaterFetch(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("stuck")
	var finished log
	run := start(w, w.shared(topic).Concurrent(2).Consume(hanging("stuck")).Consume(finished.add), stream.WithGrace(10*time.Millisecond))
	for i, value := range numbers(0, 5) { // each takes a fetch of its own
		w.produce(topic, 0, value)
		w.awaitCount(&finished, i+1)
	}
	require.ErrorIs(t, run.stop(), stream.ErrGraceExpired)
	w.requireShareLeft(topic, "stuck")
}

func TestShareStopsDoNotUseUpTheDeliveryLimit(t *testing.T) {
	for _, elsewhere := range []bool{false, true} {
		t.Run(fmt.Sprint("ResendTopic=", elsewhere), func(t *testing.T) {
			w := withoutSpareDeliveries(t)
			topic := w.topic(1)
			require.NoError(t, w.cluster.Produce(&kafka.Record{Topic: topic, Key: []byte("k"), Value: []byte("good"), Headers: []kafka.Header{{Key: "h", Value: []byte("v")}}}))
			copies, resending := topic, func(*kafka.ShareSubscription) {}
			if elsewhere {
				copies = w.topic(1)
				resending = func(s *kafka.ShareSubscription) { s.ResendTopic = copies }
			}
			var held deliveries
			for stops := range deliveryLimit + 1 {
				run := start(w, w.shared(topic, resending).Consume(held.note).
					Consume(func(context.Context, *kafka.Record) error { return delegate.Unavailable(errDown) }).OnError(delegate.Skip()))
				w.awaitCount(&held.log, stops+1)
				require.NoError(t, run.stop())
			}
			assert.Equal(t, []string{"good#1", "good#2", "good#3", "good#4", "good#1", "good#2"}, held.values())

			var seen log
			start(w, w.shared(topic, resending).Consume(seen.add))
			w.awaitCount(&seen, 1)
			r := seen.records()[0]
			assert.Equal(t, []string{copies, "k", "good", "v"}, []string{r.Topic, string(r.Key), string(r.Value), header(r, "h")})
			assert.Len(t, w.records(topic), map[bool]int{false: 2, true: 1}[elsewhere])
		})
	}
}

func TestShareRequeuesUpToTheLimitAndThenMoves(t *testing.T) {
	w := withoutSpareDeliveries(t)
	topic, dead := w.filled("bad", "good"), w.topic(1)
	var seen deliveries
	run := start(w, w.shared(topic).Consume(seen.note).Consume(failing("bad")).
		OnError(delegate.Requeue().WithMaxRetries(100).WithInterval(time.Millisecond), delegate.MoveTo(w.sender().Endpoint(dead))))
	w.await("the letter arrives", func() bool { return len(w.records(dead)) > 0 })
	w.awaitCount(&seen.log, deliveryLimit+1)
	require.NoError(t, run.stop())
	assert.ElementsMatch(t, []string{"good#1", "bad#1", "bad#2", "bad#3", "bad#4", "bad#5"}, seen.values())
	assert.Equal(t, "5", header(w.records(dead)[0], delegate.HeaderFailedAttempts))
	assert.Equal(t, []string{"bad", "good"}, w.values(topic), "nothing was resent")
	w.requireShareLeft(topic)
}

func TestShareNackRequeuesBeyondTheLimit(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("bad")
	var seen deliveries
	run := start(w, w.shared(topic, func(s *kafka.ShareSubscription) { s.OnNack = broker.NackRequeue }).
		Consume(seen.note).Consume(failing("bad")).OnErrorDelegate())
	w.awaitCount(&seen.log, 2*deliveryLimit)
	require.NoError(t, run.stop())
	assert.Equal(t, "bad#10", seen.values()[9])
	assert.Equal(t, []string{"bad"}, w.values(topic), "nothing was resent")
	var later log
	start(w, w.shared(topic).Consume(later.add))
	w.awaitCount(&later, 1)
}

func TestShareNackRejects(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("bad", "good")
	var seen log
	var logged strings.Builder
	run := start(w, w.shared(topic, func(s *kafka.ShareSubscription) { s.OnNack = broker.NackReject }).
		Consume(seen.add).Consume(failing("bad")).OnErrorDelegate(), stream.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))))
	w.awaitCount(&seen, 2)
	require.NoError(t, run.stop())
	assert.Regexp(t, `level=WARN msg="rejected a failed element".*offset 0`, logged.String())
	w.requireShareLeft(topic)
}

func TestShareNackEndsTheSubscriptionByDefault(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("good", "bad")
	require.ErrorIs(t, finish(w, w.shared(topic).Consume(failing("bad")).OnErrorDelegate()), errBad)
	w.requireShareLeft(topic, "bad")
}

func TestShareReadsOnlyCommittedTransactions(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	producer := w.client(kgo.TransactionalID(w.group), kgo.DefaultProduceTopic(topic))
	for _, value := range []string{"first", "aborted", "second"} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), value != "aborted"))
	}
	w.requireShareLeft(topic, "first", "second")
	w.requireShareLeft(topic)
}

func TestShareMembersDivideTheRecordsOfSeveralTopics(t *testing.T) {
	w := anyBroker(t)
	narrow, wide := w.topic(1), w.topic(3)
	var seen log
	var runs []*running
	for range 2 {
		runs = append(runs, start(w, w.shared(narrow+", "+wide).Consume(seen.add)))
	}
	w.produce(narrow, 0, numbers(0, 3000)...)
	for p := range 3 {
		w.produce(wide, int32(p), numbers(3000+1000*p, 4000+1000*p)...)
	}
	w.awaitCount(&seen, 6000)
	for _, run := range runs {
		require.NoError(t, run.stop())
	}
	assert.Equal(t, slices.Sorted(slices.Values(numbers(0, 6000))), slices.Sorted(slices.Values(seen.values())))
}

func TestShareStatusHasTheFirstUnfinishedOffsetAndTheLag(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1", "stuck", "3", "4", "stuck")
	var o watcher
	start(w, w.shared(topic).Concurrent(3).Consume(hanging("stuck")), stream.WithObserver(&o), stream.WithGrace(10*time.Millisecond))
	w.await("the status shows the stuck records", func() bool {
		lanes := o.status().Lanes
		return len(lanes) == 1 && lanes[0].Head == 2 && lanes[0].Lag >= 2 && lanes[0].Lag <= 4
	})
}

func TestShareKeepsTheSettingsThatAGroupHas(t *testing.T) {
	for name, prepare := range map[string]func(*world, *kafka.ShareSubscription){
		"its own":         func(w *world, _ *kafka.ShareSubscription) { w.configureShareGroup("share.auto.offset.reset", "latest") },
		"KeepGroupConfig": func(_ *world, s *kafka.ShareSubscription) { s.KeepGroupConfig = true },
	} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic := w.filled("old")
			var seen log
			start(w, w.shared(topic, func(s *kafka.ShareSubscription) { prepare(w, s) }).Consume(seen.add))
			w.await("a record is seen", func() bool { w.produce(topic, 0, "new"); return seen.count() > 0 })
			assert.Equal(t, "new", seen.values()[0])
		})
	}
}

func TestShareHoldsARecordForAnHourOnItsFirstDelivery(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled(numbers(0, 100)...)
		var seen deliveries
		back := time.Now().Add(time.Hour)
		start(w, w.shared(topic).Consume(func(context.Context, *kafka.Record) error {
			if time.Now().Before(back) {
				return delegate.Unavailable(errDown)
			}
			return nil
		}).Consume(seen.note).OnError(delegate.Hold()))
		time.Sleep(time.Hour + time.Minute)
		assert.Equal(w, strings.Fields(strings.Join(numbers(0, 100), "#1 ")+"#1"), seen.values())
	})
}

func TestShareRequeueWaitsLongerThanALockWithoutBlocking(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("bad", "good")
		var seen deliveries
		start(w, w.shared(topic, func(s *kafka.ShareSubscription) { s.Prefetch = 1 }).Consume(seen.note).Consume(failing("bad")).
			OnError(delegate.Requeue().WithInterval(2*time.Minute)))
		time.Sleep(2 * time.Minute)
		assert.Equal(w, []string{"bad#1", "good#1"}, seen.values())
		time.Sleep(time.Minute)
		assert.Equal(w, []string{"bad#1", "good#1", "bad#2"}, seen.values())
	})
}

func TestShareLeavesTheBacklogOfASlowMemberToOthers(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled(numbers(0, 100)...)
		var slow, fast log
		start(w, w.shared(topic).Consume(slow.add).Consume(hanging("0")), stream.WithGrace(time.Second))
		w.awaitCount(&slow, 1)
		time.Sleep(time.Second)
		start(w, w.shared(topic).Consume(fast.add))
		time.Sleep(time.Minute)
		assert.Equal(w, numbers(2, 100), fast.values(), "the slow member has one record at work, and one waiting")
	})
}

func TestShareBoundsWhatIsUnfinished(t *testing.T) {
	for name, tc := range map[string]struct {
		limit       func(*kafka.ShareSubscription)
		least, most int
	}{
		"by count": {func(s *kafka.ShareSubscription) { s.Prefetch = 7 }, 7, 7},
		"by bytes": {func(s *kafka.ShareSubscription) { s.MaxBufferedBytes = 200 << 10 }, 10, 20},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic := w.filled(slices.Repeat([]string{strings.Repeat("x", 10<<10)}, 90)...)
				var (
					mu    sync.Mutex
					sizes []int
				)
				start(w, stream.ConsumeBatches(w.shared(topic, tc.limit), 1000, time.Hour, func(_ context.Context, batch []*kafka.Record) error {
					mu.Lock()
					defer mu.Unlock()
					sizes = append(sizes, len(batch))
					return nil
				}))
				time.Sleep(time.Minute)
				mu.Lock()
				defer mu.Unlock()
				require.NotEmpty(w, sizes, "a batch that cannot fill is flushed")
				assert.GreaterOrEqual(w, sizes[0], tc.least)
				assert.LessOrEqual(w, sizes[0], tc.most)
			})
		})
	}
}

func TestShareFollowsALeaderAndSparesTheOtherPartitions(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, kafkatest.New(t, kafkatest.WithVirtualNetwork(), kafkatest.WithFakeOptions(kfake.NumBrokers(2))))
		topic, fake := w.topic(2), w.cluster.Fake()
		for p := range int32(2) {
			require.NoError(t, fake.MoveTopicPartition(topic, p, 0))
			w.produce(topic, p, fmt.Sprint(p))
		}
		var seen deliveries
		var cancelled atomic.Int32
		start(w, w.shared(topic).Consume(seen.note).Consume(func(ctx context.Context, _ *kafka.Record) error {
			<-ctx.Done()
			cancelled.Add(1)
			return ctx.Err()
		}), stream.WithGrace(time.Second))
		w.awaitCount(&seen.log, 2)
		require.NoError(t, fake.MoveTopicPartition(topic, 1, 1))
		time.Sleep(2 * time.Minute)
		assert.ElementsMatch(t, []string{"0#1", "1#1", "1#2"}, seen.values())
		assert.EqualValues(t, 1, cancelled.Load())
	})
}

func TestShareRefusesMistakesBeforeItConsumes(t *testing.T) {
	virtual(t, func(w *world) {
		topic, compacted := w.filled("a"), w.topic(1, "cleanup.policy", "compact")
		for want, change := range map[string]func(*kafka.ShareSubscription){
			"Group is empty":         func(s *kafka.ShareSubscription) { s.Group = " " },
			"has no Topics":          func(s *kafka.ShareSubscription) { s.Topics = []string{" , "} },
			"is not a topic name":    func(s *kafka.ShareSubscription) { s.Topics = []string{"a/b"} },
			`"absent" does not`:      func(s *kafka.ShareSubscription) { s.ResendTopic = "absent" },
			"is not a NackMode":      func(s *kafka.ShareSubscription) { s.OnNack = 9 },
			"Prefetch -1":            func(s *kafka.ShareSubscription) { s.Prefetch = -1 },
			"MaxBufferedBytes 5":     func(s *kafka.ShareSubscription) { s.MaxBufferedBytes = 5 },
			"DeliveryLimit 1":        func(s *kafka.ShareSubscription) { s.DeliveryLimit = 1 },
			"ResendTopic says where": func(s *kafka.ShareSubscription) { s.Topics = []string{compacted} },
			"group of another kind":  func(s *kafka.ShareSubscription) { other := *w; other.group, s.Group = "log", "log"; other.rest(topic) },
		} {
			err := finish(w, w.shared(topic, change))
			assert.ErrorIs(w, err, stream.ErrConfig, want)
			assert.ErrorContains(w, err, want)
		}
		var seen deliveries
		start(w, w.shared(topic).Consume(seen.note))
		w.awaitCount(&seen.log, 1)
		assert.Equal(w, []string{"a#1"}, seen.values())
	})
}

func TestShareRefusesToJoinChunks(t *testing.T) {
	virtual(t, func(w *world) {
		err := finish(w, kafka.JoinChunks(w.shared(w.filled("a")), kafka.ChunkLimits{}))
		assert.ErrorIs(w, err, stream.ErrConfig)
		assert.ErrorContains(w, err, "JoinChunks cannot follow ReceiveShared")
	})
}

func TestShareSubscriptionFromTheEnvironment(t *testing.T) {
	got, err := env.ParseAsWithOptions[kafka.ShareSubscription](env.Options{Environment: map[string]string{
		"GROUP": "g", "TOPICS": "a,b", "ON_NACK": "Reject", "PREFETCH": "8", "RESEND_TOPIC": "c", "DELIVERY_LIMIT": "10", "KEEP_GROUP_CONFIG": "true",
	}})
	require.NoError(t, err)
	assert.Equal(t, kafka.ShareSubscription{
		Group: "g", Topics: []string{"a", "b"}, OnNack: broker.NackReject, Prefetch: 8, ResendTopic: "c", DeliveryLimit: 10, KeepGroupConfig: true,
	}, got)
}
