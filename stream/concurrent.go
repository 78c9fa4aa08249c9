package stream

import (
	"context"
	"sync/atomic"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// Concurrent runs the steps after it on up to n goroutines, each a lane of its own, and gives
// up order. It buffers nothing: the source waits for a free goroutine. An element that is
// being retried keeps its goroutine.
func (s Stream[T]) Concurrent(n int) Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		var (
			jobs    = make(chan job[T])
			ended   = make(chan struct{})
			workers atomic.Int64
		)
		buffer, e := engine.NewBuffer(e, nil)
		defer close(ended)
		work := func(j job[T]) {
			seq := new(engine.Sequence)
			for {
				engine.Forward(seq, next, j.value, j.el)
				buffer.End()
				select {
				case j = <-jobs:
				case <-ended:
					return
				}
			}
		}
		// A function of its own, or every job would escape to the heap.
		spawn := func(j job[T]) { e.Sub.Go(func() { work(j) }) }
		hand := func(ctx context.Context, j job[T]) bool {
			select {
			case jobs <- j:
				return true
			default:
			}
			if workers.Load() < int64(n) && workers.Add(1) <= int64(n) {
				spawn(j)
				return true
			}
			select {
			case jobs <- j:
				return true
			case <-ctx.Done():
				return false
			}
		}
		return s.subscribe(e, engine.OffPool(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			j := job[T]{value: v, el: el}
			buffer.Begin()
			if !el.AwaitStart(s.facts, func(ctx, _ context.Context) bool { return hand(ctx, j) }) {
				seq.Abandon(el)
				buffer.End()
			}
		}))
	}).with(engine.Facts{Mixed: true}).require(n > 0, "Concurrent: the number of goroutines, %d, is not positive", n)
}

// Sequential makes all lanes one, such as all the partitions of a Kafka subscription. The
// steps after it see one element at a time, each lane's in their order, and a retry holds
// them all back. It buffers nothing.
func (s Stream[T]) Sequential() Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		only, turn := new(engine.Sequence), syncx.NewTurn()
		return s.subscribe(e, engine.OffPool(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			if !el.AwaitStart(s.facts, func(ctx, _ context.Context) bool { return turn.Take(ctx) }) {
				seq.Abandon(el)
				return
			}
			defer turn.Release()
			if only.Admits(el) {
				next(only, v, el)
			} else {
				seq.Abandon(el)
			}
		}))
	}).with(engine.Facts{Mixed: true})
}
