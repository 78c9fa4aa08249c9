package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// Outlet is a source's side of one subscription. It is safe for concurrent use.
type Outlet[T any] struct {
	Env     Env
	Next    Sink[T]
	pushers syncx.TaskGroup
	drain   sync.Once
	late    bool // the drain ran out of time

	mu     sync.Mutex
	finite bool
	cut    bool // an element was left unfinished
	Lanes  map[*Lane]struct{}
}

func (o *Outlet[T]) Serve(source func(context.Context, *Outlet[T]) error) error {
	sub := o.Env.Sub
	ctx := sub.All.Stop
	defer sub.Run.Monitor.sourceEnded(o)
	err := Safely(func() error { return source(ctx, o) })
	stopped := ctx.Err() != nil && errors.Is(err, ctx.Err())
	if !stopped {
		sub.Fail(err)
	}
	o.Drain()

	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil && !stopped:
		return fault.Since(sub.Run.Began, err)
	case o.finite && (stopped || o.cut && ctx.Err() != nil) && !sub.Failed():
		return Interruption(ctx)
	}
	return nil
}

func Interruption(ctx context.Context) error {
	return fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(ctx))
}

// MarkFinite says that the source has an end, so that stopping before it is an error. Such a
// source calls it first of all, since it may be stopped before it has connected.
func (o *Outlet[T]) MarkFinite() {
	o.mu.Lock()
	o.finite = true
	o.mu.Unlock()
	for sub := o.Env.Sub; sub != nil; sub = sub.parent {
		sub.Finite.Store(true)
	}
}

// Start checks the stream's policies and senders against what the source reads. A source calls
// it once it is connected and before it consumes anything, and returns the error if there is one.
func (o *Outlet[T]) Start(ctx context.Context, reads delegate.Subscription) error {
	for _, check := range o.Env.Checks {
		if err := check(ctx, reads); err != nil {
			return err
		}
	}
	o.Env.Sub.Run.Monitor.sourceStarted(o)
	return ctx.Err()
}

// Go runs f on a goroutine that may push. f must return once the source's context has
// ended, or its lane has been revoked.
func (o *Outlet[T]) Go(f func()) {
	o.pushers.Add()
	o.Env.Sub.Spawn(func() {
		defer o.pushers.Done()
		f()
	})
}

// Fail ends the subscription with err. This is how a broker's nack emits.
func (o *Outlet[T]) Fail(err error) { o.Env.Sub.Fail(err) }

// Flush asks the operators to pass on what they hold, such as open batches. A source calls
// it when it can deliver nothing more until some elements are settled. It does not block.
func (o *Outlet[T]) Flush() { o.Env.Flush() }

// Report says that the source cannot work at present, because of err, and is trying again.
// The error is logged and shown in the stream's [Status]. A nil error withdraws it.
func (o *Outlet[T]) Report(err error) {
	o.Env.Sub.Run.Monitor.sourceProblem(o, err)
	if err != nil {
		o.Log(slog.LevelWarn, "the source has a problem and keeps trying", slog.Any("error", err))
	}
}

// Log writes to the stream's logger. Lines are rate-limited by message, which must be a constant.
func (o *Outlet[T]) Log(level slog.Level, message string, attrs ...slog.Attr) {
	r := o.Env.Sub.Run
	r.Log.Log(r.Values, level, message, func() []slog.Attr { return attrs })
}

// Open returns a new lane, which lasts until it is revoked or the source is drained.
func (o *Outlet[T]) Open(info lane.Info) *Inlet[T] {
	l := o.Env.Sub.openLane(info)
	o.mu.Lock()
	o.Lanes[l] = struct{}{}
	o.mu.Unlock()
	return &Inlet[T]{Lane: l, Run: o.Env.Sub.Run, Next: o.Next}
}

// Revoke ends lanes that the source no longer owns. Nothing more of theirs starts, their
// backoffs end, and their started work has up to timeout to finish. Then their contexts are
// cancelled, and whatever is settled later counts as abandoned. After Revoke, commit what was acked.
//
// It reports whether it cancelled started work, whose sends may then still be unconfirmed.
func (o *Outlet[T]) Revoke(timeout time.Duration, lanes ...*Inlet[T]) (cancelled bool) {
	for _, in := range lanes {
		in.Lane.revoked.Store(true) // before anything wakes, so that it is not taken for a shutdown
		in.Lane.cancelStop()
		in.Lane.cancelQueueing()
		in.Lane.seal()
	}
	o.Env.Sweep()
	deadline, cancel := context.WithTimeout(o.Env.Sub.All.ctx, timeout)
	defer cancel()
	for _, in := range lanes {
		select {
		case <-in.Lane.idle:
		case <-deadline.Done():
		}
		if left := in.Lane.inFlight(); left > 0 {
			cancelled = true
			o.Log(slog.LevelWarn, "cancelled unfinished work on a revoked lane",
				slog.String("topic", in.Lane.info.Topic), slog.Int("partition", int(in.Lane.info.Partition)),
				slog.Int64("elements", left))
		}
		o.close(in.Lane)
	}
	o.Env.Sweep()
	return cancelled
}

// Drain waits for the goroutines of [Outlet.Go], flushes the operators, and waits until
// every element is settled or the grace period is over. After it, no element is acked.
// It reports whether the grace period ran out, so that sends may still be unconfirmed.
func (o *Outlet[T]) Drain() (expired bool) {
	o.drain.Do(func() {
		sub := o.Env.Sub
		sub.await(o.pushers.Idle())
		o.mu.Lock()
		lanes := slices.Collect(maps.Keys(o.Lanes))
		o.mu.Unlock()
		for _, l := range lanes {
			l.seal()
		}
		o.Env.Flush()
		for _, l := range lanes {
			select {
			case <-l.idle:
			case <-l.ctx.Done():
				if !l.revoked.Load() {
					sub.await(l.idle)
				}
			}
			o.late = o.late || l.ctx.Err() != nil && !l.revoked.Load()
			o.close(l)
		}
		o.Env.Sweep()
	})
	return o.late
}

func (o *Outlet[T]) close(l *Lane) {
	o.Env.Sub.closeLane(l)
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.Lanes, l)
	if !l.revoked.Load() && l.inFlight()+l.counts[alo.Abandoned].Load() > 0 {
		o.cut = true
	}
}

// Suspend keeps every step of the run from starting, queued elements included, until resume is
// called. Steps that have started go on. A source calls it when it cannot tell whether it still
// owns its lanes. If it turns out not to, it revokes them before it resumes.
func (o *Outlet[T]) Suspend() (resume func()) {
	return o.Env.Sub.Run.suspension.Suspend()
}
