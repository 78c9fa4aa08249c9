package stream

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
)

// scope is the lifetime of the elements that came through one lane of a source: one
// assignment of a partition, or one connection. Each subscription has one more, which the
// others descend from. A scope winds down in three stages.
type scope struct {
	sub  *subscription
	info LaneInfo

	stop context.Context // ends first: take in nothing more, and wake the backoffs
	late context.Context // ends on revocation or halfway through the grace: start nothing that is queued
	ctx  context.Context // ends last: what the steps see

	cancelStop, cancelLate, cancelCtx context.CancelFunc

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

func newScope(sub *subscription, stop, late, ctx context.Context) *scope {
	sc := &scope{sub: sub, idle: make(chan struct{})}
	sc.stop, sc.cancelStop = context.WithCancel(stop)
	sc.late, sc.cancelLate = context.WithCancel(late)
	sc.ctx, sc.cancelCtx = context.WithCancel(ctx)
	return sc
}

// interrupted reports whether a shutdown, a failure or a revocation has begun.
func (sc *scope) interrupted() bool { return sc.stop.Err() != nil }

// stopping is interrupted for use after another scope has been seen to stop. A cancellation
// reaches a context before its children, so the parents are asked too.
func (sc *scope) stopping() bool {
	for sub := sc.sub; sub != nil; sub = sub.parent {
		if sub.scope.interrupted() {
			return true
		}
	}
	return sc.interrupted() || sc.gone()
}

// gone reports whether the scope's queued elements should be abandoned at once.
func (sc *scope) gone() bool { return sc.revoked.Load() || sc.closed.Load() }

// owes reports whether an element that is queued behind the given steps should still start
// after a stop: so that their work is not repeated, or because it came before the one that
// failed in them.
func (sc *scope) owes(before facts) bool {
	if !before.worked && !sc.sub.failedWithin(before.steps) {
		return false
	}
	if sc.late.Err() != nil {
		sc.noteLate(before)
		return false
	}
	return true
}

// noteLate records that an element behind the given steps ran out of time to start.
// If they had effects, the stop is then not clean.
func (sc *scope) noteLate(before facts) {
	if before.effects && !sc.revoked.Load() {
		sc.sub.cutShort.Store(true)
	}
}

// patiently runs a queued element's wait to start, which returns false once its context has
// ended. A stop ends the wait, unless the element is owed its turn.
func (sc *scope) patiently(before facts, wait func(context.Context) bool) bool {
	if !sc.interrupted() && wait(sc.stop) {
		return true
	}
	for sc.owes(before) {
		if wait(sc.late) {
			return true
		}
	}
	return false
}

func (sc *scope) inFlight() int64 {
	// Settlements are read first, so that a race can only make the result too high.
	var settled int64
	for o := alo.Dropped; o <= alo.Failed; o++ {
		settled += sc.counts[o].Load()
	}
	return sc.pushed.Load() - settled
}

var errAbandoned = errors.New("an operator abandoned an element while its stream was running")

// settled is called once for each root.
func (sc *scope) settled(root *state, o alo.Outcome, err error) {
	if o >= alo.Abandoned && !sc.stopping() {
		// Only a new subscription would deliver it again; until then nothing could be committed.
		sc.sub.fail(cmp.Or(err, errAbandoned))
	}
	if root.origin == nil {
		sc.pushed.Add(1)
		if o == alo.Nacked {
			sc.sub.fail(err)
		}
	} else {
		root.origin.Settled(o, err)
	}
	sc.counts[o].Add(1)
	sc.checkIdle()
}

func (sc *scope) checkIdle() {
	if sc.sealed.Load() && sc.inFlight() == 0 {
		sc.once.Do(func() { close(sc.idle) })
	}
}

// seal refuses further pushes, so that idle closes once all are settled.
func (sc *scope) seal() {
	sc.sealed.Store(true)
	sc.checkIdle()
}

// close cancels whatever still runs. The flag is set before the context ends, so that a
// step which returns nil on seeing the cancellation does not get its element acked.
func (sc *scope) close() {
	sc.cancelStop()
	sc.cancelLate()
	sc.closed.Store(true)
	sc.cancelCtx()
}
