package stream

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// FromSeq returns a finite stream of the values of seq, in one lane. Each subscription
// iterates anew. A nack that no delegator takes is emitted.
func FromSeq[T any](seq iter.Seq[T]) Stream[T] {
	return fromFinite(func(sub *engine.Subscription, in *engine.Inlet[T]) bool {
		if in.SkipCounting() {
			return in.PushUncounted(seq)
		}
		var deliveries syncx.Slab[engine.Delivery]
		origin := plainOrigin{sub}
		for v := range seq {
			if !in.Push(v, deliveries.Next(), origin) {
				return false
			}
		}
		return true
	}).require(seq != nil, "FromSeq was given a nil sequence")
}

// FromAlos returns a finite stream of the given elements, in one lane. Each subscription
// starts from the first. An element is acked or nacked as the stream decides, and one that
// is left unfinished is not settled at all.
func FromAlos[T any](elements ...alo.Alo[T]) Stream[T] {
	elements = slices.Clone(elements)
	return fromFinite(func(sub *engine.Subscription, in *engine.Inlet[T]) bool {
		var origins syncx.Slab[aloOrigin]
		for _, a := range elements {
			if o := origins.Next().of(sub, a.Handle()); !in.Push(a.Value(), &o.Delivery, o) {
				return false
			}
		}
		return true
	}).require(!slices.ContainsFunc(elements, func(a alo.Alo[T]) bool { return a.Handle() == nil }),
		"FromAlos was given the zero Alo")
}

// fromFinite returns the stream of one lane that cannot be rewound. push reports whether it reached its end.
func fromFinite[T any](push func(*engine.Subscription, *engine.Inlet[T]) bool) Stream[T] {
	return fromLane(true, func(out *engine.Outlet[T], in *engine.Inlet[T], ended *atomic.Bool) {
		out.Go(func() { ended.Store(push(out.Subscription(), in)) })
	})
}

// fromLane returns the stream of one lane. What start starts sets ended if it reaches the end of the input.
func fromLane[T any](finite bool, start func(_ *engine.Outlet[T], _ *engine.Inlet[T], ended *atomic.Bool)) Stream[T] {
	source := func(ctx context.Context, out *engine.Outlet[T]) error {
		if finite {
			out.MarkFinite()
		}
		if err := out.Start(ctx, delegate.Subscription{}); err != nil {
			return err
		}
		var ended atomic.Bool
		start(out, out.Open(lane.Info{Partition: -1}), &ended)
		if out.Drain(); ended.Load() {
			return nil
		}
		return ctx.Err()
	}
	return fromOutlet(func() func(context.Context, *engine.Outlet[T]) error { return source })
}

// plainOrigin is the origin of a value that has no ack of its own.
type plainOrigin struct{ sub *engine.Subscription }

func (plainOrigin) Message() (alo.Message, bool) { return alo.Message{}, false }

func (p plainOrigin) Settled(o alo.Outcome, err error) {
	if o == alo.Nacked {
		p.sub.Fail(err)
	}
}

// aloOrigin is the origin of an element that the user made. Without a handle it is plain.
type aloOrigin struct {
	engine.Delivery
	plainOrigin
	handle alo.Handle
}

func (a *aloOrigin) of(sub *engine.Subscription, handle alo.Handle) *aloOrigin {
	a.sub, a.handle = sub, handle
	if handle != nil && handle.Context() != context.Background() {
		a.AddValues()
	}
	return a
}

func (a *aloOrigin) Value(key any) any {
	if a.handle == nil {
		return nil
	}
	return context.WithoutCancel(a.handle.Context()).Value(key)
}

// Outer implements broker.RelayedOrigin.
func (a *aloOrigin) Outer() alo.Handle { return a.handle }

func (a *aloOrigin) Message() (alo.Message, bool) {
	if a.handle == nil {
		return alo.Message{}, false
	}
	return alo.SourceOf(a.handle.Context())
}

func (a *aloOrigin) Settled(o alo.Outcome, err error) {
	switch {
	case a.handle == nil:
		a.plainOrigin.Settled(o, err)
	case o <= alo.Nacked:
		_ = a.sub.Callback("an element's ack or nack", func() { a.handle.Settle(o, engine.CauseOf(err)) })
	}
}
