package kafka_test

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

func (w *world) byPattern(topics ...string) kafka.Subscription {
	subscription := w.subscription()
	for _, topic := range topics {
		subscription.Patterns = append(subscription.Patterns, regexp.QuoteMeta(topic))
	}
	return subscription
}

// forgetTopics has the broker answer for a while as one does that has yet to load its topics.
func (w *world) forgetTopics(d time.Duration, refused kmsg.Key) {
	w.playStartingBroker(true, d)
	time.AfterFunc(d, w.refuse(refused, kerr.UnknownTopicOrPartition).Remove)
}

func TestABrokerThatListsNoTopicsHasNotDeletedOne(t *testing.T) {
	t.Parallel()
	t.Run("a pattern keeps the topic", func(t *testing.T) {
		virtual(t, func(w *world) {
			topic := w.filled("0")
			var logs lockedBuffer
			start(w, kafka.Receive(w.config, w.byPattern(topic)), logs.option())
			w.awaitCommit(topic, 0, 1)
			w.forgetTopics(2500*time.Millisecond, kmsg.ListOffsets)
			time.Sleep(10 * time.Second)
			assert.NotContains(w, logs.String(), "has been deleted")
		})
	})
	t.Run("the last commit is made", func(t *testing.T) {
		virtual(t, func(w *world) {
			topic := w.filled("0")
			require.NoError(w, finish(w, w.bounded(topic).Consume(func(context.Context, *kafka.Record) error {
				w.forgetTopics(2*time.Second, kmsg.OffsetCommit)
				return nil
			})))
			time.Sleep(2 * time.Second)
			assert.EqualValues(w, 1, w.committed(topic, 0))
		})
	})
}

func TestATopicThatReturnsBeforeItsRevocationIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kafkatest.New(t)) // in real time, since a fetch of the deleted topic is refused and repeated at once
	kept, doomed, fake := w.filled("kept"), w.filled("old 0", "old 1"), w.cluster.Fake()
	var seen log
	var logs lockedBuffer
	start(w, kafka.Receive(w.with(kgo.MetadataMinAge(50*time.Millisecond), kgo.MetadataMaxAge(100*time.Millisecond)).config, w.byPattern(kept, doomed, kept+".new")).Consume(seen.add), logs.option())
	w.awaitCommit(doomed, 0, 2)

	// A member revokes nothing while it joins, and a new topic makes it join.
	stalled := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
	require.NoError(w, w.cluster.CreateTopic(kept+".new", 1, nil))
	w.await("the member is joining", func() bool { return stalled.Hits() > 0 })
	require.NoError(w, fake.DeleteTopic(doomed))
	w.await("the topic is dropped", func() bool { return strings.Contains(logs.String(), "has been deleted") })
	require.NoError(w, w.cluster.CreateTopic(doomed, 1, nil))
	w.produce(doomed, 0, "new 0", "new 1", "new 2")
	refreshes := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Observe: true, Count: -1})
	w.await("the member has seen the new topic", func() bool { return refreshes.Hits() >= 5 })
	stalled.Remove()

	w.awaitCommit(doomed, 0, 3)
	assert.ElementsMatch(w, []string{"kept", "old 0", "old 1", "new 0", "new 1", "new 2"}, seen.values())
	assert.Contains(w, logs.String(), "a deleted topic has come back")
}

func TestABoundedReadDoesNotUseTheEndsOfADeletedTopic(t *testing.T) {
	t.Parallel()
	for name, reset := range map[string]bool{"by default": false, "with ResetOutOfRange": true} {
		t.Run(name, func(t *testing.T) {
			w := anyBroker(t)
			topic := w.filled(numbers(0, 100)...)
			subscription := w.subscription(topic)
			subscription.Bounded, subscription.ResetOutOfRange = true, reset
			replace := sync.OnceFunc(func() { w.replace(topic, "new") })
			var logs lockedBuffer
			run := start(w, kafka.Receive(w.config, subscription).Consume(func(_ context.Context, r *kafka.Record) error {
				if string(r.Value) == "new" {
					return nil
				}
				replace()
				return errDown
			}).ResubscribeOnError("test", stream.Backoff(time.Millisecond, 100*time.Millisecond)), logs.option())
			if reset {
				w.await("the read ends, short of the old end of 100", run.hasEnded)
				require.NoError(t, run.err)
			} else {
				w.await("the read fails", func() bool { return strings.Contains(logs.String(), "made again during a bounded read") })
				require.Error(t, run.stop())
			}
			assert.Equal(t, []string{"new"}, w.rest(topic))
		})
	}
}
