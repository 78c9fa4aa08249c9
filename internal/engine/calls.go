package engine

import (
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

func (c *callSlot) leave(outer *step) { c.step.Store(outer) }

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
		if s == nil || c.slot.listed.Swap(true) {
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
