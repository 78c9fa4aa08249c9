package rx_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/rx"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errBad = errors.New("bad")
	quiet  = stream.WithLogger(slog.New(slog.DiscardHandler))
)

// bubble runs a subtest under synctest, which fails it if a goroutine stays behind.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// naturals counts from 0 for as long as it is observed.
func naturals() rxgo.Observable {
	return rxgo.Defer([]rxgo.Producer{func(ctx context.Context, next chan<- rxgo.Item) {
		n := 0
		for rxgo.Of(n).SendContext(ctx, next) {
			n++
		}
	}})
}

func even(v any) bool { return v.(int)%2 == 0 }

func failAt(bad int) rxgo.Func {
	return func(_ context.Context, v any) (any, error) {
		if v == bad {
			return nil, errBad
		}
		return v, nil
	}
}

func always(o func(context.Context) rxgo.Observable) func(context.Context, int) rxgo.Observable {
	return func(ctx context.Context, _ int) rxgo.Observable { return o(ctx) }
}

func TestFlatMapAcksAfterTheChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewSource(2, 0, 3)
		children := rx.FlatMap[int](src.Stream(), func(_ context.Context, n int) rxgo.Observable {
			return naturals().Filter(even).Take(uint(n)).Map(func(_ context.Context, v any) (any, error) { return 10*n + v.(int), nil })
		})
		held := make(chan alo.Alo[int], 10)
		go func() {
			defer close(held)
			assert.NoError(t, children.Subscribe(t.Context(), func(a alo.Alo[int]) { held <- a }))
		}()
		synctest.Wait()
		streamtest.AssertOutcome(t, src, alo.Dropped, 0)
		streamtest.AssertPending(t, src, 2, 3)

		var got []int
		for a := range held {
			streamtest.AssertPending(t, src, 3)
			got = append(got, a.Value())
			a.Ack()
		}
		assert.Equal(t, []int{20, 22, 30, 32, 34}, got)
		streamtest.AssertAcked(t, src)
	})
}

func TestFlatMapFailures(t *testing.T) {
	for name, tc := range map[string]struct {
		observable func(context.Context) rxgo.Observable
		want       string
	}{
		"error in Map": {want: "bad", observable: func(context.Context) rxgo.Observable {
			return naturals().Filter(even).Map(failAt(4)).Take(10)
		}},
		"error in a pool": {want: "bad", observable: func(context.Context) rxgo.Observable {
			return naturals().Map(failAt(4), rxgo.WithPool(3))
		}},
		"producer that ignores its context": {want: "bad", observable: func(context.Context) rxgo.Observable {
			return rxgo.Create([]rxgo.Producer{func(_ context.Context, next chan<- rxgo.Item) {
				next <- rxgo.Error(errBad)
				next <- rxgo.Of(1)
			}})
		}},
		"wrong type": {want: "wrong type: string, and not int", observable: func(context.Context) rxgo.Observable {
			return rxgo.Just(1, "two", 3)()
		}},
		"nil":   {want: "the Observable is nil", observable: func(context.Context) rxgo.Observable { return nil }},
		"panic": {want: "panic: oops", observable: func(context.Context) rxgo.Observable { panic("oops") }},
		"timeout": {want: "deadline exceeded", observable: func(context.Context) rxgo.Observable {
			return rxgo.Never().Filter(even)
		}},
	} {
		bubble(t, name, func(t *testing.T) {
			src := streamtest.NewSource(1)
			err := rx.FlatMap[int](src.Stream(), always(tc.observable), stream.Timeout(time.Second)).
				OnError(delegate.Retry(1)).
				Run(t.Context(), quiet)
			assert.ErrorContains(t, err, tc.want)
			assert.ErrorContains(t, err, "step rx.FlatMap(")
			assert.ErrorContains(t, err, "after 2 attempts")
			streamtest.AssertOutcome(t, src, alo.Failed)
		})
	}
}

func TestFlatMapDoesNotTakeCancellationForCompletion(t *testing.T) {
	for name, observable := range map[string]func(context.Context) rxgo.Observable{
		"silent": func(context.Context) rxgo.Observable { return rxgo.Never().Map(failAt(-1)) },
		"endless": func(ctx context.Context) rxgo.Observable {
			return rxgo.Interval(rxgo.WithDuration(time.Second), rxgo.WithContext(ctx)).Filter(even)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			src := streamtest.NewSource(1)
			require.Error(t, rx.FlatMap[int](src.Stream(), always(observable)).Run(ctx, quiet))
			streamtest.AssertOutcome(t, src, alo.Abandoned)
		})
	}
}

func TestFlatMapKeepsTheLaws(t *testing.T) {
	streamtest.CheckLaws(t, func(s stream.Stream[int]) stream.Stream[int] {
		return rx.FlatMap[int](s, func(_ context.Context, n int) rxgo.Observable {
			return naturals().Filter(even).Take(uint(n % 4)).Map(func(ctx context.Context, v any) (any, error) {
				return v, streamtest.Fault(ctx)
			})
		})
	}, streamtest.Laws[int, int]{Input: func(n int) int { return n }})
}

func TestDelegator(t *testing.T) {
	errRefused := errors.New("refused")
	run := func(t *testing.T, observable rxgo.Observable) (*streamtest.Source[int], error) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		src := streamtest.NewSource(7)
		return src, src.Stream().
			AddErrorDelegation(rx.Delegator(func(_ context.Context, v int, cause error) rxgo.Observable {
				assert.Equal(t, 7, v)
				assert.Equal(t, errBad, cause)
				return observable
			})).
			Check(func(int) error { return errBad }).
			OnErrorDelegate().
			Run(ctx, quiet)
	}
	bubble(t, "completion acks", func(t *testing.T) {
		src, err := run(t, naturals().Take(2).Map(func(context.Context, any) (any, error) { return nil, nil }))
		require.NoError(t, err)
		streamtest.AssertOutcome(t, src, alo.Moved)
	})
	bubble(t, "an error nacks", func(t *testing.T) {
		src, err := run(t, naturals().Map(func(context.Context, any) (any, error) { return nil, errRefused }))
		require.ErrorIs(t, err, errBad)
		streamtest.AssertNacked(t, src, errRefused)
	})
	bubble(t, "cancellation does neither", func(t *testing.T) {
		src, err := run(t, rxgo.Never().Filter(even))
		require.ErrorIs(t, err, stream.ErrGraceExpired)
		streamtest.AssertOutcome(t, src, alo.Abandoned)
	})
}

func TestNilFunctionsAreMistakes(t *testing.T) {
	one := stream.FromSeq(slices.Values([]int{1}))
	assert.ErrorIs(t, rx.FlatMap[int](one, nil).Run(t.Context()), stream.ErrConfig)
	assert.ErrorIs(t, one.AddErrorDelegation(rx.Delegator[int](nil)).Run(t.Context()), stream.ErrConfig)
	assert.ErrorIs(t, rx.FromObservable[int](nil).Run(t.Context()), stream.ErrConfig)
}
