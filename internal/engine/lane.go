package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// Lane is one assignment of a partition, or one connection, and the lifetime of the elements that
// came through it. Each subscription has one more, which stands for all of its lanes.
//
// A lane winds down in three stages, each with a context that ends then.
type Lane struct {
	sub    *Subscription
	info   lane.Info
	rewind func(*Lane) // nil for the lane that stands for all

	// These are the run's, kept near since every element asks.
	pause    *syncx.Pauser
	observed bool

	stop     context.Context // ends first: take in nothing more, and wake the backoffs
	queueing context.Context // ends on revocation or halfway through the grace: start nothing that is queued
	ctx      context.Context // ends last: what the steps see

	cancelStop, cancelQueueing, cancelCtx context.CancelFunc

	revoked atomic.Bool // by a revocation or a rewind: the queued elements are given up at once
	aborted atomic.Bool // a checkpoint has failed, so the listeners no longer agree with the acks
	givenUp atomic.Bool // it has lost an element together with another lane, and nothing may pass that
	sealed  atomic.Bool // nothing more is pushed, so drained can close
	closed  atomic.Bool // whatever is settled from now on counts as abandoned

	waiters   atomic.Int32 // how many want to know when nothing is in flight
	idle      syncx.Signal // raised then
	drained   chan struct{}
	drainOnce sync.Once

	seq       Sequence
	intake    syncx.Suspension // for the Opened event, a checkpoint, or a move that waits for its endpoint
	moves     moveQueue
	stalls    stallClock
	uncounted bool // its elements are not counted, so it is busy for as long as it is open
	watches   watchList
	lastEvent <-chan struct{} // closes once the listeners have had it; guarded by the outlet's mutex

	generation generation
	readiness  readiness

	_      [64]byte // pushing and settling often run on different cores
	pushed atomic.Int64
	_      [64]byte
	counts [alo.Retried + 1]atomic.Int64
}

func newLane(sub *Subscription, stop, queueing, ctx context.Context) *Lane {
	l := &Lane{sub: sub, pause: sub.run.Pause, observed: len(sub.run.Observers) > 0, idle: syncx.NewSignal(), drained: make(chan struct{})}
	l.stop, l.cancelStop = context.WithCancel(stop)
	l.queueing, l.cancelQueueing = context.WithCancel(queueing)
	l.ctx, l.cancelCtx = context.WithCancel(ctx)
	return l
}

// Info implements lane.Lane.
func (l *Lane) Info() lane.Info { return l.info }

// Stalled implements lane.Lane.
func (l *Lane) Stalled() time.Duration { return l.stalls.read() }

// Rewind implements lane.Lane. A lane that is stopping will be delivered again anyway.
func (l *Lane) Rewind() {
	if !l.stopping() {
		l.rewind(l)
	}
}

// stopping reports whether a shutdown, a failure, a revocation or a rewind has begun. A
// cancellation reaches a context before its children, so the parents are asked too.
func (l *Lane) stopping() bool {
	for sub := l.sub; sub != nil; sub = sub.parent {
		if sub.all.stop.Err() != nil {
			return true
		}
	}
	return l.lost() || l.stop.Err() != nil
}

// lost reports whether the lane's messages are no longer ours to start.
func (l *Lane) lost() bool { return l.revoked.Load() || l.givenUp.Load() || l.closed.Load() }

// mustFinish reports whether an element that is queued behind the given steps should still start
// after a stop: so that their work is not repeated, because it came before the one that
// failed in them, or because its message may not come again.
func (l *Lane) mustFinish(before Facts) bool {
	if !before.Worked && !l.sub.failedWithin(before.Steps) && !l.irreplaceable() {
		return false
	}
	if l.queueing.Err() != nil {
		l.noteLate(before)
		return false
	}
	return true
}

func (l *Lane) irreplaceable() bool { return l.info.Irreplaceable != nil && l.info.Irreplaceable() }

// takesLate reports whether a shutdown lets one more element in, so that an irreplaceable message is not lost.
func (l *Lane) takesLate() bool {
	return l.irreplaceable() && l.queueing.Err() == nil && !l.sealed.Load() && l.seq.halted.Load() == nil &&
		!l.sub.Failed() && !l.sub.run.Pause.Paused() && !l.intake.Paused()
}

