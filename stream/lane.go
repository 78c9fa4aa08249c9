package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
)

// lane is the lifetime of the elements that came through one lane of a source: one
// assignment of a partition, or one connection. Each subscription has one more, which the
// others descend from. A scope winds down in three stages.
type lane struct {
	sub  *subscription
	info LaneInfo

	stop     context.Context // ends first: take in nothing more, and wake the backoffs
	queueing context.Context // ends on revocation or halfway through the grace: start nothing that is queued
	ctx      context.Context // ends last: what the steps see

	cancelStop, cancelQueueing, cancelCtx context.CancelFunc

	revoked atomic.Bool
	sealed  atomic.Bool // nothing more is pushed, so idle can close
	closed  atomic.Bool // whatever is settled from now on counts as abandoned
	idle    chan struct{}
	once    sync.Once

	watches watchList
	intake  suspension // paused while a move from this lane waits for its endpoint

	_      [64]byte // pushing and settling often run on different cores
	pushed atomic.Int64
	_      [64]byte
	counts [alo.Retried + 1]atomic.Int64
}

func newLane(sub *subscription, stop, late, ctx context.Context) *lane {
	l := &lane{sub: sub, idle: make(chan struct{})}
	l.stop, l.cancelStop = context.WithCancel(stop)
	l.queueing, l.cancelQueueing = context.WithCancel(late)
	l.ctx, l.cancelCtx = context.WithCancel(ctx)
	return l
}

// interrupted reports whether a shutdown, a failure or a revocation has begun.
func (l *lane) interrupted() bool { return l.stop.Err() != nil }

// stopping is interrupted for use after another scope has been seen to stop. A cancellation
// reaches a context before its children, so the parents are asked too.
func (l *lane) stopping() bool {
	for sub := l.sub; sub != nil; sub = sub.parent {
		if sub.all.interrupted() {
			return true
		}
	}
	return l.interrupted() || l.gone()
}

// gone reports whether the scope's queued elements should be abandoned at once.
func (l *lane) gone() bool { return l.revoked.Load() || l.closed.Load() }

// mustFinish reports whether an element that is queued behind the given steps should still start
// after a stop: so that their work is not repeated, or because it came before the one that
// failed in them.
func (l *lane) mustFinish(before facts) bool {
	if !before.worked && !l.sub.failedWithin(before.steps) {
		return false
	}
	if l.queueing.Err() != nil {
		l.noteLate(before)
		return false
	}
	return true
}

// noteLate records that an element behind the given steps ran out of time to start.
// If they had effects, the stop is then not clean.
func (l *lane) noteLate(before facts) {
	if before.effects && !l.revoked.Load() {
		l.sub.cutShort.Store(true)
	}
}

// awaitStart runs a queued element's wait to start, which returns false once its context has
// ended. A stop ends the wait, unless the element is owed its turn.
func (l *lane) awaitStart(before facts, wait func(context.Context) bool) bool {
	if !l.interrupted() && wait(l.stop) {
		return true
	}
	for l.mustFinish(before) {
		if wait(l.queueing) {
			return true
		}
	}
	return false
}

func (l *lane) inFlight() int64 {
	// Settlements are read first, so that a race can only make the result too high.
	var settled int64
	for o := alo.Dropped; o <= alo.Failed; o++ {
		settled += l.counts[o].Load()
	}
	return l.pushed.Load() - settled
}

var errAbandoned = errors.New("an operator abandoned an element while its stream was running")

// settled is called once for each root.
func (l *lane) settled(root *element, o alo.Outcome, err error) {
	if o >= alo.Abandoned && !l.stopping() {
		// Only a new subscription would deliver it again; until then nothing could be committed.
		l.sub.fail(cmp.Or(err, errAbandoned))
	}
	if root.origin == nil {
		l.pushed.Add(1)
		if o == alo.Nacked {
			l.sub.fail(err)
		}
	} else {
		root.origin.Settled(o, err)
	}
	l.counts[o].Add(1)
	l.checkIdle()
}

func (l *lane) checkIdle() {
	if l.sealed.Load() && l.inFlight() == 0 {
		l.once.Do(func() { close(l.idle) })
	}
}

// seal refuses further pushes, so that idle closes once all are settled.
func (l *lane) seal() {
	l.sealed.Store(true)
	l.checkIdle()
}

// close cancels whatever still runs. The flag is set before the context ends, so that a
// step which returns nil on seeing the cancellation does not get its element acked.
func (l *lane) close() {
	l.cancelStop()
	l.cancelQueueing()
	l.closed.Store(true)
	l.cancelCtx()
}
