package stream

import (
	"context"
	"iter"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
)

// Subscribe is [Stream.Run] for a caller that settles the elements itself. f is called on
// each element's lane, and may ack or nack later, from any goroutine. Subscribe returns once
// all are settled, or the grace period of a stop has run out. A panic in f is emitted.
func (s Stream[T]) Subscribe(ctx context.Context, f func(alo.Alo[T]), opts ...RunOption) error {
	s = s.require(f != nil, "Subscribe was given a nil function")
	return s.run(ctx, opts, func(e engine.Env) error {
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			if err := e.Sub.Callback("Subscribe", func() { f(alo.Of(v, el)) }); err != nil {
				seq.Settle(el, alo.Failed, err)
			} else {
				seq.HaltIfUnfinished(el)
			}
		})
	})
}

// Collect runs a finite stream and returns its values, each acked as it is collected.
// With an error, it also returns the values that had been collected by then.
func (s Stream[T]) Collect(ctx context.Context, opts ...RunOption) ([]T, error) {
	var (
		mu     sync.Mutex
		values []T
	)
	err := s.Subscribe(ctx, func(a alo.Alo[T]) {
		mu.Lock()
		values = append(values, a.Value())
		mu.Unlock()
		a.Ack()
	}, opts...)
	mu.Lock()
	defer mu.Unlock()
	return values, err
}

// All runs the stream for a range loop, one element at a time. An element is acked when the
// loop goes on to the next. Leaving the loop stops the stream and does not ack the element in
// hand, so that returning on an error loses nothing. Run's error, if any, is the last item.
func (s Stream[T]) All(ctx context.Context, opts ...RunOption) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var (
			offered = make(chan T)
			taken   = make(chan struct{})
			left    = make(chan struct{})
			ended   = make(chan struct{})
			err     error
		)
		go func() {
			defer close(ended)
			err = s.Sequential().Subscribe(ctx, func(a alo.Alo[T]) {
				select {
				case offered <- a.Value():
					select {
					case <-taken:
						a.Ack()
					case <-left:
					}
				case <-left:
				}
				a.Handle().Settle(alo.Abandoned, nil)
			}, opts...)
		}()
		defer func() {
			cancel()
			close(left)
			<-ended
		}()
		for {
			select {
			case v := <-offered:
				if !yield(v, nil) {
					return
				}
				taken <- struct{}{}
			case <-ended:
				if err != nil {
					yield(*new(T), err)
				}
				return
			}
		}
	}
}
