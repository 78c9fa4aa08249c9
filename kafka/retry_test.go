package kafka_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// clock notes when a step sees each value, in whole seconds from its creation.
type clock struct {
	began time.Time
	mu    sync.Mutex
	times map[string][]int
}

func newClock() *clock { return &clock{began: time.Now(), times: map[string][]int{}} }

func (c *clock) note(_ context.Context, r *kafka.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.times[string(r.Value)] = append(c.times[string(r.Value)], int(time.Since(c.began).Seconds()))
	return nil
}

func TestRetryTiersAcrossARestart(t *testing.T) {
	virtual(t, func(w *world) {
		topic, dlq, sender := w.filled("bad", "good"), w.topic(1), w.sender()
		subscription := kafka.Subscription{Group: w.group, Topics: []string{topic}, RetryTopics: map[string]time.Duration{
			w.topic(1): 10 * time.Second, w.topic(1): time.Minute, w.topic(1): 10 * time.Minute,
		}}
		c := newClock()
		policies := slices.Concat([]delegate.Policy{delegate.Retry(1)}, sender.RetryTiers(subscription.RetryTopics),
			[]delegate.Policy{delegate.MoveTo(sender.Endpoint(dlq))})
		pipeline := kafka.Receive(w.config, subscription).Consume(c.note).Consume(failing("bad")).OnError(policies...)

		run := start(w, pipeline)
		time.Sleep(30 * time.Second)
		w.produce(topic, 0, "meanwhile")
		time.Sleep(10 * time.Second)
		require.NoError(w, run.stop())
		run = start(w, pipeline)
		time.Sleep(11 * time.Minute)
		require.NoError(w, run.stop())

		assert.Equal(w, map[string][]int{"good": {0}, "meanwhile": {30}, "bad": {0, 10, 70, 670}}, c.times)
		letter := w.records(dlq)[0]
		assert.Equal(w, "5", header(letter, delegate.HeaderFailedAttempts))
		assert.Equal(w, topic, header(letter, delegate.HeaderOriginTopic))
		assert.Empty(w, header(letter, delegate.HeaderDueAt))
	})
}

func TestDueTimesAreNotTrusted(t *testing.T) {
	virtual(t, func(w *world) {
		topic, retry, c := w.topic(1), w.topic(4), newClock()
		nextYear := time.Now().AddDate(1, 0, 0)
		due := func(topic, value, at string, written time.Time) *kafka.Record {
			return &kafka.Record{Topic: topic, Value: []byte(value), Timestamp: written, Headers: []kgo.RecordHeader{{Key: delegate.HeaderDueAt, Value: []byte(at)}}}
		}
		far := nextYear.UTC().Format(delegate.TimeLayout)
		require.NoError(w, w.cluster.Produce(due(topic, "undeclared", far, time.Now())))
		require.NoError(w, w.cluster.ProduceTo(0, due(retry, "junk", "soon", time.Now())))
		require.NoError(w, w.cluster.ProduceTo(1, due(retry, "written earlier", far, time.Now().Add(-40*time.Second))))
		require.NoError(w, w.cluster.ProduceTo(2, due(retry, "from the future", far, nextYear), due(retry, "from the future", far, nextYear)))
		moved := func(value, to string, delay time.Duration) *kafka.Record {
			r := due(retry, value, far, time.Now()) // this x-due-at is the application's
			source := alo.Message{Headers: []alo.Header{alo.Header(r.Headers[0])}}
			for _, h := range delegate.Letter(delegate.Failure{Err: assert.AnError, Source: &source}, to, delay).Headers[1:] {
				r.Headers = append(r.Headers, kgo.RecordHeader(h))
			}
			return r
		}
		require.NoError(w, w.cluster.ProduceTo(3, moved("relayed", "elsewhere", time.Minute), moved("not delayed", retry, 0)))
		run := start(w, kafka.Receive(w.config, kafka.Subscription{
			Group: w.group, Topics: []string{topic}, RetryTopics: map[string]time.Duration{retry: time.Minute},
		}).Consume(c.note))
		time.Sleep(3 * time.Minute)
		require.NoError(w, run.stop())
		assert.Equal(w, map[string][]int{
			"undeclared": {0}, "junk": {0}, "written earlier": {20}, "from the future": {60, 60}, "relayed": {0}, "not delayed": {0},
		}, c.times)
	})
}

func TestRetryTopicWaits(t *testing.T) {
	w := anyBroker(t)
	const delay = 300 * time.Millisecond
	topic, retry := w.filled("once"), w.topic(1)
	subscription := w.subscription(topic)
	subscription.RetryTopics = map[string]time.Duration{retry: delay}
	times := make(chan time.Time, 2)
	start(w, kafka.Receive(w.config, subscription).Consume(func(ctx context.Context, _ *kafka.Record) error {
		if times <- time.Now(); stream.FailedAttempts(ctx) == 0 {
			return errDown
		}
		return nil
	}).OnError(w.sender().RetryTiers(subscription.RetryTopics)...))
	w.awaitCommit(retry, 0, 1)
	first := <-times
	assert.GreaterOrEqual(t, (<-times).Sub(first), delay)
}

func TestRetryingKeyHoldsBackOnlyItself(t *testing.T) {
	virtual(t, func(w *world) {
		topic, c := w.keyed("a1", "b1", "a2", "a3"), newClock()
		require.NoError(w, finish(w, stream.ConcurrentByKey(w.bounded(topic), 4, keyOf).Consume(c.note).Consume(failing("a1")).
			OnError(delegate.Retry(3).WithInterval(time.Second), delegate.Skip())))
		assert.Equal(w, map[string][]int{"a1": {0}, "b1": {0}, "a2": {3}, "a3": {3}}, c.times)
		assert.EqualValues(w, 4, w.committed(topic, 0))
	})
}

func TestSecondAttemptHasAFreshDeadlineAndNothingIsMoved(t *testing.T) {
	w := anyBroker(t)
	topic, dlq := w.filled("0"), w.topic(1)
	require.NoError(t, finish(w, w.bounded(topic).Consume(func(ctx context.Context, _ *kafka.Record) error {
		if stream.FailedAttempts(ctx) == 0 {
			<-ctx.Done()
		}
		return ctx.Err()
	}, stream.Timeout(time.Second)).OnError(delegate.Retry(1), delegate.MoveTo(w.sender().Endpoint(dlq)))))
	assert.Empty(t, w.values(dlq))
	assert.EqualValues(t, 1, w.committed(topic, 0))
}

func TestOnlyTheFailedMembersOfABatchAreMoved(t *testing.T) {
	w := anyBroker(t)
	topic, dlq := w.filled(numbers(0, 10)...), w.topic(1)
	var calls [][]string
	require.NoError(t, finish(w, stream.ConsumeBatches(w.bounded(topic), 10, time.Hour, func(ctx context.Context, batch []*kafka.Record) error {
		calls = append(calls, valuesOf(batch))
		errs := make(stream.MemberErrors, len(batch))
		for i, r := range batch {
			errs[i] = failing("3", "7")(ctx, r)
		}
		return errs
	}).OnError(delegate.Retry(1), delegate.MoveTo(w.sender().Endpoint(dlq)))))
	assert.Equal(t, [][]string{numbers(0, 10), {"3", "7"}}, calls)
	assert.Equal(t, []string{"3", "7"}, w.values(dlq))
	assert.EqualValues(t, 10, w.committed(topic, 0))
}
