package stream

import (
	"context"
	"iter"
	"slices"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// FromSeq returns a finite stream of the values of seq, in one lane. Each subscription
// iterates anew. A nack that no delegator takes is emitted.
func FromSeq[T any](seq iter.Seq[T]) Stream[T] {
	return fromLoop(true, func(out *engine.Outlet[T], in *engine.Inlet[T]) bool {
		if out.Env.Inline && in.Run.Monitor == nil {
			return pushInline(in, seq)
		}
		var deliveries syncx.Slab[engine.Delivery]
		origin := plainOrigin{out.Env.Sub}
		for v := range seq {
			if !in.Push(v, deliveries.Next(), origin) {
				return false
			}
		}
		return true
	}).require(seq != nil, "FromSeq was given a nil sequence")
}

// pushInline is Push for elements that nobody acks, keeps or counts. One state serves
// until an element is left unfinished.
func pushInline[T any](in *engine.Inlet[T], seq iter.Seq[T]) bool {
	l := in.Lane
	el := &engine.Element{Lane: l, Root: true}
	for v := range seq {
		if l.Interrupted() {
			return false
		}
		in.Next(&in.Seq, v, el)
		if el.Word.Load() != 0 {
			el = &engine.Element{Lane: l, Root: true}
		}
	}
	return true
}

// FromAlos returns a finite stream of the given elements, in one lane. Each subscription
// starts from the first. An element is acked or nacked as the stream decides, and one that
// is left unfinished is not settled at all.
func FromAlos[T any](elements ...alo.Alo[T]) Stream[T] {
	elements = slices.Clone(elements)
	return fromLoop(true, func(out *engine.Outlet[T], in *engine.Inlet[T]) bool {
		var origins syncx.Slab[aloOrigin]
		for _, a := range elements {
			if o := origins.Next().of(out.Env.Sub, a.Handle()); !in.Push(a.Value(), &o.Delivery, o) {
				return false
			}
		}
		return true
	}).require(!slices.ContainsFunc(elements, func(a alo.Alo[T]) bool { return a.Handle() == nil }),
		"FromAlos was given the zero Alo")
}

// fromLoop returns the stream of one lane. loop reports whether it reached its end.
func fromLoop[T any](finite bool, loop func(*engine.Outlet[T], *engine.Inlet[T]) bool) Stream[T] {
	source := func(ctx context.Context, outlet *broker.Outlet[T]) error {
		out := (*engine.Outlet[T])(outlet)
		if finite {
			out.MarkFinite()
		}
		if err := out.Start(ctx, delegate.Subscription{}); err != nil {
			return err
		}
		in := out.Open(lane.Info{Partition: -1})
		in.Lane.Uncounted = finite && out.Env.Inline
		ended := make(chan bool, 1)
		out.Go(func() { ended <- loop(out, in) })
		out.Drain()
		if len(ended) == 1 && <-ended {
			return nil
		}
		return ctx.Err()
	}
	return FromSource(func() broker.Source[T] { return source })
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
	a.Element.Valued = handle != nil && handle.Context() != context.Background()
	return a
}

func (a *aloOrigin) Value(key any) any {
	if a.handle == nil {
		return nil
	}
	return context.WithoutCancel(a.handle.Context()).Value(key)
}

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
