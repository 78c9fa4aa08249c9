package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/lane"
)

// Buffer is what an operator builds on if it keeps elements after its sink has returned. The
// operator keeps them in bins, and the buffer admits them, flushes them and takes out those of
// lanes that are no longer ours.
//
// A flush is passed on only once the operator has nothing left to send downstream. Passing it on
// sooner would leave later batches open, or cut them short.
type Buffer struct {
	sub       *Subscription
	flushNext func(lane.Reason)
	inBranch  bool

	busy    atomic.Int64 // the bins that are not empty, and whatever else the operator has counted
	pending atomic.Pointer[lane.Reason]

	mu   sync.Mutex
	bins map[*Bin]struct{}
}

// NewBuffer returns the buffer of an operator, and the env for the operators before it.
// onFlush, if not nil, is told of each flush and must not block.
func NewBuffer(e Env, onFlush func(lane.Reason)) (*Buffer, Env) {
	b := &Buffer{sub: e.Sub, flushNext: e.flush, inBranch: e.Branch != nil, bins: map[*Bin]struct{}{}}
	e.inline = false
	e.flush = func(reason lane.Reason) {
		b.Begin()
		defer b.End()
		if onFlush != nil {
			onFlush(reason)
		}
		for _, bin := range b.allBins() {
			bin.flush()
		}
		// A checkpoint may be about one lane, and must not wait for the operator's work on the others.
		if reason == lane.Checkpoint {
			b.flushNext(reason)
			return
		}
		// Ended and Stopped come only once, so they replace a Starved that is waiting.
		if !b.pending.CompareAndSwap(nil, &reason) && reason != lane.Starved {
			b.pending.Store(&reason)
		}
	}
	return b, e.Listening(b)
}

// Begin counts work outside any bin that may yet send something downstream.
func (b *Buffer) Begin() { b.busy.Add(1) }

// End ends what Begin began. No bin may be locked.
func (b *Buffer) End() {
	if b.busy.Add(-1) == 0 && b.pending.Load() != nil {
		if reason := b.pending.Swap(nil); reason != nil {
			b.flushNext(*reason)
		}
	}
}

// Keeps reports whether an element that the operator holds outside any bin is still ours to start.
func (b *Buffer) Keeps(el *Element) bool { return !el.lost() }

// MayStart reports whether an element that was queued behind the given steps may start. At a
// stop, most are left for redelivery. But one that a newer element has passed would leave a gap,
// and a source that acks in order would then deliver the newer one again.
func (b *Buffer) MayStart(el *Element, before Facts, passed bool) bool {
	l := el.lane
	return !el.lost() && (l.stop.Err() == nil || l.mustFinish(before) || passed && l.queueing.Err() == nil)
}

// HandleLaneEvent implements lane.Listener.
func (b *Buffer) HandleLaneEvent(_ context.Context, event lane.Event) error {
	switch event.(type) {
	case lane.Flush, lane.Closed:
		for _, bin := range b.allBins() {
			bin.evict()
		}
	}
	return nil
}

func (b *Buffer) allBins() []*Bin {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.bins))
}

func (b *Buffer) list(bin *Bin, listed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if listed {
		b.bins[bin] = struct{}{}
	} else {
		delete(b.bins, bin)
	}
}

// Contents are the elements in a [Bin], in the operator's own arrangement. The methods are called
// with the bin locked.
type Contents interface {
	// Flush makes everything due.
	Flush()
	// Evict takes out the elements for which lost returns true, and returns them. It asks about
	// the elements of one sequence in their order.
	Evict(lost func(*Element) bool) []*Element
}

// Bin is some elements of a buffer, and the lock that guards them.
type Bin struct {
	sync.Mutex
	buffer   *Buffer
	contents Contents
	// wake is set if the bin is an emitter's. Such bins are many, so the buffer lists only those
	// that are not empty.
	wake func()

	room sync.Cond
	held int // the elements that have been admitted, and not released
}

// NewBin returns a bin that lasts as long as the buffer.
func (b *Buffer) NewBin(contents Contents) *Bin {
	bin := &Bin{buffer: b, contents: contents}
	bin.room.L = bin
	b.list(bin, true)
	return bin
}

// Admit waits while full returns true, and then returns true with the bin locked, for the caller
// to put the element in. If the element is no longer ours, it abandons it and returns false.
// full is called with the bin locked, and may be nil.
func (bin *Bin) Admit(seq *Sequence, el *Element, full func() bool) bool {
	bin.Lock()
	// The bin is listed first, so that an eviction either finds the element or is seen here.
	if bin.held++; bin.held == 1 {
		bin.buffer.Begin()
		if bin.wake != nil {
			bin.buffer.list(bin, true)
		}
	}
	for !el.lost() {
		if full == nil || !full() {
			return true
		}
		bin.awaitRoom(seq, el, full)
	}
	bin.Release(1)
	bin.Unlock()
	seq.Abandon(el)
	return false
}

// awaitRoom waits for a call of MakeRoom. In a branch it lends its worker, as [OffPool] does.
func (bin *Bin) awaitRoom(seq *Sequence, el *Element, full func() bool) {
	if !bin.buffer.inBranch {
		bin.room.Wait()
		return
	}
	bin.Unlock()
	defer bin.Lock()
	seq.park(func() {
		bin.Lock()
		defer bin.Unlock()
		if !el.lost() && full() {
			bin.room.Wait()
		}
	})
}

// MakeRoom has those who wait in Admit look again.
func (bin *Bin) MakeRoom() { bin.room.Broadcast() }

// Release says that n elements have been passed on or given up. It is called with the bin locked,
// and may unlock it for a moment.
func (bin *Bin) Release(n int) {
	if bin.held -= n; bin.held > 0 || n == 0 {
		return
	}
	if bin.wake != nil {
		bin.buffer.list(bin, false)
	}
	bin.Unlock()
	bin.buffer.End()
	bin.Lock()
}

func (bin *Bin) flush() {
	bin.Lock()
	defer bin.Unlock()
	bin.contents.Flush()
	if bin.wake != nil {
		bin.wake()
	}
}

func (bin *Bin) evict() {
	bin.Lock()
	evicted := bin.contents.Evict((*Element).lost)
	if len(evicted) > 0 && bin.wake != nil {
		bin.wake()
	}
	bin.MakeRoom()
	bin.Unlock()
	for _, el := range evicted {
		el.Settle(alo.Abandoned, nil)
	}
	bin.Lock()
	bin.Release(len(evicted))
	bin.Unlock()
}
