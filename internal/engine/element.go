package engine

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/ctxkey"
)

// Element is an element's settlement. A root stands for one message of a source. Any other
// state is a layer, which an operator puts over one or more parents to see how they end.
type Element struct {
	Word   atomic.Uint32 // the outcome, and movedBit
	Lane   *Lane
	origin Origin // told of the outcome; nil for the elements of FromSeq that nothing keeps
	Root   bool
	Valued bool // this state or an ancestor adds context values
}

const (
	outcomeMask = 0xff
	movedBit    = 0x100
)

// layer is the origin of a state that is not a root.
type layer interface {
	Origin
	parents() []*Element
}

// valuer is an origin that adds values to the element's context.
type valuer interface{ Value(key any) any }

// Over makes s a layer whose first parent is parent.
func (el *Element) Over(parent *Element, l layer) *Element {
	el.Lane, el.origin, el.Valued = parent.Lane, l, parent.Valued
	return el
}

// Settle implements alo.Handle.
func (el *Element) Settle(o alo.Outcome, err error) {
	if el.origin != nil || !o.Acked() {
		el.settle(o, err)
	}
}

func (el *Element) settle(o alo.Outcome, err error) {
	if o < alo.Dropped || o > alo.Failed {
		return
	}
	if o != alo.Failed && el.Lane.closed.Load() {
		o, err = alo.Abandoned, nil
	}
	for {
		word := el.Word.Load()
		if word&outcomeMask != 0 {
			return
		}
		if el.Word.CompareAndSwap(word, word|uint32(o)) {
			break
		}
	}
	if el.Root {
		el.Lane.settled(el, o, err)
	} else {
		el.origin.Settled(o, err)
	}
}

func (el *Element) Outcome() alo.Outcome { return alo.Outcome(el.Word.Load() & outcomeMask) }

// claimMove reports whether the caller is the first to move this root's message.
func (el *Element) claimMove() bool { return el.Word.Or(movedBit)&movedBit == 0 }

// Unfinished reports whether the element has been left for redelivery, so that the later
// elements of its lane must not overtake it.
func (el *Element) Unfinished() bool {
	switch o := el.Outcome(); {
	case o == alo.Abandoned || o == alo.Failed:
		return true
	case o != alo.Nacked:
		return false
	case el.Root:
		return el.Lane.Interrupted()
	}
	for _, parent := range el.origin.(layer).parents() {
		if parent.Unfinished() {
			return true
		}
	}
	return false
}

// roots visits the messages behind the element.
func (el *Element) roots(visit func(root *Element)) {
	if el.Root {
		visit(el)
		return
	}
	for _, parent := range el.origin.(layer).parents() {
		parent.roots(visit)
	}
}

func (el *Element) message() (alo.Message, bool) {
	if el.origin == nil {
		return alo.Message{}, false
	}
	return el.origin.Message()
}

// intact reports whether this root's message still has the bytes that were received.
func (el *Element) intact() bool {
	origin := el.origin
	if w, ok := origin.(*watch); ok {
		origin = w.Origin
	}
	shared, ok := origin.(interface{ Intact() bool })
	return !ok || shared.Intact()
}

// priorAttempts returns the count of failed attempts that each step starts from. A batch has
// that of its worst member.
func (el *Element) priorAttempts() (n int) {
	el.roots(func(root *Element) {
		m, _ := root.message()
		n = max(n, delegate.PriorAttempts(m))
	})
	return n
}

// stopSignal returns a context that ends when the lane of any of the element's messages stops.
func (el *Element) stopSignal() (_ context.Context, release func()) {
	if el.Lane != el.Lane.sub.All {
		return el.Lane.Stop, func() {}
	}
	ctx, cancel := context.WithCancel(el.Lane.Stop)
	stops := map[*Lane]func() bool{}
	el.roots(func(root *Element) {
		if stops[root.Lane] == nil {
			stops[root.Lane] = context.AfterFunc(root.Lane.Stop, cancel)
		}
		if root.Lane.Interrupted() {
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
func (el *Element) Context() context.Context { return (*elementContext)(el) }

type elementContext Element

type elementKey struct{}

func (c *elementContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *elementContext) Done() <-chan struct{} { return c.Lane.ctx.Done() }

func (c *elementContext) Err() error { return c.Lane.ctx.Err() }

func (c *elementContext) Value(key any) any {
	el := (*Element)(c)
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
		if !el.Valued { // every send asks, so spare it the walk
			return el.Lane.sub.Run.Propagator
		}
	}
	for at := el; at.Valued; at = at.origin.(layer).parents()[0] {
		if v, ok := at.origin.(valuer); ok {
			if value := v.Value(key); value != nil {
				return value
			}
		}
		if at.Root {
			break
		}
	}
	return el.Lane.ctx.Value(key)
}

// failuresKey is the context key of the failures that came before a repeated attempt.
type failuresKey struct{}

// FailedAttempts returns how often the step that ctx belongs to has failed on its element so
// far, starting from the message's x-failed-attempts header. It is 0 outside a step.
func FailedAttempts(ctx context.Context) int {
	el, ok := ctx.Value(elementKey{}).(*Element)
	if !ok {
		return 0
	}
	failures, _ := ctx.Value(failuresKey{}).(int)
	return addSaturated(el.priorAttempts(), failures)
}
