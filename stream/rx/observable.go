package rx

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
)

// ErrStranded means that an element went into an RxGo pipeline and was never settled.
var ErrStranded = errors.New("an element was stranded")

// Observable returns a cold Observable whose items are the stream's elements, of type
// alo.Alo[T]. Each observer runs the stream, and must ack or nack every element. The
// Observable completes once all are settled, and Run's error, if any, is its last item.
//
// An element that RxGo drops would hold up its broker's commits for ever. So if one is not
// settled within settleWithin, the stream stops with [ErrStranded], at most a second later. Use
// [Filter] and [Map] with RxGo's operators of those names, and the stream's own Batch in place
// of RxGo's buffers.
//
// Cancel ctx when you stop observing, also after an error or a Take, and pass it to Observe.
// That stops the stream, and leaves the unsettled elements to be delivered again.
func Observable[T any](ctx context.Context, s stream.Stream[T], settleWithin time.Duration, opts ...stream.RunOption) rxgo.Observable {
	if settleWithin <= 0 {
		return rxgo.Thrown(fmt.Errorf("%w: rx.Observable: settleWithin, %v, is not positive", stream.ErrConfig, settleWithin))
	}
	return rxgo.Defer([]rxgo.Producer{func(observer context.Context, next chan<- rxgo.Item) {
		wanted, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(observer, cancel)()

		// The stream must have stopped before its elements are abandoned, so it gets a context
		// that only the ledger cancels.
		running, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		l := &ledger{limit: settleWithin, stop: stop}
		defer context.AfterFunc(wanted, func() { _ = l.close(nil) })()

		err := s.Subscribe(running, func(a alo.Alo[T]) {
			e := l.newEntry(a.Handle())
			send(running, next, rxgo.Of(alo.Of(a.Value(), e)))
			l.add(e)
		}, opts...)
		if stranded := l.close(nil); stranded != nil {
			err = stranded
		}
		if err != nil {
			rxgo.Error(err).SendContext(wanted, next)
		}
	}})
}

// send is SendContext, without the cost of its select while the channel has room.
func send(ctx context.Context, next chan<- rxgo.Item, item rxgo.Item) {
	if ctx.Err() != nil {
		return
	}
	select {
	case next <- item:
	default:
		item.SendContext(ctx, next)
	}
}

// Filter returns a predicate for RxGo's Filter, on the items of [Observable], that acks the
// elements which it drops. It keeps any item that is not an alo.Alo[T].
func Filter[T any](keep func(T) bool) rxgo.Predicate {
	return func(item any) bool {
		a, ok := item.(alo.Alo[T])
		if !ok || keep(a.Value()) {
			return true
		}
		a.Handle().Settle(alo.Dropped, nil)
		return false
	}
}

// Map returns a function for RxGo's Map that turns the items of [Observable] into alo.Alo[U].
// If f fails, the element is nacked and the error goes on as an item.
func Map[T, U any](f func(context.Context, T) (U, error)) rxgo.Func {
	return func(_ context.Context, item any) (any, error) {
		a, err := valueOf[alo.Alo[T]](rxgo.Of(item))
		if err != nil {
			return nil, err
		}
		u, err := f(a.Context(), a.Value())
		if err != nil {
			a.Nack(err)
			return nil, err
		}
		return alo.Of(u, a.Handle()), nil
	}
}
