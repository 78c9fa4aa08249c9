package stream

import (
	"context"
	"sync/atomic"
)

// Concurrent runs the steps after it on up to n goroutines, each a lane of its own, and gives
// up order. It buffers nothing: the source waits for a free goroutine. An element that is
// being retried keeps its goroutine.
func (s Stream[T]) Concurrent(n int) Stream[T] {
	return derive(s, func(e env, next sink[T]) error {
		var (
			jobs    = make(chan job[T])
			ended   = make(chan struct{})
			workers atomic.Int64
			backlog = backlog{next: e.flush}
		)
		defer close(ended)
		work := func(j job[T]) {
			seq := new(sequence)
			for {
				forward(seq, next, j.value, j.el)
				backlog.done()
				select {
				case j = <-jobs:
				case <-ended:
					return
				}
			}
		}
		spawn := func(j job[T]) { e.sub.spawn(func() { work(j) }) }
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
		return s.subscribe(e.holding(backlog.flush, nil), func(seq *sequence, v T, el *element) {
			j := job[T]{value: v, el: el}
			backlog.add()
			if !el.lane.awaitStart(s.facts, func(ctx context.Context) bool { return hand(ctx, j) }) {
				seq.abandon(el)
				backlog.done()
			}
		})
	}).require(n > 0, "Concurrent: the number of goroutines, %d, is not positive", n)
}

// Sequential makes all lanes one, such as all the partitions of a Kafka subscription. The
// steps after it see one element at a time, each lane's in their order, and a retry holds
// them all back. It buffers nothing.
func (s Stream[T]) Sequential() Stream[T] {
	return derive(s, func(e env, next sink[T]) error {
		only, turn := new(sequence), newTurn()
		return s.subscribe(e, func(seq *sequence, v T, el *element) {
			if !el.lane.awaitStart(s.facts, turn.take) {
				seq.abandon(el)
				return
			}
			defer turn.release()
			if el.lane.gone() {
				seq.abandon(el)
				return
			}
			forward(only, next, v, el)
		})
	})
}
