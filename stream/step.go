package stream

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"strings"
	"time"

	"github.com/aloestream/aloe/alo"
)

// StepOption configures one step.
type StepOption func(*stepConfig)

// Named gives a step its name in errors, logs and dead letters. The default is the operator
// and its function, such as "Map(main.price)".
func Named(name string) StepOption { return func(c *stepConfig) { c.name = name } }

// Timeout gives each attempt of a step a context that ends after d. An attempt that fails
// once it has ended fails with an error that matches [context.DeadlineExceeded], and goes
// through the policies like any other. The step's function must honour its context.
func Timeout(d time.Duration) StepOption {
	return func(c *stepConfig) { c.timeout, c.timed = d, true }
}

// Pure declares that a step has no effects, as with decoding. At a shutdown, elements that
// have passed only such steps and are waiting in a queue are left to be delivered again.
// Others are finished first, which takes longer but repeats no work.
func Pure() StepOption { return func(c *stepConfig) { c.pure = true } }

// stepConfig is a step as it is known when the stream is built.
type stepConfig struct {
	name    string
	timeout time.Duration
	timed   bool
	pure    bool
	before  facts // of the stream that feeds the step
}

// newStep describes a step that runs the user's function f after s, and returns s with the
// facts that hold after it.
func newStep[T any](s Stream[T], operator string, f any, opts []StepOption) (Stream[T], stepConfig) {
	c := stepConfig{name: operator, before: s.facts}
	pointer := reflect.ValueOf(f).Pointer()
	if fn := runtime.FuncForPC(pointer); fn != nil {
		c.name += "(" + strings.TrimSuffix(path.Base(fn.Name()), "-fm") + ")"
	}
	for _, opt := range opts {
		opt(&c)
	}
	s = s.with(facts{worked: !c.pure, steps: s.facts.steps + 1})
	return s.require(pointer != 0, "%s was given a nil function", operator).
		require(!c.timed || c.timeout > 0, "step %s: the timeout %v is not positive", c.name, c.timeout), c
}

// newPlainStep is newStep for a function that has no context, and so no way to see a timeout.
func newPlainStep[T any](s Stream[T], operator string, f any, opts []StepOption) (Stream[T], stepConfig) {
	s, c := newStep(s, operator, f, opts)
	return s.require(!c.timed, "step %s: Timeout needs a function that takes a context", c.name), c
}

// pure puts Pure before the user's options.
func pure(opts []StepOption) []StepOption { return append([]StepOption{Pure()}, opts...) }

// step is a step of one subscription.
type step struct {
	gate       gate
	suspension *suspension // the run's
	stepConfig
	sub       *subscription
	handlers  []handler
	delegator bool // there is an AddErrorDelegation after the step
	moves     mover
}

func (c stepConfig) open(e env) *step {
	return &step{suspension: &e.sub.run.suspension, stepConfig: c, sub: e.sub, handlers: e.handlers, delegator: e.delegator}
}

// clear reports whether an element may go straight into the step's function.
func (s *step) clear(el *element) bool {
	return !s.gate.shut.Load() && !el.lane.closed.Load() && !s.suspension.paused()
}

// call is a step with the function that it runs.
type call[T, U any] struct {
	*step
	f func(context.Context, T) (U, error)
	// input, if set, gives what policies see as the step's input, in place of f's argument.
	input func(T) any
}

func newCall[T, U any](c stepConfig, e env, f func(context.Context, T) (U, error)) *call[T, U] {
	return &call[T, U]{step: c.open(e), f: timed(c.timeout, f)}
}

// run returns the function's result. If it returns false, the element has been dealt with.
func (c *call[T, U]) run(seq *sequence, v T, el *element) (u U, ok bool) {
	var err error
	if c.clear(el) {
		if u, err = c.try(el.Context(), v); err == nil {
			return u, true
		}
	}
	return c.retry(seq, v, el, err)
}

// errDrop is what the function of a fused step returns to drop its element.
var errDrop = errors.New("drop")

// fuse returns a sink that does what run does and passes the result on. It is one function,
// because on this path the calls between functions are most of the cost.
func (c *call[T, U]) fuse(next sink[U]) sink[T] {
	slow := func(seq *sequence, v T, el *element, err error) {
		if err == errDrop { //nolint:errorlint // never wrapped
			el.Settle(alo.Dropped, nil)
		} else if u, ok := c.retry(seq, v, el, err); ok {
			next(seq, u, el)
		}
	}
	return func(seq *sequence, v T, el *element) {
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

func (c *call[T, U]) try(ctx context.Context, v T) (u U, err error) {
	defer catch(&err)
	return c.f(ctx, v)
}

// retry deals with a first attempt that failed, or with nil, one that could not be made.
// Only here do v and u escape to the heap.
func (c *call[T, U]) retry(seq *sequence, v T, el *element, first error) (u U, ok bool) {
	var input any = v
	if c.input != nil {
		input = c.input(v)
	}
	dropped := false
	ok = c.retryOrDispose(seq, el, input, first, func(ctx context.Context) (err error) {
		u, err = c.try(ctx, v)
		if dropped = errors.Is(err, errDrop); dropped {
			return nil
		}
		return err
	})
	if dropped {
		el.Settle(alo.Dropped, nil)
	}
	return u, ok && !dropped
}

func timed[T, U any](timeout time.Duration, f func(context.Context, T) (U, error)) func(context.Context, T) (U, error) {
	if timeout <= 0 {
		return f
	}
	return func(ctx context.Context, v T) (U, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		u, err := f(ctx, v)
		if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, errDrop) {
			err = fmt.Errorf("%w after %v: %w", context.DeadlineExceeded, timeout, err)
		}
		return u, err
	}
}

var errUnequalKey = errors.New("the key is not equal to itself")

// newKeyCall returns the step of a function whose results are used as map keys.
func newKeyCall[T any, K comparable](config stepConfig, e env, key func(T) K) *call[T, K] {
	return newCall(config, e, func(_ context.Context, v T) (K, error) {
		k := key(v)
		// A NaN would never be found in the map again, and an unhashable key panics here.
		if same := k; same != k {
			return k, errUnequalKey
		}
		return k, nil
	})
}
