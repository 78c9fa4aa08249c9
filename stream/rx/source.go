package rx

import (
	"context"
	"fmt"

	"github.com/reactivex/rxgo/v2"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// FromObservable returns a stream of an Observable's items, in one lane, which ends when the
// Observable completes. open is called for each subscription. An error item ends the
// subscription, and an item of the wrong type is the failure of a step.
//
// An item may be a T, or an alo.Alo[T], which is acked or nacked as the stream decides. An
// Observable does not deliver again what a subscription leaves unfinished, so at-least-once
// delivery takes Alos, and a producer that repeats those that were not acked.
func FromObservable[T any](open func(context.Context) rxgo.Observable) stream.Stream[T] {
	source := func(ctx context.Context, out *broker.Outlet[rxgo.Item]) error {
		if open == nil {
			return fmt.Errorf("%w: FromObservable was given a nil function", stream.ErrConfig)
		}
		if err := out.Start(ctx, delegate.Subscription{}); err != nil {
			return err
		}
		// The producer lasts until its elements have been drained.
		observing, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		observable := open(observing)
		if observable == nil {
			return errNilObservable
		}
		observed := observable.Observe(rxgo.WithContext(observing))
		lane := out.Open(lane.Info{Partition: -1})
		out.Go(func() { pump[T](ctx, observed, out, lane) })
		out.Drain()
		return ctx.Err()
	}
	return stream.Map(
		stream.FromSource(func() broker.Source[rxgo.Item] { return source }),
		func(_ context.Context, item rxgo.Item) (T, error) { return valueOf[T](item) },
		stream.Named("rx.FromObservable"), stream.Pure(),
	)
}

func pump[T any](ctx context.Context, observed <-chan rxgo.Item, out *broker.Outlet[rxgo.Item], lane *broker.Lane[rxgo.Item]) {
	for {
		item, ok := receive(ctx, observed)
		if !ok {
			return
		}
		if item.E != nil {
			out.Fail(item.E)
			return
		}
		o := &origin{out: out}
		if a, ok := item.V.(alo.Alo[T]); ok {
			item.V, o.handle = a.Value(), a.Handle()
		}
		if !lane.Push(item, &o.Delivery, o) {
			return
		}
	}
}

// origin is the record of one item. It has a handle if the item was an Alo.
type origin struct {
	broker.Delivery
	out    *broker.Outlet[rxgo.Item]
	handle alo.Handle
}

// Outer implements broker.RelayedOrigin.
func (o *origin) Outer() alo.Handle { return o.handle }

func (o *origin) Message() (alo.Message, bool) {
	if o.handle == nil {
		return alo.Message{}, false
	}
	return alo.SourceOf(o.handle.Context())
}

func (o *origin) Settled(outcome alo.Outcome, err error) {
	switch {
	case o.handle != nil:
		o.handle.Settle(outcome, err)
	case outcome == alo.Nacked:
		o.out.Fail(err)
	}
}
