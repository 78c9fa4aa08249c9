package memqueue_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/examples/memqueue"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/brokertest"
	"github.com/aloestream/aloe/stream/observe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func toMessage(payload []byte) (alo.Message, error) { return alo.Message{Value: payload}, nil }

func TestConformance(t *testing.T) {
	brokertest.Run(t, brokertest.Queue, func(*testing.T) brokertest.Broker {
		var queues []*memqueue.Queue
		setDown := func(down bool) {
			for _, q := range queues {
				q.SetDown(down)
			}
		}
		return brokertest.Broker{
			NewTopic: func() brokertest.Topic {
				q := memqueue.New(fmt.Sprint("queue-", len(queues)))
				queues = append(queues, q)
				return brokertest.NewTopic(memqueue.Receive(q), q.Endpoint(), func(payloads stream.Stream[[]byte]) stream.Stream[string] {
					return memqueue.Send(payloads, q, toMessage)
				})
			},
			SenderOutage: func() (end func()) {
				setDown(true)
				return func() { setDown(false) }
			},
		}
	})
}

func filled(t *testing.T, payloads ...[]byte) *memqueue.Queue {
	q := memqueue.New("in")
	require.NoError(t, memqueue.Send(stream.FromSeq(slices.Values(payloads)), q, toMessage).Run(t.Context()))
	return q
}

func runFor(t *testing.T, d time.Duration, p stream.Pipeline, opts ...stream.RunOption) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	require.NoError(t, p.Run(ctx, append(opts, stream.WithLogger(slog.New(slog.DiscardHandler)))...))
}

type watcher struct{ status func() observe.Status }

func (w *watcher) Watch(status func() observe.Status) func() { w.status = status; return nil }

func (*watcher) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, nil
}

func TestRequeuedMessageIsNotInFlightForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, calls, lanes := new(watcher), 0, make(chan []observe.LaneStatus, 1)
		watched := make(chan struct{})
		go func() {
			<-watched
			time.Sleep(time.Minute)
			lanes <- w.status().Lanes
		}()
		runFor(t, time.Hour, memqueue.Receive(filled(t, nil)).Consume(func(context.Context, []byte) error {
			if calls++; calls == 1 {
				close(watched)
				return errors.New("once")
			}
			return nil
		}).OnErrorDelegate(), stream.WithObserver(w))
		status := <-lanes
		require.Len(t, status, 1)
		assert.Equal(t, 2, calls)
		assert.Zero(t, status[0].InFlight)
		assert.Zero(t, status[0].Age)
	})
}

func TestBatchLargerThanThePrefetchFlows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		began := time.Now()
		batches := stream.Batch(memqueue.Receive(filled(t, make([][]byte, 1000)...)), 5000, time.Hour)
		runFor(t, time.Second, batches.Consume(func(_ context.Context, batch [][]byte) error {
			sizes = append(sizes, len(batch))
			assert.Zero(t, time.Since(began), "only the stop flushed the batch")
			return nil
		}))
		assert.Equal(t, []int{1000}, sizes)
	})
}

func TestLargeLetterLosesItsDiagnosticsAndKeepsItsPayload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		payload, dead := make([]byte, memqueue.MaxBytes-100), memqueue.New("dead")
		runFor(t, time.Second, memqueue.Receive(filled(t, payload)).
			Consume(func(context.Context, []byte) error { return errors.New(strings.Repeat("e", 500)) }).
			OnError(delegate.MoveTo(dead.Endpoint())))
		var letters [][]byte
		runFor(t, time.Second, memqueue.Receive(dead).Consume(func(_ context.Context, letter []byte) error {
			letters = append(letters, letter)
			return nil
		}))
		assert.Equal(t, [][]byte{payload}, letters)
	})
}
