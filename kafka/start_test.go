package kafka_test

import (
	"context"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// metadataWithoutRanges is the length of commit metadata that only identifies its topic.
const metadataWithoutRanges = 41

func (w *world) fromLatest(topics ...string) kafka.Subscription {
	subscription := w.subscription(topics...)
	subscription.Start = kafka.Latest()
	return subscription
}

// option has a run write its log to the buffer.
func (b *lockedBuffer) option() stream.RunOption {
	return stream.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

// runOnce makes a bounded read, and returns its values and its log.
func (w *world) runOnce(subscription kafka.Subscription) (values []string, logged string) {
	w.Helper()
	var seen log
	var logs lockedBuffer
	subscription.Bounded = true
	require.NoError(w, finish(w, kafka.Receive(w.config, subscription).Consume(seen.add), logs.option()))
	return seen.values(), logs.String()
}

// replace deletes a topic and creates it again, with these values in its one partition.
func (w *world) replace(topic string, values ...string) {
	w.Helper()
	_, err := kadm.NewClient(w.client()).DeleteTopic(w.Context(), topic)
	require.NoError(w, err)
	w.await("the topic is created again", func() bool { return w.cluster.CreateTopic(topic, 1, nil) == nil })
	w.produce(topic, 0, values...)
}

func TestStartIsOnlyForTheFirstRun(t *testing.T) {
	eachProtocol(t, func(w *world) {
		topic := w.twins("old", "old", "old")
		subscription := w.fromLatest(topic)
		subscription.Patterns = []string{regexp.QuoteMeta(w.group) + `\.later`}
		values, logged := w.runOnce(subscription)
		assert.Empty(w, values)
		assert.Contains(w, logged, "skipped=6 partitions=2")

		_, err := kadm.NewClient(w.client()).CreatePartitions(w.Context(), 1, topic)
		require.NoError(w, err)
		w.await("the partition is there", func() bool {
			return w.cluster.ProduceTo(2, &kafka.Record{Topic: topic, Value: []byte("new partition")}) == nil
		})
		require.NoError(w, w.cluster.CreateTopic(w.group+".later", 1, nil))
		w.produce(w.group+".later", 0, "new topic")
		w.produce(topic, 0, "new record")
		values, logged = w.runOnce(subscription)
		assert.ElementsMatch(w, []string{"new partition", "new topic", "new record"}, values)
		assert.NotContains(w, logged, "skipped=")
	})
}

func TestStartPassesOverNothingOfARecreatedTopic(t *testing.T) {
	t.Run("while the group runs", func(t *testing.T) {
		w := anyBroker(t).with(kgo.MetadataMinAge(100*time.Millisecond), kgo.MetadataMaxAge(time.Second))
		topic := w.filled(numbers(0, 100)...)
		var seen log
		var o watcher
		start(w, kafka.Receive(w.config, w.fromLatest(topic)).Consume(seen.add).
			ResubscribeOnError("test", stream.Backoff(100*time.Millisecond, time.Second)), stream.WithObserver(&o))
		w.awaitLanes(&o, 1)
		w.replace(topic, numbers(0, 150)...)
		w.awaitCommit(topic, 0, 150)
		assert.Subset(t, seen.values(), numbers(0, 150))
	})
	t.Run("while the group is down", func(t *testing.T) {
		eachProtocol(t, func(w *world) {
			topic := w.filled(numbers(0, 100)...)
			w.runOnce(w.fromLatest(topic))
			w.replace(topic, numbers(0, 150)...)
			values, _ := w.runOnce(w.fromLatest(topic))
			assert.Equal(w, numbers(0, 150), values)
		})
	})
}

func TestLatestIsRefusedWhereItCannotBeStored(t *testing.T) {
	w := anyBroker(t)
	subscription := w.fromLatest()
	subscription.Patterns = []string{regexp.QuoteMeta(w.group) + `\.later`}
	err := finish(w, kafka.Receive(w.config, subscription))
	require.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, "leave Start unset")
}

func TestAPatternThatMatchesNothingIsLogged(t *testing.T) {
	w := anyBroker(t)
	subscription := w.subscription()
	subscription.Patterns = []string{regexp.QuoteMeta(w.filled("a"))}
	_, logged := w.runOnce(subscription)
	assert.NotContains(t, logged, "matches no topic")

	subscription.Patterns = append(subscription.Patterns, "glob*")
	_, logged = w.runOnce(subscription)
	assert.Regexp(t, `WARN.*regular expressions for whole names.*patterns=\[glob\*]`, logged)
}

func TestALateCommitDoesNotCountForARecreatedTopic(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled(numbers(0, 100)...)
	w.rest(topic)
	late := w.commit(topic, 0)
	w.replace(topic, numbers(0, 150)...)
	w.setCommit(topic, late.Offset, late.Metadata)
	assert.Equal(t, numbers(0, 150), w.rest(topic))
	assert.Empty(t, w.rest(topic))
}

func TestStartIsStoredForAllPartitionsBeforeTheMemberJoins(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.twins("old")
		refusal := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
		run := start(w, kafka.Receive(w.config, w.fromLatest(topic)))
		time.Sleep(time.Second)
		_ = run.stop() // it never joined
		refusal.Remove()
		w.produce(topic, 1, "new")
		values, _ := w.runOnce(w.fromLatest(topic))
		assert.Equal(w, []string{"new"}, values)
	})
}

