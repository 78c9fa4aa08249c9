package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/rx"
)

const batchSize = 100

type numbers = stream.Stream[int]

// slot is a message of a source that hears of each settlement, as a broker's does.
type slot struct {
	broker.Delivery
	acks *atomic.Int64
}

func (s *slot) Settled(o alo.Outcome, _ error) {
	if o.Acked() {
		s.acks.Add(1)
	}
}

func (*slot) Message() (alo.Message, bool) { return alo.Message{}, false }

// acked returns the numbers below n, as a stream that fails unless every one of them is acked.
func acked(n int) numbers {
	return stream.FromSource(func() broker.Source[int] {
		return func(ctx context.Context, out *broker.Outlet[int]) error {
			out.MarkFinite()
			if err := out.Start(ctx, delegate.Subscription{}); err != nil {
				return err
			}
			var acks atomic.Int64
			lane := out.Open(lane.Info{})
			out.Go(func() {
				var slab []slot
				for v := range n {
					if len(slab) == 0 {
						slab = make([]slot, 512)
					}
					slab[0].acks = &acks
					if !lane.Push(v, &slab[0].Delivery, &slab[0]) {
						return
					}
					slab = slab[1:]
				}
			})
			out.Drain()
			if got := acks.Load(); got != int64(n) {
				return fmt.Errorf("%d of %d elements were acked", got, n)
			}
			return nil
		}
	})
}

func unacked(n int) numbers { return stream.FromSeq(upTo(n)) }

// through returns the pipeline that ends in a sink, under a policy.
func through(source func(int) numbers, operator func(numbers) numbers) local {
	return func(ctx context.Context, n int, out *tally) error {
		return operator(source(n)).Consume(func(_ context.Context, v int) error { out.add(uint64(v)); return nil }).
			OnError(delegate.Retry(3), delegate.Skip()).Run(ctx)
	}
}

func threeSteps(s numbers) numbers {
	tripled := stream.Map(s, func(_ context.Context, v int) (int, error) { return triple(v), nil })
	return stream.Map(tripled.Filter(keep), func(_ context.Context, v int) (int, error) { return shift(v), nil })
}

// rxSource feeds the four steps from an Observable.
func rxSource(n int) numbers {
	return rx.FromObservable[int](func(context.Context) rxgo.Observable { return rxNumbers(n) })
}

// rxInside runs the first three steps as an Observable for each element.
func rxInside(s numbers) numbers { return rx.FlatMap[int](s, rxStepsOf) }

// rxOutside runs the four steps in RxGo, on elements that it acks.
func rxOutside(ctx context.Context, n int, out *tally) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	buffered := rxgo.WithBufferedChannel(rxBuffer)
	for item := range rx.Observable(ctx, acked(n), time.Minute).
		Map(rx.Map(func(_ context.Context, v int) (int, error) { return triple(v), nil }), buffered).
		Filter(rx.Filter(keep), buffered).
		Map(rx.Map(func(_ context.Context, v int) (int, error) { return shift(v), nil }), buffered).
		Observe(rxgo.WithContext(ctx)) {
		if item.E != nil {
			return item.E
		}
		element := item.V.(alo.Alo[int])
		out.add(uint64(element.Value()))
		element.Ack()
	}
	return nil
}
