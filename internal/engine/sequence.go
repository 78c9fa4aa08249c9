package engine

import (
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
)

// Sequence is one stretch of elements that keep their order, run by one goroutine at a time: a
// lane's, or a key's. An operator that hands elements to another goroutine continues their
// sequence as a child. The zero Sequence is ready, and has no parent.
type Sequence struct {
	parent *Sequence
	// halted lists the lanes of which an element was left unfinished here. No later element
	// of those may follow.
	halted atomic.Pointer[[]*Lane]
	locals []local
	call   callSlot
	// pool is set if the sequence runs only on that pool's workers. depth counts its ancestors there.
	pool     *Pool
	depth    int
	crossing *Crossing // the nearest before it, if it has a pool
}

// local is what one operator keeps for one sequence.
type local struct{ operator, value any }

// LocalOf returns the operator's value for the sequence, and creates it on first use.
// Only the goroutine that is running the sequence may call it.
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

// Child returns a sequence that continues seq, on the workers of the same pool if there is one.
func (seq *Sequence) Child() *Sequence {
	return &Sequence{parent: seq, pool: seq.pool, depth: seq.depth + 1, crossing: seq.crossing}
}

// DetachedChild returns a sequence that continues seq on any goroutine.
func (seq *Sequence) DetachedChild() *Sequence { return &Sequence{parent: seq} }

// start runs f, which goes on with the sequence, on another goroutine.
func (seq *Sequence) start(sub *Subscription, f func()) {
	if seq.pool != nil {
		seq.pool.submit(seq.depth, f)
	} else {
		sub.Go(f)
	}
}

// park runs a long wait, during which other work may use the sequence's worker.
func (seq *Sequence) park(wait func()) {
	if seq.pool != nil {
		seq.pool.release(true)
		seq.crossing.lend()
		defer seq.pool.acquire(true)
	}
	wait()
}

// OffPool returns the sink of an operator that continues elements on sequences of its own. In a
// branch, the caller lends its worker meanwhile. The later steps are shared with the other branches,
// whose elements may need that worker to probe a hold in which this one waits.
func OffPool[T any](e Env, sink Sink[T]) Sink[T] {
	if e.Branch == nil {
		return sink
	}
	return func(seq *Sequence, v T, el *Element) { seq.park(func() { sink(seq, v, el) }) }
}

// Forward passes on an element whose work has begun, unless it may no longer run on seq.
func Forward[T any](seq *Sequence, next Sink[T], v T, el *Element) {
	if seq.Blocks(el) || el.lane.closed.Load() {
		seq.refuse(el)
		return
	}
	next(seq, v, el)
}

// refuse abandons an element whose lane is already blocked or lost. If it spans lanes, the others are halted too.
func (seq *Sequence) refuse(el *Element) {
	if el.spansLanes() {
		seq.halt(el)
	}
	el.Settle(alo.Abandoned, nil)
}

// Admits reports whether an element that has been waiting may start on seq. If not, the caller
// abandons it.
func (seq *Sequence) Admits(el *Element) bool { return !el.lost() && !seq.Blocks(el) }

// AdmitsMore is [Sequence.Admits] for work of unknown length, which a shutdown ends halfway
// through the grace period.
func (seq *Sequence) AdmitsMore(el *Element) bool {
	return seq.Admits(el) && el.lane.queueing.Err() == nil
}

// Blocks reports whether el would overtake an element that was left unfinished.
func (seq *Sequence) Blocks(el *Element) bool {
	halted := seq.halted.Load()
	return halted != nil && el.overtakes(*halted)
}

// overtakes reports whether a lane of the element is among the halted ones. As in [Element.lost],
// its other lanes are then rewound.
func (el *Element) overtakes(halted []*Lane) bool {
	blocked := slices.Contains(halted, el.lane) ||
		el.anyLane(func(l *Lane) bool { return slices.Contains(halted, l) || slices.Contains(halted, l.sub.all) })
	if blocked && el.spansLanes() {
		el.rewind()
	}
	return blocked
}

// Halted reports whether the sequence blocks the elements of a lane that has yet to close.
func (seq *Sequence) Halted() bool {
	halted := seq.halted.Load()
	return halted != nil && slices.ContainsFunc(*halted, func(l *Lane) bool { return !l.closed.Load() })
}

// Settle settles el, and halts the sequence if that leaves el unfinished.
func (seq *Sequence) Settle(el *Element, o alo.Outcome, err error) {
	if o > alo.Nacked {
		seq.halt(el)
	}
	el.Settle(o, err)
	if o == alo.Nacked {
		seq.HaltIfUnfinished(el)
	}
}

// Abandon leaves el to be delivered again, and halts the sequence.
func (seq *Sequence) Abandon(el *Element) { seq.Settle(el, alo.Abandoned, nil) }

// HaltIfUnfinished halts the sequence if somebody has left el unfinished.
func (seq *Sequence) HaltIfUnfinished(el *Element) {
	if el.Unfinished() {
		seq.halt(el)
	}
}

// halt blocks the elements that come after el, here and in the sequences before. The sequences
// after hold only earlier elements, which go on.
func (seq *Sequence) halt(el *Element) {
	if all := el.lane.sub.all; all.stopping() {
		seq.haltLane(all)
		return
	}
	// A delegator takes the members of a nacked batch one by one, but not those whose lane has stopped.
	nacked := el.Outcome() == alo.Nacked
	el.roots(func(root *Element) {
		if !nacked || root.lane.stopping() {
			seq.haltLane(root.lane)
		}
	})
}

func (seq *Sequence) haltLane(l *Lane) {
	for seq != nil {
		old := seq.halted.Load()
		var halted []*Lane
		if old != nil {
			halted = *old
		}
		if !slices.Contains(halted, l) {
			halted = append(slices.DeleteFunc(slices.Clone(halted), func(h *Lane) bool { return h.closed.Load() }), l)
			if !seq.halted.CompareAndSwap(old, &halted) {
				continue
			}
		}
		seq = seq.parent
	}
}
