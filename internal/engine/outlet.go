package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// Outlet is broker.Outlet, which explains its methods.
type Outlet[T any] struct {
	env      Env
	next     Sink[T]
	pushers  syncx.TaskGroup
	openings atomic.Int64 // counts the calls of Open, and the rewinds as they begin
	drain    sync.Once
	expired  bool // the drain ran out of time
	// finished is what Finish last found.
	finished struct {
		lanes    []*Lane
		reason   lane.Reason
		openings int64
	}

	mu      sync.Mutex
	finite  bool
	cut     bool // an element was left unfinished
	drained bool
	outage  bool // the source has reported a problem
	lanes   map[*Lane]struct{}

	keepsStores bool
}

// Serve runs a source for one subscription. The source is kept for the whole run under id, and
// open makes it the first time.
func Serve[T any](e Env, next Sink[T], id *byte, open func() func(context.Context, *Outlet[T]) error) error {
	if e.Err != nil {
		return e.Err
	}
	sub, ctx := e.Sub, e.Sub.all.stop
	source, ok := sub.run.sources.Load(id)
	if !ok {
		source, _ = sub.run.sources.LoadOrStore(id, open())
	}
	o := &Outlet[T]{env: e, next: next, lanes: map[*Lane]struct{}{}}
	defer sub.run.monitor.sourceEnded(o)
	err := Safely(func() error { return source.(func(context.Context, *Outlet[T]) error)(ctx, o) })
	stopped := ctx.Err() != nil && errors.Is(err, ctx.Err())
	if !stopped {
		sub.Fail(err)
	}
	o.Drain()

	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil && !stopped:
		return fault.Since(sub.run.began, err)
	case o.finite && (stopped || o.cut && ctx.Err() != nil) && !sub.Failed():
		return interruption(ctx)
	}
	return nil
}

func interruption(ctx context.Context) error {
	return fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(ctx))
}

// Subscription returns the subscription that the outlet belongs to.
func (o *Outlet[T]) Subscription() *Subscription { return o.env.Sub }

// MarkFinite says that the source has an end.
func (o *Outlet[T]) MarkFinite() {
	o.mu.Lock()
	o.finite = true
	o.mu.Unlock()
	for sub := o.env.Sub; sub != nil; sub = sub.parent {
		sub.finite.Store(true)
	}
}

// Start runs the start-up checks.
func (o *Outlet[T]) Start(ctx context.Context, reads delegate.Subscription) error {
	if err := o.checkStores(); err != nil {
		return err
	}
	for _, check := range o.env.checks {
		if err := check(ctx, reads); err != nil {
			return err
		}
	}
	o.env.Sub.run.monitor.sourceStarted(o)
	return ctx.Err()
}

// Go runs f on a goroutine that may push.
func (o *Outlet[T]) Go(f func()) {
	o.pushers.Add()
	o.env.Sub.Go(func() {
		defer o.pushers.Done()
		f()
	})
}

// Fail ends the subscription with err.
func (o *Outlet[T]) Fail(err error) { o.env.Sub.Fail(err) }

// Flush says that the source is starved.
func (o *Outlet[T]) Flush() { o.env.flush(lane.Starved) }

// Suspend keeps every step of the run from starting.
func (o *Outlet[T]) Suspend() (resume func()) {
	r := o.env.Sub.run
	resumeSteps, speedUp := r.suspension.Suspend(), r.slowPath.Suspend()
	return func() { speedUp(); resumeSteps() }
}

