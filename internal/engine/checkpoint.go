package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aloestream/aloe/stream/lane"
)

// reflushEvery is how often a checkpoint flushes while it waits, since an element that was still
// in an earlier step can open a new batch.
const reflushEvery = 100 * time.Millisecond

// ErrInDoubt is broker.ErrInDoubt.
var ErrInDoubt = errors.New("it is not known whether the position was saved")

var errUnfinished = errors.New("a lane has ended, has left an element unfinished, or has had a checkpoint aborted")

// NeedsCheckpoints reports whether a listener has state that a checkpoint must cover.
func (o *Outlet[T]) NeedsCheckpoints() bool { return o.env.stateful }

// Checkpoint makes outputs, state and position durable together, or not at all.
func (o *Outlet[T]) Checkpoint(ctx context.Context, save func(context.Context) error, inlets ...*Inlet[T]) error {
	lanes := lanesOf(inlets)
	var resumes []func()
	for _, l := range lanes {
		resumes = append(resumes, l.suspend())
	}
	resume := func() {
		for _, resume := range resumes {
			resume()
		}
	}
	if err := o.awaitIdle(ctx, lanes); err != nil {
		resume()
		return fmt.Errorf("waiting for the elements of a checkpoint: %w", err)
	}

	// The whole checkpoint is one event of its lanes, so that a revocation cannot come between its parts.
	prepared, saved := make(chan error, 1), make(chan error, 1)
	o.mu.Lock()
	ended := o.enqueue(lanes, func() {
		defer resume()
		o.tellCheckpoint(ctx, lanes, prepared, saved)
	})
	o.mu.Unlock()
	var err error
	select {
	case err = <-prepared:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		err = Safely(func() error { return save(ctx) })
	}
	if err != nil {
		err = fmt.Errorf("the checkpoint was aborted: %w", err)
		for _, l := range lanes {
			l.aborted.Store(true) // for a lane that is stopping, and so is not rewound
			l.Rewind()
		}
	}
	saved <- err
	select {
	case <-ended:
	case <-ctx.Done():
	}
	return err
}

// tellCheckpoint has the listeners prepare, and then commit or abort as the save has gone.
func (o *Outlet[T]) tellCheckpoint(ctx context.Context, lanes []*Lane, prepared chan<- error, saved <-chan error) {
	var (
		open []lane.Lane
		err  error
	)
	for _, l := range lanes {
		if !l.closed.Load() {
			open = append(open, l)
		}
		if l.lost() || l.aborted.Load() || l.unacked() > 0 {
			err = errUnfinished
		}
	}
	if err == nil {
		err = o.tell(ctx, lane.Prepare{Lanes: open})
	}
	prepared <- err
	if err = <-saved; err == nil {
		// The position is saved, so the listeners must follow even if the source's deadline has passed.
		o.Fail(o.tell(o.env.Sub.all.ctx, lane.Commit{Lanes: open}))
	} else if len(open) > 0 && !errors.Is(err, ErrInDoubt) {
		o.Fail(o.tell(ctx, lane.Abort{Lanes: open, Err: err}))
	}
}

// awaitIdle returns once the lanes, whose intake is suspended, have opened and have nothing in flight.
func (o *Outlet[T]) awaitIdle(ctx context.Context, lanes []*Lane) error {
	o.env.flush(lane.Checkpoint)
	reflush := time.NewTicker(reflushEvery)
	defer reflush.Stop()
	for _, l := range lanes {
		l.waiters.Add(1)
		defer l.waiters.Add(-1)
		for !l.readyForCheckpoint() && !l.closed.Load() {
			if l.readiness.stuckAside.Load() {
				o.Fail(errStuckAside)
			}
			select {
			case <-l.idle:
			case <-reflush.C:
				o.env.flush(lane.Checkpoint)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}
