package engine

import (
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
)

// Sequence is one stretch of an ordered sequence, run by one goroutine at a time. An operator
// that hands elements to another goroutine continues their lane as a child.
type Sequence struct {
	parent *Sequence
	// Halted lists the scopes of which an element was left unfinished here. No later element
	// of those may follow. A subscription's own scope stands for all of its lanes.
	Halted atomic.Pointer[[]*Lane]
	locals []local
	// Worker is set while the goroutine that runs the lane belongs to a pool.
	Worker *Worker
}

// local is what one operator keeps for one lane.
type local struct{ operator, value any }

// LocalOf returns the operator's value for the lane, and creates it on first use.
// Only the lane's own goroutine may call it.
func LocalOf[O, V any](seq *Sequence, operator *O, create func(*O, *Sequence) *V) *V {
	for i := range seq.locals {
		if owner, ok := seq.locals[i].operator.(*O); ok && owner == operator {
			return seq.locals[i].value.(*V)
		}
	}
	value := create(operator, seq)
	seq.locals = append(seq.locals, local{operator, value})
	return value
}

func (seq *Sequence) Child() *Sequence { return &Sequence{parent: seq} }

// Blocked reports whether st would overtake an element that was left unfinished.
func (seq *Sequence) Blocked(el *Element) bool {
	halted := seq.Halted.Load()
	return halted != nil && covers(*halted, el.Lane)
}

// Stopped reports whether the lane is halted for a scope that is still winding down.
func (seq *Sequence) Stopped() bool {
	halted := seq.Halted.Load()
	return halted != nil && slices.ContainsFunc(*halted, func(l *Lane) bool { return !l.closed.Load() })
}

func covers(halted []*Lane, l *Lane) bool {
	return slices.Contains(halted, l) || slices.Contains(halted, l.sub.All)
}

// Halt blocks the elements that come after st, here and in the stretches before.
// The stretches after hold only earlier elements, which go on.
func (seq *Sequence) Halt(el *Element) {
	l := el.Lane
	if l.sub.All.Interrupted() {
		l = l.sub.All
	} else if l == l.sub.All && el.Outcome() == alo.Nacked {
		// It spans lanes, and a delegator took its members but for those of the lanes that have stopped.
		el.roots(func(root *Element) {
			if root.Lane.Stopping() {
				seq.Halt(root)
			}
		})
		return
	}
	for ; seq != nil; seq = seq.parent {
		for !seq.tryHalt(l) { //nolint:revive // a compare-and-swap loop
		}
	}
}

func (seq *Sequence) tryHalt(l *Lane) bool {
	old := seq.Halted.Load()
	halted := []*Lane{l}
	if old != nil {
		for _, h := range *old {
			if h != l && !h.closed.Load() {
				halted = append(halted, h)
			}
		}
	}
	return seq.Halted.CompareAndSwap(old, &halted)
}

// Settle settles st, and halts the lane if that leaves it unfinished.
func (seq *Sequence) Settle(el *Element, o alo.Outcome, err error) {
	if o == alo.Abandoned || o == alo.Failed {
		seq.Halt(el)
	}
	el.Settle(o, err)
	if o == alo.Nacked && el.Unfinished() {
		seq.Halt(el)
	}
}

func (seq *Sequence) Abandon(el *Element) { seq.Settle(el, alo.Abandoned, nil) }

// Forward starts an element on a lane, unless it may no longer run there.
func Forward[T any](seq *Sequence, next Sink[T], v T, el *Element) {
	if seq.Blocked(el) || el.Lane.closed.Load() {
		el.Settle(alo.Abandoned, nil)
		return
	}
	next(seq, v, el)
}
