package stream

import (
	"context"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
)

// operatorHandle is the handle of an element inside a custom operator.
type operatorHandle interface {
	alo.Handle
	place() *position
	input() any
}

// position is where an element stands in its lane.
type position struct {
	el     *engine.Element
	track  *operatorSequence
	number int64
	tried  atomic.Bool
}

type operatorElement[T any] struct {
	at    position
	value T
}

func (h *operatorElement[T]) place() *position { return &h.at }

func (h *operatorElement[T]) input() any { return h.value }

func (h *operatorElement[T]) Context() context.Context { return h.at.el.Context() }

func (h *operatorElement[T]) Settle(o alo.Outcome, err error) {
	if h.at.el.Outcome() == 0 {
		h.at.track.work.Settle(h.at.el, o, err)
		h.at.noteHalt()
	}
}

// noteHalt records an element that was left unfinished, so that only earlier ones go on.
func (p *position) noteHalt() {
	for p.el.Unfinished() {
		if first := p.track.haltedAt.Load(); first <= p.number || p.track.haltedAt.CompareAndSwap(first, p.number) {
			return
		}
	}
}

// derived returns an element that stands in p's place.
func derived[U any](p *position, value U, el *engine.Element) alo.Alo[U] {
	h := &operatorElement[U]{value: value, at: position{el: el, track: p.track, number: p.number}}
	h.at.tried.Store(p.tried.Load())
	return alo.Of(value, h)
}

// Join returns one element that stands for all of members, like a batch: it settles them all,
// and a move moves them all. It continues the lane of the first. It is for use in an
// [Operator], and returns the zero Alo unless there are members and all were pushed to one.
func Join[T, U any](value U, members ...alo.Alo[T]) alo.Alo[U] {
	states := make([]*engine.Element, len(members))
	for i, member := range members {
		h, ok := member.Handle().(operatorHandle)
		if !ok {
			return alo.Alo[U]{}
		}
		states[i] = h.place().el
	}
	if len(states) == 0 {
		return alo.Alo[U]{}
	}
	return derived(members[0].Handle().(operatorHandle).place(), value, engine.Join(states))
}

// Split returns one child of parent for each value, as [FlatMap] does: the parent is settled
// after the last of them. Without values it acks the parent. It is for use in an [Operator],
// and returns zero Alos unless parent was pushed to one.
func Split[T, U any](parent alo.Alo[T], values ...U) []alo.Alo[U] {
	children := make([]alo.Alo[U], len(values))
	h, ok := parent.Handle().(operatorHandle)
	if !ok {
		return children
	}
	p := h.place()
	f := &engine.Family{Link: engine.Link{Parent: [1]*engine.Element{p.el}}, Seq: p.track.work, Pending: len(values) + 1}
	for i, v := range values {
		children[i] = derived(p, v, new(engine.Element).Over(p.el, f))
	}
	f.Settled(alo.Dropped, nil)
	return children
}
