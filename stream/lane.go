package stream

import (
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
)

// lane is one stretch of an ordered sequence, run by one goroutine at a time. An operator
// that hands elements to another goroutine continues their lane as a child.
type lane struct {
	parent *lane
	// halted lists the scopes of which an element was left unfinished here. No later element
	// of those may follow. A subscription's own scope stands for all of its lanes.
	halted atomic.Pointer[[]*scope]
	locals []local
	// worker is set while the goroutine that runs the lane belongs to a pool.
	worker *worker
}

// local is what one operator keeps for one lane.
type local struct{ operator, value any }

// localOf returns the operator's value for the lane, and creates it on first use.
// Only the lane's own goroutine may call it.
func localOf[O, V any](l *lane, operator *O, create func(*O, *lane) *V) *V {
	for i := range l.locals {
		if owner, ok := l.locals[i].operator.(*O); ok && owner == operator {
			return l.locals[i].value.(*V)
		}
	}
	value := create(operator, l)
	l.locals = append(l.locals, local{operator, value})
	return value
}

func (l *lane) child() *lane { return &lane{parent: l} }

// blocked reports whether st would overtake an element that was left unfinished.
func (l *lane) blocked(st *state) bool {
	halted := l.halted.Load()
	return halted != nil && covers(*halted, st.scope)
}

// stopped reports whether the lane is halted for a scope that is still winding down.
func (l *lane) stopped() bool {
	halted := l.halted.Load()
	return halted != nil && slices.ContainsFunc(*halted, func(sc *scope) bool { return !sc.closed.Load() })
}

func covers(halted []*scope, sc *scope) bool {
	return slices.Contains(halted, sc) || slices.Contains(halted, sc.sub.scope)
}

// halt blocks the elements that come after st, here and in the stretches before.
// The stretches after hold only earlier elements, which go on.
func (l *lane) halt(st *state) {
	sc := st.scope
	if sc.sub.scope.interrupted() {
		sc = sc.sub.scope
	} else if sc == sc.sub.scope && st.outcome() == alo.Nacked {
		// It spans lanes, and a delegator took its members but for those of the lanes that have stopped.
		st.roots(func(root *state) {
			if root.scope.stopping() {
				l.halt(root)
			}
		})
		return
	}
	for ; l != nil; l = l.parent {
		for !l.tryHalt(sc) { //nolint:revive // a compare-and-swap loop
		}
	}
}

func (l *lane) tryHalt(sc *scope) bool {
	old := l.halted.Load()
	halted := []*scope{sc}
	if old != nil {
		for _, h := range *old {
			if h != sc && !h.closed.Load() {
				halted = append(halted, h)
			}
		}
	}
	return l.halted.CompareAndSwap(old, &halted)
}

// settle settles st, and halts the lane if that leaves it unfinished.
func (l *lane) settle(st *state, o alo.Outcome, err error) {
	if o == alo.Abandoned || o == alo.Failed {
		l.halt(st)
	}
	st.Settle(o, err)
	if o == alo.Nacked && st.left() {
		l.halt(st)
	}
}

func (l *lane) abandon(st *state) { l.settle(st, alo.Abandoned, nil) }

// forward starts an element on a lane, unless it may no longer run there.
func forward[T any](l *lane, next sink[T], v T, st *state) {
	if l.blocked(st) || st.scope.closed.Load() {
		st.Settle(alo.Abandoned, nil)
		return
	}
	next(l, v, st)
}