// Report sets or withdraws the source's problem.
func (o *Outlet[T]) Report(err error) {
	o.env.Sub.run.monitor.sourceProblem(o, err)
	if err != nil {
		o.Log(slog.LevelWarn, "the source has a problem and keeps trying", slog.Any("error", err))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.outage == (err != nil) {
		return
	}
	change := -1
	if o.outage = err != nil; o.outage {
		change = 1
	}
	for l := range o.lanes {
		l.stalls.add(change)
	}
}

// Log writes to the stream's logger.
func (o *Outlet[T]) Log(level slog.Level, message string, attrs ...slog.Attr) {
	r := o.env.Sub.run
	r.log.Log(r.values, level, message, func() []slog.Attr { return attrs })
}

// Open opens a lane.
func (o *Outlet[T]) Open(info lane.Info) *Inlet[T] {
	in := &Inlet[T]{outlet: o, info: info}
	o.openings.Add(1)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.openLane(in)
	return in
}

// openLane gives the inlet a new lane. The mutex is held.
func (o *Outlet[T]) openLane(in *Inlet[T]) {
	l := o.env.Sub.openLane(in.info, in.rewind)
	o.lanes[l] = struct{}{}
	in.lane.Store(l)
	if o.outage {
		l.stalls.add(1)
	}
	if len(o.env.listeners) == 0 {
		return
	}
	l.generation.flushEnded = func() { o.env.flush(lane.Ended) }
	resume := l.suspend()
	l.readiness.opening.Store(true)
	o.enqueue([]*Lane{l}, func() {
		defer l.idle.Raise()
		defer l.readiness.opening.Store(false)
		defer resume()
		opened := lane.Opened{Lane: l}
		if l.info.Progress != nil {
			opened.Position = l.info.Progress().Head
		}
		err := o.tell(l.stop, opened)
		if err != nil {
			l.aborted.Store(true) // some listeners have no state for it, so it must not have a checkpoint
		}
		if !l.stopping() {
			o.Fail(err)
		}
	})
}

// Revoke ends lanes that the source no longer owns.
func (o *Outlet[T]) Revoke(timeout time.Duration, inlets ...*Inlet[T]) (cancelled bool) {
	return o.takeAway(lane.Revoked, timeout, inlets)
}

// Lose ends lanes that may have another owner already.
func (o *Outlet[T]) Lose(inlets ...*Inlet[T]) { o.takeAway(lane.Lost, 0, inlets) }

func (o *Outlet[T]) takeAway(reason lane.Reason, timeout time.Duration, inlets []*Inlet[T]) (cancelled bool) {
	o.mu.Lock()
	for _, in := range inlets {
		in.revoked = true
	}
	lanes := lanesOf(inlets)
	o.mu.Unlock()
	// All are marked before any wakes, or an element that spans two of them would rewind the second.
	for _, l := range lanes {
		l.revoked.Store(true)
	}
	for _, l := range lanes {
		l.revoke()
	}
	deadline, cancel := context.WithTimeout(o.env.Sub.all.ctx, timeout)
	defer cancel()
	return o.release(deadline, reason, lanes)
}

func lanesOf[T any](inlets []*Inlet[T]) []*Lane {
	lanes := make([]*Lane, len(inlets))
	for i, in := range inlets {
		lanes[i] = in.lane.Load()
	}
	return lanes
}

// release flushes lanes that have been revoked, gives their started work until ctx ends, and
// closes them. It reports whether that cancelled anything.
func (o *Outlet[T]) release(ctx context.Context, reason lane.Reason, lanes []*Lane) (cancelled bool) {
	o.announce(ctx, lanes, func(open []lane.Lane) lane.Event { return lane.Flush{Lanes: open, Reason: reason} })
	for _, l := range lanes {
		select {
		case <-l.drained:
		case <-l.ctx.Done():
		case <-ctx.Done():
		}
		if left := l.inFlight(); left > 0 {
			cancelled = true
			o.Log(slog.LevelWarn, "cancelled unfinished work on a revoked lane",
				slog.String("topic", l.info.Topic), slog.Int("partition", int(l.info.Partition)), slog.Int64("elements", left))
		}
	}
	closed := o.close(ctx, reason, lanes)
	select {
	case <-closed:
	case <-ctx.Done():
		// Listeners that are quick get to finish even if there was no time to begin with.
		select {
		case <-closed:
		case <-time.After(cancelWait):
		}
	}
	return cancelled
}

// Finish waits until nothing more is pushed and every element is settled, and leaves the lanes open.
func (o *Outlet[T]) Finish() {
	sub := o.env.Sub
	for f := &o.finished; f.reason == "" || f.openings != o.openings.Load(); {
		f.openings = o.openings.Load()
		sub.await(o.pushers.Idle())
		if f.reason = lane.Ended; sub.all.stopping() {
			f.reason = lane.Stopped
		}
		f.lanes = o.awaitSettled(f.reason)
		if len(o.env.keepers) > 0 {
			o.drainKeepers(f.lanes)
		}
	}
}

// Drain ends the lanes once their elements are settled.
func (o *Outlet[T]) Drain() (expired bool) {
	o.drain.Do(func() {
		o.Finish()
		o.mu.Lock()
		o.drained = true
		o.mu.Unlock()
		sub := o.env.Sub
		sub.await(o.close(sub.all.ctx, o.finished.reason, o.finished.lanes))
	})
	return o.expired
}

// awaitSettled seals and flushes the open lanes, and returns them once their elements are
// settled or out of time.
func (o *Outlet[T]) awaitSettled(reason lane.Reason) []*Lane {
	o.mu.Lock()
	lanes := slices.Collect(maps.Keys(o.lanes))
	o.mu.Unlock()
	for _, l := range lanes {
		l.seal()
	}
	o.env.flush(reason)
	for _, l := range lanes {
		select {
		case <-l.drained:
		case <-l.ctx.Done():
			if !l.revoked.Load() {
				o.env.Sub.await(l.drained)
			}
		}
		o.expired = o.expired || l.ctx.Err() != nil && !l.revoked.Load()
	}
	return lanes
}

// close closes those of the lanes that are still open. The channel closes once the listeners know.
func (o *Outlet[T]) close(ctx context.Context, reason lane.Reason, lanes []*Lane) <-chan struct{} {
	for _, l := range lanes {
		o.env.Sub.closeLane(l)
	}
	return o.announce(ctx, lanes, func(open []lane.Lane) lane.Event {
		for _, l := range lanes {
			delete(o.lanes, l)
			o.cut = o.cut || !l.revoked.Load() && l.inFlight()+l.counts[alo.Abandoned].Load() > 0
		}
		return lane.Closed{Lanes: open, Reason: reason}
	})
}
