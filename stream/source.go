package stream

import (
	"context"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/broker"
)

// FromSource returns the stream of a source. open is called once for each Run, and the
// source that it returns once for each subscription, so that is where to keep what must
// survive a resubscription, such as a resolved start position.
func FromSource[T any](open func() broker.Source[T], opts ...broker.SourceOption) Stream[T] {
	var facts engine.Facts
	for _, opt := range opts {
		opt(&facts)
	}
	return fromOutlet(func() func(context.Context, *engine.Outlet[T]) error {
		source := open()
		return func(ctx context.Context, out *engine.Outlet[T]) error { return source(ctx, (*broker.Outlet[T])(out)) }
	}).with(facts).require(open != nil, "FromSource was given a nil function")
}

func fromOutlet[T any](open func() func(context.Context, *engine.Outlet[T]) error) Stream[T] {
	id := new(byte)
	return Stream[T]{connect: func(e engine.Env, next engine.Sink[T]) error { return engine.Serve(e, next, id, open) }}
}

// Delivery is what a source embeds in its record of a message. See [broker.Delivery].
type Delivery = broker.Delivery
