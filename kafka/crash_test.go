package kafka_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/stream/broker"
)

// The tests with processes that really die are in internal/crash.

func (w *world) crashNotes(topic string, partition int32) broker.CrashNotes {
	c := w.commit(topic, partition)
	return progress.Commit{Offset: c.Offset, Metadata: c.Metadata}.CrashNotes()
}

func TestOwnershipIsNotedBeforeTheFirstRecordAndWithdrawnAtAStop(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.topic(2)
		w.produce(topic, 0, "old")
		subscription := w.subscription(topic)
		subscription.Start, subscription.CommitInterval = kafka.Latest(), time.Hour
		var seen log
		run := start(w, kafka.Receive(w.config, subscription).Consume(func(ctx context.Context, r *kafka.Record) error {
			assert.NotZero(w, w.crashNotes(topic, 0).Owner)
			assert.EqualValues(w, 1, w.committed(topic, 0))
			return seen.add(ctx, r)
		}))
		time.Sleep(time.Minute)
		w.produce(topic, 0, "new")
		w.awaitCount(&seen, 1)
		assert.Zero(w, w.crashNotes(topic, 1), "it has had no record")
		require.NoError(w, run.stop())
		assert.Zero(w, w.crashNotes(topic, 0))
		assert.Equal(w, []string{"new"}, seen.values())
	})
}

func TestOnlyADeathWithRecordsInHandCounts(t *testing.T) {
	for value, deaths := range map[string]int{"finished": 0, "hangs": 1} {
		t.Run(value, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic := w.filled(value)
				doomed, link := w.linked()
				ctx, kill := context.WithCancel(crash.Apart(w.Context()))
				time.AfterFunc(10*time.Second, func() { link.cut(); kill() })
				_ = doomed.receive(topic).Consume(hanging("hangs")).Run(ctx, quiet)
				require.NotZero(w, w.crashNotes(topic, 0).Owner)

				var seen log
				start(w, w.receive(topic).Consume(func(ctx context.Context, r *kafka.Record) error {
					if seen.count() == 0 {
						assert.Equal(w, deaths, w.crashNotes(topic, 0).Deaths)
					}
					return seen.add(ctx, r)
				}))
				time.Sleep(2 * time.Minute)
				w.produce(topic, 0, "next")
				w.awaitCommit(topic, 0, 2)
				assert.Zero(w, w.crashNotes(topic, 0).Deaths)
			})
		})
	}
}
