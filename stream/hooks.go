package stream

import (
	"context"
	"errors"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// OnAck calls f with the value as it is here when a later step acks the element: because
// it was processed, dropped, skipped or moved. f runs before the source hears of the ack.
// If f panics, the subscription ends and the element is not acked.
func (s Stream[T]) OnAck(f func(T)) Stream[T] {
	return s.hook("OnAck", f != nil, alo.Outcome.Acked, func(v T, _ error) { f(v) })
}

// OnNack calls f with the value as it is here, and the cause, when a later step nacks the
// element and no later delegator takes it.
func (s Stream[T]) OnNack(f func(T, error)) Stream[T] {
	return s.hook("OnNack", f != nil, func(o alo.Outcome) bool { return o == alo.Nacked }, f)
}

// OnDiscard calls f with the value as it is here when the stream lets go of the element
// without having passed it anywhere: it was filtered out or skipped, and so is acked too,
// or it was left to be delivered again.
func (s Stream[T]) OnDiscard(f func(T)) Stream[T] {
	discarded := func(o alo.Outcome) bool { return o != alo.Processed && o != alo.Moved && o != alo.Nacked }
	return s.hook("OnDiscard", f != nil, discarded, func(v T, _ error) { f(v) })
}

func (s Stream[T]) hook(name string, given bool, wanted func(alo.Outcome) bool, f func(T, error)) Stream[T] {
	return intercept(s, func(sub *engine.Subscription, _ *engine.Element, v T, o alo.Outcome, err error) (alo.Outcome, error) {
		if wanted(o) {
			if broken := sub.Callback(name, func() { f(v, engine.CauseOf(err)) }); broken != nil {
				return alo.Failed, broken
			}
		}
		return o, err
	}).require(given, "%s was given a nil function", name)
}

// interceptor sees an element's outcome on its way to the source, and may change it.
type interceptor[T any] func(*engine.Subscription, *engine.Element, T, alo.Outcome, error) (alo.Outcome, error)

func intercept[T any](s Stream[T], f interceptor[T]) Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		op := &interception[T]{sub: e.Sub, f: f}
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			i := op.layers.Next()
			i.op, i.value = op, v
			next(seq, v, i.Cover(el, &i.element, i))
		})
	})
}

type interception[T any] struct {
	sub    *engine.Subscription
	f      interceptor[T]
	layers syncx.Slab[intercepted[T]]
}

type intercepted[T any] struct {
	element engine.Element
	engine.Link
	op    *interception[T]
	value T
}

func (i *intercepted[T]) Settled(o alo.Outcome, err error) {
	v := i.value
	i.value = *new(T) // the slab outlives the element
	i.Link.Settled(i.op.f(i.op.sub, &i.element, v, o, err))
}

// WithContext adds values to each element's context, for the steps after it. f derives a
// context from the one that it is given; only the values of the result are used. f is a step.
func (s Stream[T]) WithContext(f func(context.Context, T) context.Context, opts ...StepOption) Stream[T] {
	s, config := newStep(s, "WithContext", f, pure(opts))
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		layers := new(engine.ValueLayers)
		c := engine.NewCall(config, e, func(ctx context.Context, v T) (context.Context, error) {
			if ctx = f(ctx, v); ctx == nil {
				return nil, errNoContext
			}
			return ctx, nil
		})
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			if ctx, ok := c.Run(seq, v, el); ok {
				next(seq, v, layers.Add(ctx, el))
			}
		})
	})
}

var errNoContext = errors.New("the function returned a nil context")

// OnLaneEvent calls f with each event in the life of the lanes of the sources before it, as
// described for [lane.Listener]. It costs an element nothing. A flush of all lanes is left out,
// since f holds no elements. f only watches: it counts as [lane.Stateless].
func (s Stream[T]) OnLaneEvent(f func(context.Context, lane.Event) error) Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		return s.subscribe(e.Listening(listenerFunc(f)), next)
	}).require(f != nil, "OnLaneEvent was given a nil function")
}

type listenerFunc func(context.Context, lane.Event) error

func (f listenerFunc) HandleLaneEvent(ctx context.Context, event lane.Event) error {
	return f(ctx, event)
}
