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

// state is an element's settlement. A root stands for one message of a source. Any other
// state is a layer, which an operator puts over one or more parents to see how they end.
type state struct {
	word   atomic.Uint32 // the outcome, and movedBit
	scope  *scope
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
	parents() []*state
}

// valuer is an origin that adds values to the element's context.
type valuer interface{ value(key any) any }

// over makes s a layer whose first parent is parent.
func (s *state) over(parent *state, l layer) *state {
	s.scope, s.origin, s.valued = parent.scope, l, parent.valued
	return s
}

// Settle implements alo.Handle.
func (s *state) Settle(o alo.Outcome, err error) {
	if s.origin != nil || !o.Acked() {
		s.settle(o, err)
	}
}

func (s *state) settle(o alo.Outcome, err error) {
	if o < alo.Dropped || o > alo.Failed {
		return
	}
	if o != alo.Failed && s.scope.closed.Load() {
		o, err = alo.Abandoned, nil
	}
	for {
		word := s.word.Load()
		if word&outcomeMask != 0 {
			return
		}
		if s.word.CompareAndSwap(word, word|uint32(o)) {
			break
		}
	}
	if s.root {
		s.scope.settled(s, o, err)
	} else {
		s.origin.Settled(o, err)
	}
}

func (s *state) outcome() alo.Outcome { return alo.Outcome(s.word.Load() & outcomeMask) }

// claimMove reports whether the caller is the first to move this root's message.
func (s *state) claimMove() bool { return s.word.Or(movedBit)&movedBit == 0 }

// left reports whether the element has been left for redelivery, so that the later
// elements of its lane must not overtake it.
func (s *state) left() bool {
	switch o := s.outcome(); {
	case o == alo.Abandoned || o == alo.Failed:
		return true
	case o != alo.Nacked:
		return false
	case s.root:
		return s.scope.interrupted()
	}
	for _, parent := range s.origin.(layer).parents() {
		if parent.left() {
			return true
		}
	}
	return false
}

// roots visits the messages behind the element.
func (s *state) roots(visit func(root *state)) {
	if s.root {
		visit(s)
		return
	}
	for _, parent := range s.origin.(layer).parents() {
		parent.roots(visit)
	}
}

func (s *state) message() (alo.Message, bool) {
	if s.origin == nil {
		return alo.Message{}, false
	}
	return s.origin.Message()
}

// intact reports whether this root's message still has the bytes that were received.
func (s *state) intact() bool {
	origin := s.origin
	if w, ok := origin.(*watch); ok {
		origin = w.Origin
	}
	shared, ok := origin.(SharedOrigin)
	return !ok || shared.Intact()
}

// priorAttempts returns the count of failed attempts that each step starts from. A batch has
// that of its worst member.
func (s *state) priorAttempts() (n int) {
	s.roots(func(root *state) {
		m, _ := root.message()
		n = max(n, delegate.PriorAttempts(m))
	})
	return n
}

// stopSignal returns a context that ends when the lane of any of the element's messages stops.
func (s *state) stopSignal() (_ context.Context, release func()) {
	if s.scope != s.scope.sub.scope {
		return s.scope.stop, func() {}
	}
	ctx, cancel := context.WithCancel(s.scope.stop)
	stops := map[*scope]func() bool{}
	s.roots(func(root *state) {
		if stops[root.scope] == nil {
			stops[root.scope] = context.AfterFunc(root.scope.stop, cancel)
		}
		if root.scope.interrupted() {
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
func (s *state) Context() context.Context { return (*elementContext)(s) }

type elementContext state

type stateKey struct{}

func (c *elementContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *elementContext) Done() <-chan struct{}       { return c.scope.ctx.Done() }
func (c *elementContext) Err() error                  { return c.scope.ctx.Err() }

func (c *elementContext) Value(key any) any {
	s := (*state)(c)
	switch key.(type) {
	case stateKey:
		return s
	case failuresKey: // those of an earlier step, whose context WithContext has kept
		return nil
	case ctxkey.Source:
		if m, ok := s.message(); ok {
			return m
		}
		return nil
	case ctxkey.Propagator:
		if !s.valued { // every send asks, so spare it the walk
			return s.scope.sub.run.propagator
		}
	}
	for at := s; at.valued; at = at.origin.(layer).parents()[0] {
		if v, ok := at.origin.(valuer); ok {
			if value := v.value(key); value != nil {
				return value
			}
		}
		if at.root {
			break
		}
	}
	return s.scope.ctx.Value(key)
}

// failuresKey is the context key of the failures that came before a repeated attempt.
type failuresKey struct{}

// FailedAttempts returns how often the step that ctx belongs to has failed on its element so
// far, starting from the message's x-failed-attempts header. It is 0 outside a step.
func FailedAttempts(ctx context.Context) int {
	s, ok := ctx.Value(stateKey{}).(*state)
	if !ok {
		return 0
	}
	failures, _ := ctx.Value(failuresKey{}).(int)
	return addSaturated(s.priorAttempts(), failures)
}
