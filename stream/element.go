package stream

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/ctxkey"
)

// element is an element's settlement. A root stands for one message of a source. Any other
// state is a layer, which an operator puts over one or more parents to see how they end.
type element struct {
	word   atomic.Uint32 // the outcome, and movedBit
	lane   *lane
	origin Origin // told of the outcome; nil for the elements of FromSeq that nothing keeps
	root   bool
	valued bool // this state or an ancestor adds context values
}

const (
	outcomeMask = 0xff
	movedBit    = 0x100
)

// layer is the origin of a state that is not a root.
type layer interface {
	Origin
	parents() []*element
}

// valuer is an origin that adds values to the element's context.
type valuer interface{ value(key any) any }

// over makes s a layer whose first parent is parent.
func (el *element) over(parent *element, l layer) *element {
	el.lane, el.origin, el.valued = parent.lane, l, parent.valued
	return el
}

// Settle implements alo.Handle.
func (el *element) Settle(o alo.Outcome, err error) {
	if el.origin != nil || !o.Acked() {
		el.settle(o, err)
	}
}

func (el *element) settle(o alo.Outcome, err error) {
	if o < alo.Dropped || o > alo.Failed {
		return
	}
	if o != alo.Failed && el.lane.closed.Load() {
		o, err = alo.Abandoned, nil
	}
	for {
		word := el.word.Load()
		if word&outcomeMask != 0 {
			return
		}
		if el.word.CompareAndSwap(word, word|uint32(o)) {
			break
		}
	}
	if el.root {
		el.lane.settled(el, o, err)
	} else {
		el.origin.Settled(o, err)
	}
}

func (el *element) outcome() alo.Outcome { return alo.Outcome(el.word.Load() & outcomeMask) }

// claimMove reports whether the caller is the first to move this root's message.
func (el *element) claimMove() bool { return el.word.Or(movedBit)&movedBit == 0 }

// unfinished reports whether the element has been left for redelivery, so that the later
// elements of its lane must not overtake it.
func (el *element) unfinished() bool {
	switch o := el.outcome(); {
	case o == alo.Abandoned || o == alo.Failed:
		return true
	case o != alo.Nacked:
		return false
	case el.root:
		return el.lane.interrupted()
	}
	for _, parent := range el.origin.(layer).parents() {
		if parent.unfinished() {
			return true
		}
	}
	return false
}

// roots visits the messages behind the element.
func (el *element) roots(visit func(root *element)) {
	if el.root {
		visit(el)
		return
	}
	for _, parent := range el.origin.(layer).parents() {
		parent.roots(visit)
	}
}

func (el *element) message() (alo.Message, bool) {
	if el.origin == nil {
		return alo.Message{}, false
	}
	return el.origin.Message()
}

// intact reports whether this root's message still has the bytes that were received.
func (el *element) intact() bool {
	origin := el.origin
	if w, ok := origin.(*watch); ok {
		origin = w.Origin
	}
	shared, ok := origin.(SharedOrigin)
	return !ok || shared.Intact()
}

// priorAttempts returns the count of failed attempts that each step starts from. A batch has
// that of its worst member.
func (el *element) priorAttempts() (n int) {
	el.roots(func(root *element) {
		m, _ := root.message()
		n = max(n, delegate.PriorAttempts(m))
	})
	return n
}

// stopSignal returns a context that ends when the lane of any of the element's messages stops.
func (el *element) stopSignal() (_ context.Context, release func()) {
	if el.lane != el.lane.sub.all {
		return el.lane.stop, func() {}
	}
	ctx, cancel := context.WithCancel(el.lane.stop)
	stops := map[*lane]func() bool{}
	el.roots(func(root *element) {
		if stops[root.lane] == nil {
			stops[root.lane] = context.AfterFunc(root.lane.stop, cancel)
		}
		if root.lane.interrupted() {
			cancel()
		}
	})
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel()
	}
}

func addSaturated(a, b int) int { return a + min(b, math.MaxInt-a) }

// Context implements alo.Handle. The state is its own context, so that none is allocated.
func (el *element) Context() context.Context { return (*elementContext)(el) }

type elementContext element

type elementKey struct{}

func (c *elementContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *elementContext) Done() <-chan struct{}       { return c.lane.ctx.Done() }
func (c *elementContext) Err() error                  { return c.lane.ctx.Err() }

func (c *elementContext) Value(key any) any {
	el := (*element)(c)
	switch key.(type) {
	case elementKey:
		return el
	case failuresKey: // those of an earlier step, whose context WithContext has kept
		return nil
	case ctxkey.Source:
		if m, ok := el.message(); ok {
			return m
		}
		return nil
	case ctxkey.Propagator:
		if !el.valued { // every send asks, so spare it the walk
			return el.lane.sub.run.propagator
		}
	}
	for at := el; at.valued; at = at.origin.(layer).parents()[0] {
		if v, ok := at.origin.(valuer); ok {
			if value := v.value(key); value != nil {
				return value
			}
		}
		if at.root {
			break
		}
	}
	return el.lane.ctx.Value(key)
}

// failuresKey is the context key of the failures that came before a repeated attempt.
type failuresKey struct{}

// FailedAttempts returns how often the step that ctx belongs to has failed on its element so
// far, starting from the message's x-failed-attempts header. It is 0 outside a step.
func FailedAttempts(ctx context.Context) int {
	el, ok := ctx.Value(elementKey{}).(*element)
	if !ok {
		return 0
	}
	failures, _ := ctx.Value(failuresKey{}).(int)
	return addSaturated(el.priorAttempts(), failures)
}
