package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// callSlot says which step a sequence is in, and with which element. Only a supervised run
// fills it in, so that a hung element can be named and evicted.
type callSlot struct {
	step   atomic.Pointer[step] // nil between calls
	el     atomic.Pointer[Element]
	listed atomic.Bool
	wait   atomic.Pointer[callWait] // set between attempts
}

// callWait is an element's wait for its next attempt.
type callWait struct {
	el  *Element
	end context.CancelFunc
}

// awaitWake returns a context for el's wait, which ends with stop or at a call of wake.
func (c *callSlot) awaitWake(stop context.Context, el *Element) (_ context.Context, release func()) {
	ctx, end := context.WithCancel(stop)
	c.wait.Store(&callWait{el, end})
	return ctx, func() {
		c.wait.Store(nil)
		end()
	}
}

// wake ends the wait of an element that has been evicted, and reports whether there was one.
func (c *callSlot) wake(el *Element) bool {
	w := c.wait.Load()
	if w == nil || w.el != el {
		return false
	}
	w.end()
	return true
}

// enter notes a call of s, or a wait between its attempts. The caller must pass the result to leave.
func (c *callSlot) enter(s *step, el *Element) (outer *step) {
	if c.el.Load() != el {
		c.el.Store(el)
	}
	outer = c.step.Swap(s)
	if !c.listed.Load() && !c.listed.Swap(true) {
		s.calls.add(c)
	}
	return outer
}

func (c *callSlot) leave(outer *step) {
	if c.step.Store(outer); outer == nil {
		c.el.Store(nil) // or an idle sequence would keep the memory of its last message
	}
}

// call is an element in a step.
type call struct {
	slot  *callSlot
	step  *step
	el    *Element
	since time.Time // when a sample first saw it
}

// going reports whether the element is still in the step.
func (c call) going() bool { return c.slot.step.Load() == c.step && c.slot.el.Load() == c.el }

// callList has the slots of a run's sequences that have lately been in use.
type callList struct {
	mu    sync.Mutex
	calls []call
}

func (l *callList) add(slot *callSlot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, call{slot: slot})
}

// sample returns the calls that are under way, the longest first, and forgets the idle slots.
func (l *callList) sample() []call {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, kept := time.Now(), l.calls[:0]
	for _, c := range l.calls {
		// The slot is struck off before it is looked at, so that a call which begins now either
		// is seen here or lists it again.
		c.slot.listed.Store(false)
		s, el := c.slot.step.Load(), c.slot.el.Load()
		if s == nil || el == nil || c.slot.listed.Swap(true) {
			continue
		}
		if s != c.step || el != c.el {
			c.step, c.el, c.since = s, el, now
		}
		kept = append(kept, c)
	}
	clear(l.calls[len(kept):])
	l.calls = kept
	return slices.SortedStableFunc(slices.Values(kept), func(a, b call) int { return a.since.Compare(b.since) })
}
