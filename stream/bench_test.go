package stream_test

import (
	"context"
	"iter"
	"log/slog"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range n {
			if !yield(i) {
				return
			}
		}
	}
}

type ints = stream.Stream[int]

func double(_ context.Context, v int) (int, error) { return 2 * v, nil }
func accept[T any](context.Context, T) error       { return nil }
func identity[T any](v T) T                        { return v }

func fourSteps(s ints) ints {
	return stream.Map(stream.Map(s, double).Filter(func(v int) bool { return v >= 0 }), double).
		Consume(accept).OnError(delegate.Retry(3), delegate.Skip())
}

// slot is a message of tracked, which settles each element as a broker's source does.
type slot struct {
	broker.Delivery
	acked bool
}

func (s *slot) Settled(o alo.Outcome, _ error) { s.acked = o.Acked() }
func (*slot) Message() (alo.Message, bool)     { return alo.Message{}, false }

func tracked(n int) ints {
	return stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out *broker.Outlet[int]) error {
			out.MarkFinite()
			if err := out.Start(ctx, delegate.Subscription{}); err != nil {
				return err
			}
			lane := out.Open(lane.Info{})
			out.Go(func() {
				var slab []slot
				for i := range n {
					if len(slab) == 0 {
						slab = make([]slot, 512)
					}
					lane.Push(i, &slab[0].Delivery, &slab[0])
					slab = slab[1:]
				}
			})
			out.Drain()
			return nil
		}
	})
}

// instant is a sender that confirms at once.
type instant struct{}

func (instant) Check(context.Context) error                                { return nil }
func (instant) Send(_ context.Context, m int, promise broker.Promise[int]) { promise.Resolve(m, nil) }
func (instant) SendAlone(_ context.Context, m int) (int, error)            { return m, nil }
func (instant) Address(int) broker.Address                                 { return broker.Address{} }

func bench(b *testing.B, source func(int) ints, operator func(ints) ints) {
	b.ReportAllocs()
	require.NoError(b, operator(source(b.N)).Run(b.Context(), quiet))
}

func fromSeq(n int) ints { return stream.FromSeq(upTo(n)) }

func BenchmarkFourSteps(b *testing.B) {
	b.Run("FromSeq", func(b *testing.B) { bench(b, fromSeq, fourSteps) })
	b.Run("with acks", func(b *testing.B) { bench(b, tracked, fourSteps) })
}

func TestStepsDoNotAllocate(t *testing.T) {
	allocations := func(source func(int) ints, n int) float64 {
		return testing.AllocsPerRun(5, func() { require.NoError(t, fourSteps(source(n)).Run(t.Context())) })
	}
	assert.InDelta(t, allocations(fromSeq, 1000), allocations(fromSeq, 100_000), 10)
	assert.InDelta(t, allocations(tracked, 512)+20, allocations(tracked, 21*512), 10, "only the source's slabs are added")
}

// BenchmarkOperator gives each operator's cost per element, on top of "none".
func BenchmarkOperator(b *testing.B) {
	pair := []int{1, 2}
	length := func(_ context.Context, vs []int) (int, error) { return len(vs), nil }
	for _, c := range []struct {
		name     string
		operator func(ints) ints
	}{
		{"none", identity[ints]},
		{"Map", func(s ints) ints { return stream.Map(s, double) }},
		{"Filter", func(s ints) ints { return s.Filter(func(v int) bool { return v%2 == 0 }) }},
		{"FilterMap", func(s ints) ints {
			return stream.FilterMap(s, func(_ context.Context, v int) (int, bool, error) { return v, v%2 == 0, nil })
		}},
		{"Consume", func(s ints) ints { return s.Consume(accept) }},
		{"Check", func(s ints) ints { return s.Check(func(int) error { return nil }) }},
		{"FlatMap", func(s ints) ints {
			return stream.FlatMap(s, func(context.Context, int) ([]int, error) { return pair, nil })
		}},
		{"FlatMapSeq", func(s ints) ints {
			two := func(yield func(int, error) bool) { _ = yield(1, nil) && yield(2, nil) }
			return stream.FlatMapSeq(s, func(context.Context, int) iter.Seq2[int, error] { return two })
		}},
		{"Batch", func(s ints) ints { return stream.Map(stream.Batch(s, 100, time.Second), length) }},
		{"ConsumeBatches", func(s ints) ints { return stream.ConsumeBatches(s, 100, time.Second, accept) }},
		{"ConcurrentByKey", func(s ints) ints { return stream.ConcurrentByKey(s, 8, func(v int) int { return v % 1000 }) }},
		{"Concurrent", func(s ints) ints { return s.Concurrent(8) }},
		{"Sequential", ints.Sequential},
		{"Merge", func(s ints) ints { return stream.Merge(s, fromSeq(0)) }},
		{"Tee", func(s ints) ints { return stream.Tee(s, identity, identity) }},
		{"Route", func(s ints) ints { return stream.Route(s, func(v int) int { return v % 2 }, identity, identity) }},
		{"Deduplicate", func(s ints) ints {
			return stream.Deduplicate(s, stream.Deduplication[int, int]{Key: func(v int) int { return v / 4 }, Window: time.Second})
		}},
		{"RateLimit", func(s ints) ints { return s.RateLimit(stream.NewRate(math.Inf(1))) }},
		{"EnforceActivity", func(s ints) ints { return s.EnforceActivity(time.Hour) }},
		{"OnAck", func(s ints) ints { return s.OnAck(func(int) {}) }},
		{"OnNack", func(s ints) ints { return s.OnNack(func(int, error) {}) }},
		{"OnDiscard", func(s ints) ints { return s.OnDiscard(func(int) {}) }},
		{"WithContext", func(s ints) ints {
			return s.WithContext(func(ctx context.Context, _ int) context.Context { return ctx })
		}},
		{"AddErrorDelegation", func(s ints) ints {
			return s.AddErrorDelegation(delegate.Func[int](func(context.Context, int, error) error { return nil }))
		}},
		{"Send", func(s ints) ints { return stream.Send(s, instant{}, func(v int) (int, error) { return v, nil }) }},
		{"Operate", func(s ints) ints {
			return stream.Operate(s, func(stage *stream.Stage[int]) stream.Operator[int] { return stream.OperatorFunc[int](stage.Emit) })
		}},
		{"Skip", func(s ints) ints { return s.Check(func(int) error { return errBoom }).OnError(delegate.Skip()) }},
	} {
		b.Run(c.name, func(b *testing.B) { bench(b, tracked, c.operator) })
	}
}

// BenchmarkSlowHandlerByKey compares a 5 ms handler on 1,000 workers and 10,000 keys with
// the limit: the same goroutines sleeping with no stream.
func BenchmarkSlowHandlerByKey(b *testing.B) {
	const workers, keys, elements = 1000, 10_000, 200_000
	work := func(ctx context.Context, _ int) error { time.Sleep(5 * time.Millisecond); return ctx.Err() }
	var bare, piped time.Duration
	for b.Loop() {
		start := time.Now()
		var wg sync.WaitGroup
		for range workers {
			wg.Go(func() {
				for range elements / workers {
					_ = work(b.Context(), 0)
				}
			})
		}
		wg.Wait()
		bare += time.Since(start)

		start = time.Now()
		s := stream.ConcurrentByKey(tracked(elements), workers, func(v int) int { return v % keys })
		require.NoError(b, s.Consume(work).Run(b.Context()))
		piped += time.Since(start)
	}
	b.ReportMetric(100*float64(bare)/float64(piped), "%-of-limit")
}
