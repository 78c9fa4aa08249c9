package stream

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
)

// Source connects to a broker for one subscription. It goes through these stages:
//
//  1. Connect, and call [Outlet.Start].
//  2. Open lanes, and push into them from goroutines started with [Outlet.Go], until ctx
//     ends or the input does. On an error, call [Outlet.Fail], which ends ctx.
//  3. Call [Outlet.Drain].
//  4. Commit what was acked, disconnect, and return.
//
// The function must not push on its own goroutine: a step may never return, and the last
// stage has to happen anyway. A source that ctx has stopped returns ctx.Err(); one that has
// reached its end returns nil.
type Source[T any] func(ctx context.Context, out *Outlet[T]) error

// FromSource returns the stream of a source. open is called once for each Run, and the
// source that it returns once for each subscription, so that is where to keep what must
// survive a resubscription, such as a resolved start position.
func FromSource[T any](open func() Source[T]) Stream[T] {
	id := new(byte)
	return Stream[T]{connect: func(e env, next sink[T]) error {
		if e.err != nil {
			return e.err
		}
		source, ok := e.sub.run.sources.Load(id)
		if !ok {
			source, _ = e.sub.run.sources.LoadOrStore(id, open())
		}
		out := &Outlet[T]{env: e, next: next, lanes: map[*lane]struct{}{}}
		return out.serve(source.(Source[T]))
	}}.require(open != nil, "FromSource was given a nil function")
}

// Outlet is a source's side of one subscription. It is safe for concurrent use.
type Outlet[T any] struct {
	env     env
	next    sink[T]
	pushers taskGroup
	drain   sync.Once
	late    bool // the drain ran out of time

	mu     sync.Mutex
	finite bool
	cut    bool // an element was left unfinished
	lanes  map[*lane]struct{}
}

func (o *Outlet[T]) serve(source Source[T]) error {
	sub := o.env.sub
	ctx := sub.all.stop
	defer sub.run.monitor.sourceEnded(o)
	err := safely(func() error { return source(ctx, o) })
	stopped := ctx.Err() != nil && errors.Is(err, ctx.Err())
	if !stopped {
		sub.fail(err)
	}
	o.Drain()

	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err != nil && !stopped:
		return fault.Since(sub.run.began, err)
	case o.finite && (stopped || o.cut && ctx.Err() != nil) && !sub.failed():
		return interruption(ctx)
	}
	return nil
}

func interruption(ctx context.Context) error {
	return fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(ctx))
}

// MarkFinite says that the source has an end, so that stopping before it is an error. Such a
// source calls it first of all, since it may be stopped before it has connected.
func (o *Outlet[T]) MarkFinite() {
	o.mu.Lock()
	o.finite = true
	o.mu.Unlock()
	for sub := o.env.sub; sub != nil; sub = sub.parent {
		sub.finite.Store(true)
	}
}

// Start checks the stream's policies and senders against what the source reads. A source calls
// it once it is connected and before it consumes anything, and returns the error if there is one.
func (o *Outlet[T]) Start(ctx context.Context, reads delegate.Subscription) error {
	for _, check := range o.env.checks {
		if err := check(ctx, reads); err != nil {
			return err
		}
	}
	o.env.sub.run.monitor.sourceStarted(o)
	return ctx.Err()
}

// Go runs f on a goroutine that may push. f must return once the source's context has
// ended, or its lane has been revoked.
func (o *Outlet[T]) Go(f func()) {
	o.pushers.add()
	o.env.sub.spawn(func() {
		defer o.pushers.done()
		f()
	})
}

// Fail ends the subscription with err. This is how a broker's nack emits.
func (o *Outlet[T]) Fail(err error) { o.env.sub.fail(err) }

// Flush asks the operators to pass on what they hold, such as open batches. A source calls
// it when it can deliver nothing more until some elements are settled. It does not block.
func (o *Outlet[T]) Flush() { o.env.flush() }

// Report says that the source cannot work at present, because of err, and is trying again.
// The error is logged and shown in the stream's [Status]. A nil error withdraws it.
func (o *Outlet[T]) Report(err error) {
	o.env.sub.run.monitor.sourceProblem(o, err)
	if err != nil {
		o.Log(slog.LevelWarn, "the source has a problem and keeps trying", slog.Any("error", err))
	}
}

// Log writes to the stream's logger. Lines are rate-limited by message, which must be a constant.
func (o *Outlet[T]) Log(level slog.Level, message string, attrs ...slog.Attr) {
	r := o.env.sub.run
	r.log.log(r.values, level, message, func() []slog.Attr { return attrs })
}

// Open returns a new lane, which lasts until it is revoked or the source is drained.
func (o *Outlet[T]) Open(info LaneInfo) *Lane[T] {
	l := o.env.sub.openLane(info)
	o.mu.Lock()
	o.lanes[l] = struct{}{}
	o.mu.Unlock()
	return &Lane[T]{lane: l, run: o.env.sub.run, next: o.next}
}

// Revoke ends lanes that the source no longer owns. Nothing more of theirs starts, their
// backoffs end, and their started work has up to timeout to finish. Then their contexts are
// cancelled, and whatever is settled later counts as abandoned. After Revoke, commit what was acked.
//
// It reports whether it cancelled started work, whose sends may then still be unconfirmed.
func (o *Outlet[T]) Revoke(timeout time.Duration, lanes ...*Lane[T]) (cancelled bool) {
	for _, in := range lanes {
		in.lane.revoked.Store(true) // before anything wakes, so that it is not taken for a shutdown
		in.lane.cancelStop()
		in.lane.cancelQueueing()
		in.lane.seal()
	}
	o.env.sweep()
	deadline, cancel := context.WithTimeout(o.env.sub.all.ctx, timeout)
	defer cancel()
	for _, in := range lanes {
		select {
		case <-in.lane.idle:
		case <-deadline.Done():
		}
		if left := in.lane.inFlight(); left > 0 {
			cancelled = true
			o.Log(slog.LevelWarn, "cancelled unfinished work on a revoked lane",
				slog.String("topic", in.lane.info.Topic), slog.Int("partition", int(in.lane.info.Partition)),
				slog.Int64("elements", left))
		}
		o.close(in.lane)
	}
	o.env.sweep()
	return cancelled
}

// Drain waits for the goroutines of [Outlet.Go], flushes the operators, and waits until
// every element is settled or the grace period is over. After it, no element is acked.
// It reports whether the grace period ran out, so that sends may still be unconfirmed.
func (o *Outlet[T]) Drain() (expired bool) {
	o.drain.Do(func() {
		sub := o.env.sub
		sub.await(o.pushers.idle())
		o.mu.Lock()
		lanes := slices.Collect(maps.Keys(o.lanes))
		o.mu.Unlock()
		for _, l := range lanes {
			l.seal()
		}
		o.env.flush()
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
		o.env.sweep()
	})
	return o.late
}

func (o *Outlet[T]) close(l *lane) {
	o.env.sub.closeLane(l)
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.lanes, l)
	if !l.revoked.Load() && l.inFlight()+l.counts[alo.Abandoned].Load() > 0 {
		o.cut = true
	}
}
