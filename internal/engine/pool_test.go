package engine_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func upTo(n int) *streamtest.Source[int] {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return streamtest.NewSource(values...)
}

func TestThousandsOfWorkersOutlastAnOutageOfTheirSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 3500
		sender, began := streamtest.NewSender[int]("out"), time.Now()
		sender.Delay(100 * time.Millisecond)
		sender.Refuse(func(int) error {
			if time.Since(began) < 10*time.Second {
				return delegate.ErrUnavailable
			}
			return nil
		})
		s := stream.ConcurrentByKey(upTo(2*workers).Stream(), workers, func(v int) int { return v % workers }).
			Consume(func(context.Context, int) error { time.Sleep(time.Second); return nil })
		require.NoError(t, stream.Send(s, sender, func(v int) (int, error) { return v, nil }).OnError(delegate.Hold()).Run(t.Context(), quiet))
		assert.Len(t, sender.Sent(), 2*workers)
	})
}

// custom returns an operator that tries f and passes its element on, under lock if that is not nil.
func custom(s stream.Stream[int], lock chan struct{}, f func(context.Context, int) error) stream.Stream[int] {
	return stream.Operate(s, func(stage *stream.Stage[int]) stream.Operator[int] {
		return stream.OperatorFunc[int](func(a alo.Alo[int]) {
			if lock != nil {
				lock <- struct{}{}
				defer func() { <-lock }()
			}
			if stage.Try(a.Handle(), func(ctx context.Context) error { return f(ctx, a.Value()) }) {
				stage.Emit(a)
			}
		})
	})
}

func accept(context.Context, int) error { return nil }

func TestAKeyThatIsHeldInOrAfterACustomOperatorLendsItsWorker(t *testing.T) {
	for name, build := range map[string]func(stream.Stream[int], func(context.Context, int) error) stream.Stream[int]{
		"in": func(s stream.Stream[int], f func(context.Context, int) error) stream.Stream[int] {
			return custom(s, nil, f)
		},
		"after two": func(s stream.Stream[int], f func(context.Context, int) error) stream.Stream[int] {
			return custom(custom(s, nil, accept), nil, accept).Consume(f)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var healthy atomic.Int64
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				err := build(stream.ConcurrentByKey(upTo(110).Stream(), 8, itself), func(_ context.Context, v int) error {
					if v < 10 {
						return delegate.ErrUnavailable
					}
					healthy.Add(1)
					return nil
				}).OnError(delegate.Hold()).Run(ctx, quiet)
				assert.ErrorIs(t, err, stream.ErrInterrupted)
				assert.EqualValues(t, 100, healthy.Load())
			})
		})
	}
}

func TestACustomOperatorMayHoldALockWhileALaterStepBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := upTo(10)
		s := custom(stream.ConcurrentByKey(source.Stream(), 1, itself), make(chan struct{}, 1), accept)
		err := stream.ConsumeBatches(s, 1, time.Second, func(ctx context.Context, _ []int) error {
			if stream.FailedAttempts(ctx) == 0 {
				return errors.New("again")
			}
			return nil
		}).OnError(delegate.Retry(1).WithInterval(time.Second)).Run(t.Context(), quiet)
		require.NoError(t, err)
		streamtest.AssertAcked(t, source)
	})
}
