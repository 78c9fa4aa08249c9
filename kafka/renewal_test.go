package kafka_test

import (
	"bytes"
	"context"
	"sync"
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
	"github.com/aloestream/aloe/stream/observe"
)

// lateNews is an observer that calls a function once, when a sender has learnt of a failure and
// its stream has yet to.
type lateNews struct {
	watcher
	once      sync.Once
	meanwhile func()
}

func (o *lateNews) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, func(_ alo.Outcome, err error) {
		if err != nil {
			o.once.Do(o.meanwhile)
		}
	}
}

func TestARecordThatWaitsForANewClientDoesNotOvertake(t *testing.T) {
	virtual(t, func(w *world) {
		topic, sender := w.topic(1), w.sender()
		require.NoError(w, finish(w, sendAll(sender, recordsFor(topic, "in the old topic")...)))
		w.recreate(topic, 1)

		records := make(chan *kafka.Record, 2)
		records <- recordsFor(topic, "first")[0]
		observer := &lateNews{meanwhile: func() {
			records <- recordsFor(topic, "second")[0]
			close(records)
			time.Sleep(time.Second)
		}}
		sent := kafka.Send(stream.FromChannel(records), sender, forwardTo(topic)).OnError(delegate.Skip())
		require.NoError(w, finish(w, sent, stream.WithObserver(observer)))
		assert.Equal(w, []string{"first", "second"}, w.values(topic))
	})
}

func TestAnAwaitedRecordCutsNoBatchShortAndOvertakesNone(t *testing.T) {
	virtual(t, func(w *world) {
		out, letters, sender := w.topic(1), w.topic(1), w.with(kgo.ProducerLinger(10*time.Second)).sender()
		require.NoError(w, finish(w, sendAll(sender, recordsFor(out, "connect")...)))
		require.NoError(w, sender.SendRecord(w.Context(), recordsFor(letters, "connect")[0]))
		writes := w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: out, Observe: true, Count: -1})
		records := stream.FromSeq(func(yield func(*kafka.Record) bool) {
			yield(recordsFor(out, "first")[0])
			time.Sleep(time.Second)
			assert.NoError(w, sender.SendRecord(w.Context(), recordsFor(letters, "letter")[0]))
			assert.Zero(w, writes.Hits(), "the stream's record still lingers")
			assert.NoError(w, sender.SendRecord(w.Context(), recordsFor(out, "second")[0]))
		})
		require.NoError(w, finish(w, kafka.Send(records, sender, forwardTo(out))))
		assert.Equal(w, []string{"connect", "first", "second"}, w.values(out))
	})
}

func TestAnAwaitedRecordOutlastsTheFailureOfAStreamThatBeganAfterIt(t *testing.T) {
	virtual(t, func(w *world) {
		topic, sender := w.topic(1), w.with(kgo.ProducerBatchCompression(kgo.NoCompression())).sender()
		var mended atomic.Bool
		for value, refusal := range map[string]*kerr.Error{"awaited": kerr.NotEnoughReplicas, "streamed": kerr.InvalidRecord} {
			w.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: refusal, Count: -1, When: func(r kmsg.Request) bool {
				return !mended.Load() && bytes.Contains(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records, []byte(value))
			}})
		}
		answer := make(chan error, 1)
		go func() { answer <- sender.SendRecord(w.Context(), recordsFor(topic, "awaited")[0]) }()
		time.Sleep(time.Second)
		require.ErrorIs(w, finish(w, sendAll(sender, recordsFor(topic, "streamed", "streamed", "streamed")...)), kerr.InvalidRecord)
		mended.Store(true)
		require.NoError(w, <-answer)
		assert.Equal(w, []string{"awaited"}, w.values(topic))
	})
}
