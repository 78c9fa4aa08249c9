package stream

import (
	"context"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/broker"
)

// FromSource returns the stream of a source. open is called once for each Run, and the
// source that it returns once for each subscription, so that is where to keep what must
// survive a resubscription, such as a resolved start position.
func FromSource[T any](open func() broker.Source[T]) Stream[T] {
	id := new(byte)
	return Stream[T]{connect: func(e engine.Env, next engine.Sink[T]) error {
		if e.Err != nil {
			return e.Err
		}
		source, ok := e.Sub.Run.Sources.Load(id)
		if !ok {
			source, _ = e.Sub.Run.Sources.LoadOrStore(id, open())
		}
		out := &engine.Outlet[T]{Env: e, Next: next, Lanes: map[*engine.Lane]struct{}{}}
		return out.Serve(func(ctx context.Context, out *engine.Outlet[T]) error {
			return source.(broker.Source[T])(ctx, (*broker.Outlet[T])(out))
		})
	}}.require(open != nil, "FromSource was given a nil function")
}
