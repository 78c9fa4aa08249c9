package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/syncx"
)

// StepConfig is a step as it is known when the stream is built.
type StepConfig struct {
	Name    string
	Timeout time.Duration
	Timed   bool
	Pure    bool
	Bytes   *ByteLimit // nil unless the step is a batch that is bounded by bytes
	Before  Facts      // of the stream that feeds the step

	AtLeastOnce bool // its sender need not join the source's transactions
	// NoContext is set if the user's function has no context, and so no way to see a timeout.
	NoContext bool
}

// ByteLimit bounds the bytes of a batch.
type ByteLimit struct {
	Max  int
	Size any // a func(T) int, for the batch's member type
}

// step is a step of one subscription.
type step struct {
	gate     gate
	slowPath *syncx.Suspension // the run's
	StepConfig
	sub       *Subscription
	handlers  []Handler
	route     RouteID
	delegator bool      // there is an AddErrorDelegation after the step
	calls     *callList // nil unless the run is supervised
	bindings  bindings
	moveSteps sync.Map // of *step, by delegate.Destination
}

func (c StepConfig) open(e Env) *step {
	return &step{slowPath: &e.Sub.run.slowPath, StepConfig: c, sub: e.Sub, calls: e.Sub.run.calls, handlers: e.handlers, delegator: e.Delegator, route: e.route}
}

// clear reports whether an element may go straight into the step's function.
func (s *step) clear(el *Element) bool {
	return !s.gate.shut.Load() && !el.lane.closed.Load() && !s.slowPath.Paused()
}

// Call is a step with the function that it runs.
type Call[T, U any] struct {
	*step
	f func(context.Context, T) (U, error)
	// Input, if set, gives what policies see as the step's input, in place of f's argument.
	Input func(T) any
}

// NewCall opens a step that runs f.
func NewCall[T, U any](c StepConfig, e Env, f func(context.Context, T) (U, error)) *Call[T, U] {
	if c.Before.Transactional && !c.Pure {
		f = undoable(f)
	}
	return &Call[T, U]{step: c.open(e), f: timed(c.Timeout, f)}
}

// Run returns the function's result. If it returns false, the element has been dealt with.
func (c *Call[T, U]) Run(seq *Sequence, v T, el *Element) (u U, ok bool) {
	if c.calls != nil {
		defer seq.call.leave(seq.call.enter(c.step, el))
	}
	var err error
	if c.clear(el) {
		if u, err = c.try(el.Context(), v); err == nil {
			return u, true
		}
	}
	return c.fail(seq, v, el, err)
}

// fail goes on after a first attempt that did not succeed.
func (c *Call[T, U]) fail(seq *Sequence, v T, el *Element, err error) (u U, ok bool) {
	if err == ErrDrop { //nolint:errorlint // never wrapped
		el.Settle(alo.Dropped, nil)
		return u, false
	}
	return c.retry(seq, v, el, err)
}

// ErrDrop is what the function of a fused step returns to drop its element.
var ErrDrop = errors.New("drop")

// Fuse returns a sink that does what Run does and passes the result on. It is one function,
// because on this path the calls between functions are most of the cost.
func (c *Call[T, U]) Fuse(next Sink[U]) Sink[T] {
	if c.calls != nil {
		return func(seq *Sequence, v T, el *Element) {
			if u, ok := c.Run(seq, v, el); ok {
				next(seq, u, el)
			}
		}
	}
	slow := func(seq *Sequence, v T, el *Element, err error) {
		if u, ok := c.fail(seq, v, el, err); ok {
			next(seq, u, el)
		}
	}
	return func(seq *Sequence, v T, el *Element) {
		if !c.clear(el) {
			slow(seq, v, el, nil)
			return
		}
		returned := false
		defer func() {
			if returned {
				return
			}
			if value := recover(); value != nil {
				slow(seq, v, el, panicked(value))
			}
		}()
		u, err := c.f(el.Context(), v)
		returned = true
		if err == nil {
			next(seq, u, el)
		} else {
			slow(seq, v, el, err)
		}
	}
}

func (c *Call[T, U]) try(ctx context.Context, v T) (u U, err error) {
	defer catch(&err)
	return c.f(ctx, v)
}

// retry deals with a first attempt that failed, or with nil, one that could not be made.
// Only here do v and u escape to the heap.
func (c *Call[T, U]) retry(seq *Sequence, v T, el *Element, first error) (u U, ok bool) {
	var input any = v
	if c.Input != nil {
		input = c.Input(v)
	}
	dropped := false
	ok = c.retryOrDispose(seq, el, input, first, func(ctx context.Context) (err error) {
		u, err = c.try(ctx, v)
		if dropped = errors.Is(err, ErrDrop); dropped {
			return nil
		}
		return err
	})
	if dropped {
		el.Settle(alo.Dropped, nil)
	}
	return u, ok && !dropped
}

// Skip logs an element with its cause and acks it as skipped, unless its lane is stopping.
func (c *Call[T, U]) Skip(seq *Sequence, el *Element, input any, cause error) {
	if el.anyLane((*Lane).stopping) {
		seq.Abandon(el)
		return
	}
	r := c.newRetrier(seq, el, input)
	r.failure.Err = cause
	r.dispose(delegate.Decision{Action: delegate.ActionSkip})
}

func timed[T, U any](timeout time.Duration, f func(context.Context, T) (U, error)) func(context.Context, T) (U, error) {
	if timeout <= 0 {
		return f
	}
	return func(ctx context.Context, v T) (U, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		u, err := f(ctx, v)
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ErrDrop) {
			err = fmt.Errorf("%w after %v: %w", context.DeadlineExceeded, timeout, err)
		}
		return u, err
	}
}
