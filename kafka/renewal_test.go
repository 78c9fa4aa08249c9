package kafka_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
		require.NoError(w, sender.SendRecord(w.Context(), recordsFor(topic, "in the old topic")[0]))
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
