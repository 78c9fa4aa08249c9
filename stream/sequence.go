package stream

import (
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
)

// sequence is one stretch of an ordered sequence, run by one goroutine at a time. An operator
// that hands elements to another goroutine continues their lane as a child.
type sequence struct {
	parent *sequence
	// halted lists the scopes of which an element was left unfinished here. No later element
	// of those may follow. A subscription's own scope stands for all of its lanes.
	halted atomic.Pointer[[]*lane]
	locals []local
	// worker is set while the goroutine that runs the lane belongs to a pool.
	worker *worker
}

// local is what one operator keeps for one lane.
type local struct{ operator, value any }

// localOf returns the operator's value for the lane, and creates it on first use.
// Only the lane's own goroutine may call it.
func localOf[O, V any](seq *sequence, operator *O, create func(*O, *sequence) *V) *V {
	for i := range seq.locals {
		if owner, ok := seq.locals[i].operator.(*O); ok && owner == operator {
			return seq.locals[i].value.(*V)
		}
	}
	value := create(operator, seq)
	seq.locals = append(seq.locals, local{operator, value})
	return value
}

func (seq *sequence) child() *sequence { return &sequence{parent: seq} }

// blocked reports whether st would overtake an element that was left unfinished.
func (seq *sequence) blocked(el *element) bool {
	halted := seq.halted.Load()
	return halted != nil && covers(*halted, el.lane)
}

// stopped reports whether the lane is halted for a scope that is still winding down.
func (seq *sequence) stopped() bool {
	halted := seq.halted.Load()
	return halted != nil && slices.ContainsFunc(*halted, func(l *lane) bool { return !l.closed.Load() })
}

func covers(halted []*lane, l *lane) bool {
	return slices.Contains(halted, l) || slices.Contains(halted, l.sub.all)
}

// halt blocks the elements that come after st, here and in the stretches before.
// The stretches after hold only earlier elements, which go on.
func (seq *sequence) halt(el *element) {
	l := el.lane
	if l.sub.all.interrupted() {
		l = l.sub.all
	} else if l == l.sub.all && el.outcome() == alo.Nacked {
		// It spans lanes, and a delegator took its members but for those of the lanes that have stopped.
		el.roots(func(root *element) {
			if root.lane.stopping() {
				seq.halt(root)
			}
		})
		return
	}
	for ; seq != nil; seq = seq.parent {
		for !seq.tryHalt(l) { //nolint:revive // a compare-and-swap loop
		}
	}
}

func (seq *sequence) tryHalt(l *lane) bool {
	old := seq.halted.Load()
	halted := []*lane{l}
	if old != nil {
		for _, h := range *old {
			if h != l && !h.closed.Load() {
				halted = append(halted, h)
			}
		}
	}
	return seq.halted.CompareAndSwap(old, &halted)
}

// settle settles st, and halts the lane if that leaves it unfinished.
func (seq *sequence) settle(el *element, o alo.Outcome, err error) {
	if o == alo.Abandoned || o == alo.Failed {
		seq.halt(el)
	}
	el.Settle(o, err)
	if o == alo.Nacked && el.unfinished() {
		seq.halt(el)
	}
}

func (seq *sequence) abandon(el *element) { seq.settle(el, alo.Abandoned, nil) }

// forward starts an element on a lane, unless it may no longer run there.
func forward[T any](seq *sequence, next sink[T], v T, el *element) {
	if seq.blocked(el) || el.lane.closed.Load() {
		el.Settle(alo.Abandoned, nil)
		return
	}
	next(seq, v, el)
}
