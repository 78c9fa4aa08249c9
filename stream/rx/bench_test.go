package rx_test

import (
	"context"
	"testing"
	"time"

	"github.com/reactivex/rxgo/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/rx"
)

// job runs a pipeline over n numbers.
type job func(ctx context.Context, n int) error

func (j job) benchmark(b *testing.B) {
	b.ReportAllocs()
	require.NoError(b, j(b.Context(), b.N))
}

// allocations returns those of one more element.
func (j job) allocations(t *testing.T) float64 {
	const few, many = 100, 600
	total := func(n int) float64 { return testing.AllocsPerRun(1, func() { require.NoError(t, j(t.Context(), n)) }) }
	return (total(many) - total(few)) / (many - few)
}

// The numbers are too large for the runtime's cache of boxed integers, as real values are.
const first = 1000

func numbers(n int) stream.Stream[int] {
	return stream.FromSeq(func(yield func(int) bool) {
		for i := range n {
			if !yield(first + i) {
				return
			}
		}
	})
}

func next(_ context.Context, v int) (int, error)    { return v + 1, nil }
func nextAny(_ context.Context, v any) (any, error) { return v.(int) + 1, nil }
func most(v int) bool                               { return v%8 != 0 }
func mostAny(v any) bool                            { return most(v.(int)) }

func threeOperators(_ context.Context, v int) rxgo.Observable {
	return rxgo.Just(v)().Map(nextAny).Filter(mostAny).Map(nextAny)
}

func flatMapped(ctx context.Context, n int) error {
	return rx.FlatMap[int](numbers(n), threeOperators).Run(ctx)
}

// observedEach is flatMapped with no stream. It can be cancelled, as each element of a stream can.
func observedEach(ctx context.Context, n int) error {
	for i := range n {
		for item := range threeOperators(ctx, first+i).Observe(rxgo.WithContext(ctx)) {
			if item.Error() {
				return item.E
			}
		}
	}
	return nil
}

func BenchmarkFlatMap(b *testing.B) {
	b.Run("stream", job(flatMapped).benchmark)
	b.Run("by hand", job(observedEach).benchmark)
	b.Run("by hand, with no way to cancel", job(func(ctx context.Context, n int) error {
		return observedEach(context.WithoutCancel(ctx), n)
	}).benchmark)
}

var buffered = rxgo.WithBufferedChannel(1024)

func observedStream(ctx context.Context, n int) error {
	for item := range rx.Observable(ctx, numbers(n), time.Minute).
		Map(rx.Map(next), buffered).Filter(rx.Filter(most), buffered).Map(rx.Map(next), buffered).Observe(rxgo.WithContext(ctx)) {
		if item.Error() {
			return item.E
		}
		item.V.(alo.Alo[int]).Ack()
	}
	return nil
}

// observedNumbers is observedStream with no stream, and so with no acks.
func observedNumbers(ctx context.Context, n int) error {
	source := rxgo.Defer([]rxgo.Producer{func(_ context.Context, items chan<- rxgo.Item) {
		for i := range n {
			items <- rxgo.Of(first + i)
		}
	}})
	for item := range source.Map(nextAny, buffered).Filter(mostAny, buffered).Map(nextAny, buffered).Observe(rxgo.WithContext(ctx)) {
		if item.Error() {
			return item.E
		}
	}
	return nil
}

func BenchmarkObservable(b *testing.B) {
	b.Run("stream", job(observedStream).benchmark)
	b.Run("by hand", job(observedNumbers).benchmark)
	b.Run("by hand, with no way to cancel", job(func(ctx context.Context, n int) error {
		return observedNumbers(context.WithoutCancel(ctx), n)
	}).benchmark)
}

func TestAllocationsBeyondThoseOfRxGo(t *testing.T) {
	assert.Less(t, job(flatMapped).allocations(t)-job(observedEach).allocations(t), 10.0, "FlatMap")
	assert.Less(t, job(observedStream).allocations(t)-job(observedNumbers).allocations(t), 1.0, "Observable")
}
