package rx_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/rx"
	"github.com/aloestream/aloe/stream/streamtest"
)

func from(o rxgo.Observable) stream.Stream[int] {
	return rx.FromObservable[int](func(context.Context) rxgo.Observable { return o })
}

func TestFromObservable(t *testing.T) {
	bubble(t, "an error item ends the subscription", func(t *testing.T) {
		got, err := from(naturals().Map(failAt(2))).OnError(delegate.Skip()).Collect(t.Context())
		require.ErrorIs(t, err, errBad)
		assert.Equal(t, []int{0, 1}, got)
	})
	bubble(t, "a wrong type goes to the policies", func(t *testing.T) {
		got, err := from(rxgo.Just(1, "two", 3)()).OnErrorEmitUnless(delegate.Is(rx.ErrItemType)).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, []int{1, 3}, got)
	})
	bubble(t, "a nack is emitted", func(t *testing.T) {
		err := from(naturals()).Check(func(int) error { return errBad }).OnErrorDelegate().Run(t.Context())
		require.ErrorIs(t, err, errBad)
	})
	bubble(t, "cancelling is a clean stop", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, from(naturals().Filter(even)).RateLimit(stream.NewRate(1)).Run(ctx))
	})
	bubble(t, "Alos keep their acks and source messages", func(t *testing.T) {
		src, deadLetters := streamtest.NewSource(1, 2), streamtest.NewEndpoint("dlq")
		err := from(rx.Observable(t.Context(), src.Stream(), time.Minute)).
			Consume(func(ctx context.Context, n int) error { _, err := failAt(2)(ctx, n); return err }).
			OnError(delegate.MoveTo(deadLetters)).
			Run(t.Context(), quiet)
		require.NoError(t, err)
		streamtest.AssertOutcome(t, src, alo.Processed, 1)
		streamtest.AssertOutcome(t, src, alo.Moved, 2)
		assert.Len(t, deadLetters.Sent(), 1)
	})
}

// ackAll observes until the end, and then cancels, as the caller of rx.Observable must.
func ackAll(t *testing.T, s stream.Stream[int], pipeline func(rxgo.Observable) rxgo.Observable) (got []int, err error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer synctest.Wait()
	defer cancel()
	for item := range pipeline(rx.Observable(ctx, s, time.Minute)).Observe(rxgo.WithContext(ctx)) {
		if item.Error() {
			return got, item.E
		}
		a := item.V.(alo.Alo[int])
		got = append(got, a.Value())
		a.Ack()
	}
	return got, nil
}

func TestObservable(t *testing.T) {
	tenfold := rx.Map(func(_ context.Context, n int) (int, error) {
		if n == 13 {
			return 0, errBad
		}
		return 10 * n, nil
	})
	bubble(t, "Filter and Map carry the acks", func(t *testing.T) {
		src := streamtest.NewSource(1, 2, 3)
		got, err := ackAll(t, src.Stream(), func(o rxgo.Observable) rxgo.Observable {
			return o.Filter(rx.Filter(func(n int) bool { return n != 2 })).Map(tenfold)
		})
		require.NoError(t, err)
		assert.Equal(t, []int{10, 30}, got)
		streamtest.AssertOutcome(t, src, alo.Processed, 1, 3)
		streamtest.AssertOutcome(t, src, alo.Dropped, 2)
	})
	bubble(t, "an error in Map nacks", func(t *testing.T) {
		src := streamtest.NewSource(1, 13, 2)
		_, err := ackAll(t, src.Stream(), func(o rxgo.Observable) rxgo.Observable { return o.Map(tenfold) })
		require.ErrorIs(t, err, errBad)
		streamtest.AssertNacked(t, src, errBad, 13)
		streamtest.AssertUnacked(t, src, 2)
	})
	bubble(t, "the stream's error is the last item", func(t *testing.T) {
		failing := streamtest.NewSource(1).Stream().Check(func(int) error { return errBad })
		_, err := ackAll(t, failing, func(o rxgo.Observable) rxgo.Observable { return o })
		require.ErrorIs(t, err, errBad)
	})
	bubble(t, "an element that RxGo drops is reported", func(t *testing.T) {
		src := streamtest.NewOpenSource(1, 2)
		got, err := ackAll(t, src.Stream(), func(o rxgo.Observable) rxgo.Observable { return o.Skip(1) })
		require.ErrorIs(t, err, rx.ErrStranded)
		assert.ErrorContains(t, err, "partition 0 offset 0")
		assert.Equal(t, []int{2}, got)
		streamtest.AssertOutcome(t, src, alo.Abandoned, 1)
	})
	bubble(t, "a dropped element is reported on time, however many others are acked", func(t *testing.T) {
		began := time.Now()
		_, err := ackAll(t, numbers(100_000).RateLimit(stream.NewRate(100)), func(o rxgo.Observable) rxgo.Observable {
			return o.Filter(func(item any) bool { return item.(alo.Alo[int]).Value() != first+1000 })
		})
		require.ErrorIs(t, err, rx.ErrStranded)
		assert.WithinRange(t, time.Now(), began.Add(69*time.Second), began.Add(71*time.Second))
	})
	bubble(t, "the time runs only once RxGo has taken an element", func(t *testing.T) {
		src := streamtest.NewSource(1, 2, 3)
		for item := range rx.Observable(t.Context(), src.Stream(), time.Minute).Observe() {
			require.NoError(t, item.E)
			time.Sleep(time.Minute - time.Millisecond)
			item.V.(alo.Alo[int]).Ack()
			time.Sleep(2 * time.Minute)
		}
		streamtest.AssertAcked(t, src)
	})
	bubble(t, "cancelling after Take leaves the rest for the next run", func(t *testing.T) {
		src := streamtest.NewSource(1, 2, 3, 4, 5)
		_, err := ackAll(t, src.Stream(), func(o rxgo.Observable) rxgo.Observable { return o.Take(2) })
		require.NoError(t, err)
		rest, err := src.Stream().Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []int{3, 4, 5}, rest)
	})
	bubble(t, "the limit must be positive", func(t *testing.T) {
		assert.ErrorIs(t, rx.Observable(t.Context(), streamtest.NewSource(1).Stream(), 0).Error(), stream.ErrConfig)
	})
}
