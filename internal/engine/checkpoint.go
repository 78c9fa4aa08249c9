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

var errUnfinished = errors.New("a lane has ended, or has left an element unfinished")

// Checkpoint makes outputs, state and position durable together, or not at all.
func (o *Outlet[T]) Checkpoint(ctx context.Context, save func(context.Context) error, inlets ...*Inlet[T]) error {
	lanes := lanesOf(inlets)
	var resumes []func()
	for _, l := range lanes {
		resumes = append(resumes, l.intake.Suspend())
	}
	// The intake opens again only after the last event, which may outlast ctx.
	defer func() {
		_ = o.await(ctx, lanes, func() error {
			for _, resume := range resumes {
				resume()
			}
			return nil
		})
	}()
	if err := o.awaitIdle(ctx, lanes); err != nil {
		return fmt.Errorf("waiting for the elements of a checkpoint: %w", err)
	}
	err := o.await(ctx, lanes, func() error {
		public := make([]lane.Lane, len(lanes))
		for i, l := range lanes {
			if public[i] = l; l.lost() || l.unacked() > 0 {
				return errUnfinished
			}
		}
		return o.tell(ctx, lane.Prepare{Lanes: public})
	})
	if err == nil {
		err = Safely(func() error { return save(ctx) })
	}
	o.announce(ctx, lanes, func(open []lane.Lane) lane.Event {
		if err != nil {
			return lane.Abort{Lanes: open, Err: err}
		}
		return lane.Commit{Lanes: open}
	})
	if err == nil {
		return nil
	}
	for _, l := range lanes {
		l.Rewind()
	}
	return fmt.Errorf("the checkpoint was aborted: %w", err)
}

// await runs f as an event of the lanes, and returns its error unless ctx ends first.
func (o *Outlet[T]) await(ctx context.Context, lanes []*Lane, f func() error) error {
	var err error
	o.mu.Lock()
	done := o.enqueue(lanes, func() { err = f() })
	o.mu.Unlock()
	select {
	case <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitIdle returns once nothing is in flight in the lanes, whose intake is suspended.
func (o *Outlet[T]) awaitIdle(ctx context.Context, lanes []*Lane) error {
	o.env.flush(lane.Checkpoint)
	reflush := time.NewTicker(reflushEvery)
	defer reflush.Stop()
	for _, l := range lanes {
		l.waiters.Add(1)
		defer l.waiters.Add(-1)
		for l.inFlight() > 0 && !l.closed.Load() {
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