func TestNothingIsDeliveredUntilTheStartIsStored(t *testing.T) {
	virtual(t, func(w *world) {
		topic, recreated := w.filled("old"), w.filled("old")
		refusal := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: -1})
		var seen log
		start(w, kafka.Receive(w.config, w.fromLatest(topic, recreated)).Consume(seen.add).ResubscribeOnError("test"))
		time.Sleep(time.Second)
		w.produce(topic, 0, "new")
		w.replace(recreated, "first of the new topic")
		time.Sleep(10 * time.Second)
		assert.Zero(w, seen.count())
		refusal.Remove()
		w.awaitCount(&seen, 2)
		assert.ElementsMatch(w, []string{"new", "first of the new topic"}, seen.values())
	})
}

func TestResetIsLoggedWithItsSize(t *testing.T) {
	for name, deleted := range map[string]int64{"some are left": 4, "none is left": 5} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic := w.filled("0", "1", "2", "3")
			w.produce(topic, 0, "4")
			w.setCommit(topic, 1, "")
			w.deleteBefore(topic, deleted)
			subscription := w.subscription(topic)
			subscription.ResetOutOfRange = true
			_, logged := w.runOnce(subscription)
			assert.Contains(t, logged, "skipped="+strconv.FormatInt(deleted-1, 10)+" partitions=1")
			assert.Equal(t, 1, strings.Count(logged, "skipped="))
		})
	}
}

// The log allows ten lines of a kind at once, and then one a second. Here a commit finds a skip far more often.
func TestFrequentResetsAreAllCountedInTheLog(t *testing.T) {
	virtual(t, func(w *world) {
		const rounds = 40
		topic := w.filled("first")
		subscription := w.subscription(topic)
		subscription.ResetOutOfRange = true
		linked, link := w.with(kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond })).linked()
		var logs lockedBuffer
		run := start(w, kafka.Receive(linked.config, subscription), logs.option())
		w.awaitCommit(topic, 0, 1)
		for round := range int64(rounds) {
			link.cut()
			w.produce(topic, 0, "deleted")
			w.produce(topic, 0, "left")
			w.deleteBefore(topic, 2*round+2)
			link.heal()
			w.awaitCommit(topic, 0, 2*round+3)
		}
		require.NoError(w, run.stop())
		total := 0
		for _, match := range regexp.MustCompile(`skipped=(\d+)`).FindAllStringSubmatch(logs.String(), -1) {
			n, _ := strconv.Atoi(match[1])
			total += n
		}
		assert.Equal(w, rounds, total)
	})
}

func TestReleasedCommitMetadataIsHonoured(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled(numbers(0, 1001)...)
	w.setCommit(topic, 100, "aloe1:DgEEAf4GRNTNlw")
	assert.Equal(t, []string{"100", "105", "1000"}, w.rest(topic))
}

func TestCleanStopWithAStuckKeyRepeatsNothing(t *testing.T) {
	const n, keys = 50_000, 10
	random := noise(2 * n)
	for name, keyAt := range map[string]func(int) int{
		"keys in turn":   func(i int) int { return i % keys },
		"keys at random": func(i int) int { return (int(random[2*i])<<8 | int(random[2*i+1])) % keys },
	} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic, records, stuck := w.topic(1), make([]*kafka.Record, n), 0
			for i := range records {
				if records[i] = (&kafka.Record{Topic: topic, Key: []byte{byte(keyAt(i))}}); keyAt(i) == 0 {
					stuck++
				}
			}
			require.NoError(t, w.cluster.Produce(records...))
			var seen log
			run := start(w, stream.ConcurrentByKey(w.receive(topic), keys, keyOf).Consume(func(ctx context.Context, r *kafka.Record) error {
				if r.Key[0] == 0 {
					return errDown
				}
				return seen.add(ctx, r)
			}).OnError(delegate.RetryForever()))
			w.awaitCount(&seen, n-stuck)
			require.NoError(t, run.stop())
			assert.Len(t, w.rest(topic), stuck)
		})
	}
}
