package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

// Element is an element without its value: its settlement and its context. A root stands for one
// message of a source. Any other is a layer, which an operator puts over one or more parents to
// see how they end.
type Element struct {
	word   atomic.Uint32 // the outcome, and the bits below
	root   bool
	valued bool // this element or an ancestor adds context values
	// generated is set for a root that an operator has made, with no message of the source behind it.
	generated bool
	lane      *Lane
	origin    Origin // told of the outcome; nil for the elements of FromSeq that nothing keeps
}

const (
	outcomeMask = 0xff
	movedBit    = 0x100 // a move has this root's letter
	letteredBit = 0x200 // and it has been confirmed
	evictedBit  = 0x400 // only an eviction may ack this root
)

// Origin is told how an element ends. For a root it is the source's broker.Origin.
type Origin = interface {
	Settled(alo.Outcome, error)
	Message() (alo.Message, bool)
}

// Layer is the origin of an element that is not a root. It embeds a [Link].
type Layer interface {
	Origin
	parents() []*Element
}

// Lane returns the element's lane. If it spans several, that is the one that stands for all.
func (el *Element) Lane() *Lane { return el.lane }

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
	if o != alo.Failed && el.lane.closed.Load() {
		o, err = alo.Abandoned, nil
	}
	for {
		word := el.word.Load()
		if word&outcomeMask != 0 || o.Acked() && reserved(word, err) {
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

// Outcome returns what has become of the element, or 0 while it is pending.
func (el *Element) Outcome() alo.Outcome { return alo.Outcome(el.word.Load() & outcomeMask) }

// reserved reports whether a root with this word belongs to an eviction, which err is not from.
func reserved(word uint32, err error) bool {
	return word&evictedBit != 0 && !errors.Is(err, fault.ErrEvicted)
}

// claim sets a bit of the word, unless refuses returns true. It reports whether it has.
func (el *Element) claim(bit uint32, refuses func(word uint32) bool) bool {
	for {
		word := el.word.Load()
		if word&bit != 0 || refuses(word) {
			return false
		}
		if el.word.CompareAndSwap(word, word|bit) {
			return true
		}
	}
}

// claimMove reports whether the caller, whose element has failed with err, is the one to move this root's message.
func (el *Element) claimMove(err error) bool {
	return el.claim(movedBit, func(word uint32) bool { return reserved(word, err) })
}

// claimEviction reports false if the root is being evicted already, or waits for its letter.
func (el *Element) claimEviction() bool {
	return el.claim(evictedBit, func(word uint32) bool { return word&(movedBit|letteredBit) == movedBit })
}

// evicted reports whether an eviction has given up all of the element's messages.
func (el *Element) evicted() bool {
	all := true
	el.roots(func(root *Element) { all = all && root.word.Load()&evictedBit != 0 && root.Outcome().Acked() })
	return all
}

// Evicting reports whether an eviction has claimed all of the element's messages.
func (el *Element) Evicting() bool {
	if el.root {
		return el.word.Load()&evictedBit != 0
	}
	return !slices.ContainsFunc(el.origin.(Layer).parents(), func(parent *Element) bool { return !parent.Evicting() })
}

// Unfinished reports whether the element has been left for redelivery, so that the later
// elements of its sequence must not overtake it.
func (el *Element) Unfinished() bool {
	switch o := el.Outcome(); {
	case o != alo.Nacked:
		return o > alo.Nacked
	case el.root:
		return el.lane.stopping()
	}
	return slices.ContainsFunc(el.origin.(Layer).parents(), (*Element).Unfinished)
}

// InputEnded reports whether the element's lane will deliver nothing more.
func (el *Element) InputEnded() bool {
	return el.anyLane(func(l *Lane) bool { return l.sealed.Load() && !l.generation.atWork() || l.stopping() })
}

// roots visits the messages behind the element.
func (el *Element) roots(visit func(root *Element)) {
	if el.root {
		visit(el)
		return
	}
	for _, parent := range el.origin.(Layer).parents() {
		parent.roots(visit)
	}
}

// spansLanes reports whether the element was made of those of several lanes.
func (el *Element) spansLanes() bool { return el.lane.rewind == nil }

// anyLane reports whether a lane of the element's messages matches.
func (el *Element) anyLane(match func(*Lane) bool) (found bool) {
	if !el.spansLanes() {
		return match(el.lane)
	}
	el.roots(func(root *Element) { found = found || match(root.lane) })
	return found
}

// lost reports whether the element may no longer start, because a lane of its messages is no
// longer ours. Its other lanes are then rewound at once, so that nothing of theirs overtakes it.
func (el *Element) lost() bool {
	if !el.spansLanes() {
		return el.lane.lost()
	}
	lost := el.anyLane((*Lane).lost)
	if lost {
		el.rewind()
	}
	return lost
}

// awaitsEviction reports whether the element is lost, and a lane's event is going to take it out of its bin.
func (el *Element) awaitsEviction() bool {
	return el.lost() && el.anyLane(func(l *Lane) bool { return l.revoked.Load() || l.closed.Load() })
}

// rewind has the element's messages delivered again, in those of its lanes that are running.
// The others are stopping, and must not finish what they have queued behind it.
func (el *Element) rewind() {
	el.roots(func(root *Element) {
		root.lane.Rewind()
		root.lane.givenUp.Store(true)
	})
}

// AwaitStart runs the wait of an element that is queued behind the given steps. wait returns false
// once ctx has ended. A stop ends the wait, unless the element has to be finished first. stop is
// for a wait that has no end in sight, which even then must give up when stop ends.
func (el *Element) AwaitStart(before Facts, wait func(ctx, stop context.Context) bool) bool {
	l := el.lane
	if l.stop.Err() == nil && wait(l.stop, l.stop) || l.mustFinish(before) && wait(l.queueing, l.stop) {
		return true
	}
	if l.queueing.Err() != nil {
		l.noteLate(before)
	}
	return false
}

// stopSignal returns a context that ends when the lane of any of the element's messages stops.
func (el *Element) stopSignal() (_ context.Context, release func()) {
	if !el.spansLanes() {
		return el.lane.stop, func() {}
	}
	ctx, cancel := context.WithCancel(el.lane.stop)
	stops := map[*Lane]func() bool{}
	el.roots(func(root *Element) {
		if stops[root.lane] == nil {
			stops[root.lane] = context.AfterFunc(root.lane.stop, cancel)
		}
		if root.lane.stopping() {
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

func (el *Element) message() (alo.Message, bool) {
	if el.origin == nil {
		return alo.Message{}, false
	}
	return el.origin.Message()
}

// intact reports whether this root's message still has the bytes that were received.
func (el *Element) intact() bool {
	shared, ok := el.source().(interface{ Intact() bool })
	return !ok || shared.Intact()
}

// priorAttempts returns the count of failed attempts that each step starts from. A batch has
// that of its worst member.
func (el *Element) priorAttempts() (n int) {
	el.roots(func(root *Element) {
		m, _ := root.message()
		n = max(n, priorAttempts(m))
	})
	return n
}

func priorAttempts(m alo.Message) int {
	return addSaturated(delegate.PriorAttempts(m), max(m.Redeliveries, 0))
}

func addSaturated(a, b int) int { return a + min(b, math.MaxInt-a) }