// noteLate records that an element behind the given steps ran out of time to start.
// If they had effects, the stop is then not clean.
func (l *Lane) noteLate(before Facts) {
	if before.Effects && !l.revoked.Load() {
		l.sub.cutShort.Store(true)
	}
}

// enter counts one more element of the source, once the intake is open. It reports false if the lane takes no more.
func (l *Lane) enter() bool { return l.admit(&l.pushed, &l.intake, false) }

// admit adds an element to count, once the suspension is off. A generated element may also come after the
// end of the input. admit reports false if the lane takes no more.
func (l *Lane) admit(count *atomic.Int64, suspension *syncx.Suspension, generated bool) bool {
	for {
		if l.pause.Paused() {
			l.pause.Wait(l.stop)
		}
		// Counted before the checks, so that a revocation or a checkpoint either stops this
		// element or waits for it.
		count.Add(1)
		// A checkpoint that is aborted stops the lane before it lets go, so the suspension is read first.
		suspended := suspension.Paused()
		var ended bool
		if generated {
			ended = l.stopping()
		} else {
			ended = l.sealed.Load() || l.refusesMore()
		}
		if !ended && !suspended {
			return true
		}
		l.leave(count)
		if ended {
			return false
		}
		suspension.Wait(l.stop)
	}
}

// suspend keeps all elements out of the lane, the generated ones too.
func (l *Lane) suspend() (resume func()) {
	resumeIntake, resumeGeneration := l.intake.Suspend(), l.generation.suspension.Suspend()
	return func() { resumeGeneration(); resumeIntake() }
}

// refusesMore is a quick form of stopping, for each push. An element can be abandoned for a
// subscription's stop just before that reaches the lane, which its halted sequence then shows.
func (l *Lane) refusesMore() bool { return l.seq.halted.Load() != nil || l.stop.Err() != nil }

// leave takes back what admit has counted.
func (l *Lane) leave(count *atomic.Int64) {
	count.Add(-1)
	l.checkIdle()
}

func (l *Lane) inFlight() int64 {
	// Settlements are read first, so that a race can only make the result too high.
	var settled int64
	for o := alo.Dropped; o <= alo.Failed; o++ {
		settled += l.counts[o].Load()
	}
	return l.generation.inFlight.Load() + l.pushed.Load() - settled
}

// unacked counts the elements that were settled in a way that has them delivered again.
func (l *Lane) unacked() int64 {
	return l.counts[alo.Nacked].Load() + l.counts[alo.Abandoned].Load() + l.counts[alo.Failed].Load()
}

var errAbandoned = errors.New("an operator abandoned an element while its stream was running")

// settled is called once for each root.
func (l *Lane) settled(root *Element, o alo.Outcome, err error) {
	if o >= alo.Abandoned && !l.stopping() {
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
	if o > alo.Processed {
		l.sub.run.monitor.failed(root, o)
	}
	if root.generated {
		l.settleGenerated(o)
		return
	}
	l.counts[o].Add(1)
	l.checkIdle()
}

// checkIdle is short enough to be inlined.
func (l *Lane) checkIdle() {
	if l.waiters.Load() != 0 {
		l.announceIfIdle()
	}
}

func (l *Lane) announceIfIdle() {
	if sealed := l.sealed.Load(); l.inFlight() == 0 {
		l.idle.Raise()
		if sealed {
			l.drainOnce.Do(func() { close(l.drained) })
		}
	}
}

// seal refuses further pushes, so that drained closes once all are settled.
func (l *Lane) seal() {
	l.sealed.Store(true)
	l.waiters.Add(1)
	l.checkIdle()
}

// revoke lets only the started work go on. It reports whether the caller is the first to ask.
func (l *Lane) revoke() bool {
	first := !l.revoked.Swap(true) // before anything wakes, so that it is not taken for a shutdown
	l.cancelStop()
	l.cancelQueueing()
	l.seal()
	return first
}

// close cancels whatever still runs. The flag is set before the context ends, so that a
// step which returns nil on seeing the cancellation does not get its element acked.
func (l *Lane) close() {
	l.cancelStop()
	l.cancelQueueing()
	l.closed.Store(true)
	l.cancelCtx()
}
