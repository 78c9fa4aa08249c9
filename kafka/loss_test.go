package kafka_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func TestFailureWithoutAPolicyStopsAtItsRecord(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("0", "1", "2")
	panicking := func(context.Context, *kafka.Record) error { panic(errBad) }
	for _, step := range []func(context.Context, *kafka.Record) error{failing("1"), panicking} {
		err := finish(w, w.receive(topic).Consume(step))
		assert.ErrorIs(t, err, errBad)
		assert.ErrorContains(t, err, strconv.Quote(topic)+" partition 0 offset 1")
		assert.EqualValues(t, 1, w.committed(topic, 0))
	}
	assert.Equal(t, []string{"1", "2"}, w.rest(topic))
}

func TestKilledMemberRepeatsOnlyItsStuckRecord(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled(numbers(0, 100)...)
		doomed, link := w.linked()
		var seen log
		first := start(w, doomed.receive(topic).Concurrent(8).Consume(hanging("3")).Consume(seen.add))
		w.awaitCount(&seen, 99)
		time.Sleep(time.Second)
		link.cut()
		_ = first.stop() // the broker hears nothing of it
		assert.EqualValues(w, 3, w.committed(topic, 0))

		time.Sleep(time.Minute)
		assert.Equal(w, []string{"3"}, w.rest(topic))
		assert.EqualValues(w, 100, w.committed(topic, 0))
		assert.Len(w, w.commit(topic, 0).Metadata, metadataWithoutRanges)
	})
}

func TestRestartEndsEachKeyOnItsNewestRecord(t *testing.T) {
	w := anyBroker(t)
	topic := w.keyed("a1", "b1", "a2", "c1", "a3")
	var seen log
	first := start(w, w.receive(topic).Concurrent(4).Consume(hanging("a1")).Consume(seen.add), stream.WithGrace(500*time.Millisecond))
	w.awaitCount(&seen, 4)
	assert.ErrorIs(t, first.stop(), stream.ErrGraceExpired)

	assert.Equal(t, []string{"a1", "a2", "a3"}, w.rest(topic))
}

func TestStopDuringABackoff(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("good", "bad", "later")
	var seen log
	run := start(w, w.receive(topic).Consume(seen.add).Consume(failing("bad")).OnError(delegate.RetryForever().WithInterval(time.Hour)))
	w.awaitCount(&seen, 2)
	require.NoError(t, run.stop())

	assert.Equal(t, []string{"bad", "later"}, w.rest(topic))
}

func TestFirstSettlementWins(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("a", "b")
	var a alo.Alo[*kafka.Record]
	err := w.receive(topic).Subscribe(t.Context(), func(b alo.Alo[*kafka.Record]) {
		if b.Value().Offset == 0 {
			a = b
			return
		}
		b.Nack(errBad)
		b.Ack()
		a.Ack()
	}, quiet)
	assert.ErrorIs(t, err, errBad)
	assert.Equal(t, []string{"b"}, w.rest(topic))
}

func TestLatestStartSurvivesAResubscription(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled("old")
	subscription := w.subscription(topic)
	subscription.Start, subscription.CommitInterval = kafka.Latest(), time.Hour
	var (
		seen   log
		failed atomic.Bool
	)
	start(w, kafka.Receive(w.config, subscription).Consume(func(context.Context, *kafka.Record) error {
		if !failed.Swap(true) {
			return errBad
		}
		return nil
	}).Consume(seen.add).ResubscribeOnError("test", stream.Backoff(time.Millisecond, time.Second)))
	w.awaitCommit(topic, 0, 1) // the start is committed without waiting for the interval
	w.produce(topic, 0, numbers(0, 5)...)
	w.awaitCount(&seen, 5)
	assert.Equal(t, numbers(0, 5), seen.values())
}

func TestNoCommitUntilTheDeadLetterIsConfirmed(t *testing.T) {
	virtual(t, func(w *world) {
		topic, dlq := w.filled("bad"), w.topic(1)
		fault := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: dlq, Err: kerr.NotEnoughReplicas, Count: -1})
		var o watcher
		run := start(w, w.receive(topic).Consume(failing("bad")).OnError(delegate.MoveTo(w.sender().Endpoint(dlq))), stream.WithObserver(&o))
		time.Sleep(30 * time.Second)
		assert.Zero(w, w.committed(topic, 0))
		assert.Greater(w, o.status().Lanes[0].Age, 25*time.Second)

		fault.Remove()
		w.awaitCommit(topic, 0, 1)
		assert.Equal(w, []string{"bad"}, w.values(dlq))
		assert.NoError(w, run.stop())
	})
}

func TestFailedBatchComesBackWhole(t *testing.T) {
	w := anyBroker(t)
	topic := w.filled(numbers(0, 10)...)
	err := finish(w, stream.Batch(w.receive(topic), 10, time.Hour).Consume(func(context.Context, []*kafka.Record) error { return errDown }))
	assert.ErrorIs(t, err, errDown)
	assert.Equal(t, numbers(0, 10), w.rest(topic))
}

func TestFailedLastCommitIsAnError(t *testing.T) {
	virtual(t, func(w *world) {
		topic := w.filled("0")
		w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.InvalidCommitOffsetSize, Count: -1})
		var o watcher
		run := start(w, w.receive(topic), stream.WithObserver(&o))
		time.Sleep(time.Second)
		assert.ErrorIs(w, errors.Join(o.status().Problems...), kerr.InvalidCommitOffsetSize)
		assert.ErrorIs(w, run.stop(), kerr.InvalidCommitOffsetSize)
	})
}

func TestNacknowledger(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(1)
	require.NoError(t, w.cluster.Produce(
		&kafka.Record{Topic: topic, Value: []byte("good")},
		&kafka.Record{Topic: topic, Value: []byte("bad"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("v")}}},
		&kafka.Record{Topic: topic, Value: []byte("later")},
	))
	run := func(nacknowledge func(context.Context, *kafka.Record, error) error) error {
		subscription := w.subscription(topic)
		subscription.Bounded, subscription.Nacknowledger = true, nacknowledge
		return finish(w, kafka.Receive(w.config, subscription).Consume(func(_ context.Context, r *kafka.Record) error {
			if string(r.Value) != "bad" {
				return nil
			}
			r.Value, r.Headers[0].Value = nil, nil
			return errBad
		}).OnErrorDelegate())
	}

	var nacked log
	require.NoError(t, run(func(ctx context.Context, r *kafka.Record, err error) error {
		assert.ErrorIs(t, err, errBad)
		return nacked.add(ctx, r)
	}))
	require.Equal(t, []string{"bad"}, nacked.values())
	assert.Equal(t, "v", header(nacked.records()[0], "h"))
	assert.EqualValues(t, 1, w.committed(topic, 0))

	err := run(func(context.Context, *kafka.Record, error) error { return errDown })
	assert.ErrorIs(t, err, errDown)
	assert.ErrorIs(t, err, errBad)
	assert.ErrorContains(t, run(func(context.Context, *kafka.Record, error) error { panic("oops") }), "oops")
	assert.ErrorIs(t, run(nil), errBad)
	assert.Equal(t, []string{"bad"}, w.rest(topic))
}
