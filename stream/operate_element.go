package stream

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
)

// operatorHandle is the handle of an element inside a custom operator.
type operatorHandle interface {
	alo.Handle
	position() *position
	input() any
}

// unwrap returns the stream's own handle behind one that an operator has given, and its element.
func unwrap(given alo.Handle) (operatorHandle, *engine.Element, bool) {
	inner := given
	for {
		wrapper, ok := inner.(interface{ Unwrap() alo.Handle })
		if !ok {
			break
		}
		inner = wrapper.Unwrap()
	}
	h, ok := inner.(operatorHandle)
	switch {
	case !ok:
		return nil, nil, false
	case inner != given:
		return h, h.position().seq.values.Add(given.Context(), h.position().el), true
	}
	return h, h.position().el, true
}

// position is where an element stands in its lane.
type position struct {
	el     *engine.Element
	seq    *operatorSequence
	number int64
	tried  atomic.Bool
}

type operatorElement[T any] struct {
	at    position
	value T
}

func (h *operatorElement[T]) position() *position { return &h.at }

func (h *operatorElement[T]) input() any { return h.value }

func (h *operatorElement[T]) Context() context.Context { return h.at.el.Context() }

func (h *operatorElement[T]) Settle(o alo.Outcome, err error) {
	if h.at.el.Outcome() == 0 {
		h.at.seq.Steps.Settle(h.at.el, o, err)
		h.at.noteHalt()
	}
}

// noteHalt records an element that was left unfinished, so that only earlier ones go on.
func (p *position) noteHalt() {
	for p.el.Unfinished() {
		if first := p.seq.haltedAt.Load(); first <= p.number || p.seq.haltedAt.CompareAndSwap(first, p.number) {
			return
		}
	}
}

// derived returns an element that stands in p's place.
func derived[U any](p *position, value U, el *engine.Element) alo.Alo[U] {
	h := &operatorElement[U]{value: value, at: position{el: el, seq: p.seq, number: p.number}}
	h.at.tried.Store(p.tried.Load())
	return alo.Of(value, h)
}

// Join returns one element that stands for all of members, like a batch: it settles them all,
// and a move moves them all. It continues the lane of the first. It is for use in an
// [Operator], and returns the zero Alo unless there are members and all were pushed to one.
func Join[T, U any](value U, members ...alo.Alo[T]) alo.Alo[U] {
	var first operatorHandle
	elements := make([]*engine.Element, len(members))
	for i, member := range members {
		h, el, ok := unwrap(member.Handle())
		if !ok {
			return alo.Alo[U]{}
		}
		first, elements[i] = cmp.Or(first, h), el
	}
	if first == nil {
		return alo.Alo[U]{}
	}
	return derived(first.position(), value, engine.Join(elements))
}

// Split returns one child of parent for each value, as [FlatMap] does: the parent is settled
// after the last of them. Without values it acks the parent. It is for use in an [Operator],
// and returns zero Alos unless parent was pushed to one.
func Split[T, U any](parent alo.Alo[T], values ...U) []alo.Alo[U] {
	children := make([]alo.Alo[U], len(values))
	h, el, ok := unwrap(parent.Handle())
	if !ok {
		return children
	}
	p := h.position()
	family := p.seq.families.Begin(p.seq.Steps, el)
	for i, v := range values {
		children[i] = derived(p, v, family.Child())
	}
	family.End()
	return children
}

// MessageOutcome returns what has become of the message behind an element, or 0 while that is pending. After a
// [FlatMap] or a [Tee] it is the worst outcome of all the message's elements, and for a batch that of all its
// messages. It returns 0 unless the element was pushed to an [Operator].
func (*Stage[U]) MessageOutcome(element alo.Handle) alo.Outcome {
	_, el, ok := unwrap(element)
	if !ok {
		return 0
	}
	return el.MessageOutcome()
}
