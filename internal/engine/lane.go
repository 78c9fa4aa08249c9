package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// Lane is the lifetime of the elements that came through one lane of a source: one
// assignment of a partition, or one connection. Each subscription has one more, which the
// others descend from. A scope winds down in three stages.
type Lane struct {
	sub  *Subscription
	info lane.Info

	Stop     context.Context // ends first: take in nothing more, and wake the backoffs
	Queueing context.Context // ends on revocation or halfway through the grace: start nothing that is queued
	ctx      context.Context // ends last: what the steps see

	cancelStop, cancelQueueing, cancelCtx context.CancelFunc

	Uncounted bool // its elements are not counted, so it is busy for as long as it is open

	revoked atomic.Bool
	Sealed  atomic.Bool // nothing more is pushed, so idle can close
	closed  atomic.Bool // whatever is settled from now on counts as abandoned
	idle    chan struct{}
	once    sync.Once

	watches watchList
	intake  syncx.Suspension // paused while a move from this lane waits for its endpoint

	_      [64]byte // pushing and settling often run on different cores
	pushed atomic.Int64
	_      [64]byte
	counts [alo.Retried + 1]atomic.Int64
}

func newLane(sub *Subscription, stop, late, ctx context.Context) *Lane {
	l := &Lane{sub: sub, idle: make(chan struct{})}
	l.Stop, l.cancelStop = context.WithCancel(stop)
	l.Queueing, l.cancelQueueing = context.WithCancel(late)
	l.ctx, l.cancelCtx = context.WithCancel(ctx)
	return l
}

// Interrupted reports whether a shutdown, a failure or a revocation has begun.
func (l *Lane) Interrupted() bool { return l.Stop.Err() != nil }

// Stopping is interrupted for use after another scope has been seen to stop. A cancellation
// reaches a context before its children, so the parents are asked too.
func (l *Lane) Stopping() bool {
	for sub := l.sub; sub != nil; sub = sub.parent {
		if sub.All.Interrupted() {
			return true
		}
	}
	return l.Interrupted() || l.Gone()
}

// Gone reports whether the scope's queued elements should be abandoned at once.
func (l *Lane) Gone() bool { return l.revoked.Load() || l.closed.Load() }

// MustFinish reports whether an element that is queued behind the given steps should still start
// after a stop: so that their work is not repeated, or because it came before the one that
// failed in them.
func (l *Lane) MustFinish(before Facts) bool {
	if !before.Worked && !l.sub.failedWithin(before.Steps) {
		return false
	}
	if l.Queueing.Err() != nil {
		l.noteLate(before)
		return false
	}
	return true
}

// noteLate records that an element behind the given steps ran out of time to start.
// If they had effects, the stop is then not clean.
func (l *Lane) noteLate(before Facts) {
	if before.Effects && !l.revoked.Load() {
		l.sub.cutShort.Store(true)
	}
}

// AwaitStart runs a queued element's wait to start, which returns false once its context has
// ended. A stop ends the wait, unless the element is owed its turn.
func (l *Lane) AwaitStart(before Facts, wait func(context.Context) bool) bool {
	if !l.Interrupted() && wait(l.Stop) {
		return true
	}
	for l.MustFinish(before) {
		if wait(l.Queueing) {
			return true
		}
	}
	return false
}

func (l *Lane) inFlight() int64 {
	// Settlements are read first, so that a race can only make the result too high.
	var settled int64
	for o := alo.Dropped; o <= alo.Failed; o++ {
		settled += l.counts[o].Load()
	}
	return l.pushed.Load() - settled
}

var errAbandoned = errors.New("an operator abandoned an element while its stream was running")

// settled is called once for each root.
func (l *Lane) settled(root *Element, o alo.Outcome, err error) {
	if o >= alo.Abandoned && !l.Stopping() {
		// Only a new subscription would deliver it again; until then nothing could be committed.
		l.sub.Fail(cmp.Or(err, errAbandoned))
	}
	if root.origin == nil {
		l.pushed.Add(1)
		if o == alo.Nacked {
			l.sub.Fail(err)
		}
	} else {
		root.origin.Settled(o, err)
	}
	l.counts[o].Add(1)
	l.checkIdle()
}

func (l *Lane) checkIdle() {
	if l.Sealed.Load() && l.inFlight() == 0 {
		l.once.Do(func() { close(l.idle) })
	}
}

// seal refuses further pushes, so that idle closes once all are settled.
func (l *Lane) seal() {
	l.Sealed.Store(true)
	l.checkIdle()
}

// close cancels whatever still runs. The flag is set before the context ends, so that a
// step which returns nil on seeing the cancellation does not get its element acked.
func (l *Lane) close() {
	l.cancelStop()
	l.cancelQueueing()
	l.closed.Store(true)
	l.cancelCtx()
}
