package stream

import (
	"context"
	"fmt"
	"slices"

	"github.com/aloestream/aloe/delegate"
)

// Stream describes a pipeline that yields values of type T. It is immutable and safe to
// share. A mistake made in building it is reported by [Stream.Run], before anything is consumed.
type Stream[T any] struct {
	// connect pushes elements into the sink, and returns once all of them are settled.
	connect func(env, sink[T]) error
	facts   facts
}

// sink receives an element: a value and its settlement state. Calls for one lane never overlap.
type sink[T any] func(*sequence, T, *element)

// facts flow from the source towards the end while a stream is built.
type facts struct {
	err       error // the first mistake
	policy    bool  // there is an OnError operator so far
	delegator bool  // there is an AddErrorDelegation so far
	worked    bool  // work so far would be repeated for an element left behind, so a stop should finish it
	effects   bool  // that work includes a handler or a send, so a stop that cannot is not clean
	steps     int   // how many steps there are so far
}

// env flows from the end towards the source while a stream is subscribed.
type env struct {
	sub       *subscription
	err       error     // a mistake anywhere in the stream; the source refuses to start
	handlers  []handler // what covers the steps from here back, nearest first
	checks    []check   // what the later operators need of their brokers before anything is consumed
	delegator bool      // there is an AddErrorDelegation further on

	// inline is set while every later operator is done with an element when its sink returns.
	inline bool
	// flush asks the later operators to pass on what they hold without waiting for more.
	// sweep asks them to abandon what they hold of revoked lanes. Neither waits.
	flush, sweep func()
	// branch is set inside a branch of Tee or Route, whose first operator subscribes to it.
	branch func(id *byte, e env, next any) error
}

func (s Stream[T]) subscribe(e env, next sink[T]) error {
	if s.connect == nil {
		return configError("the zero Stream has no source")
	}
	return s.connect(e, next)
}

// derive returns the stream that an operator makes of s.
func derive[T, U any](s Stream[T], connect func(env, sink[U]) error) Stream[U] {
	return Stream[U]{connect: connect, facts: s.facts}
}

// require records a mistake unless ok holds.
func (s Stream[T]) require(ok bool, format string, args ...any) Stream[T] {
	if !ok && s.facts.err == nil {
		s.facts.err = configError(format, args...)
	}
	return s
}

// with returns s with more facts.
func (s Stream[T]) with(more facts) Stream[T] {
	s.facts = s.facts.merge(more)
	return s
}

// merge combines the facts of streams that flow into one.
func (f facts) merge(other facts) facts {
	if f.err == nil {
		f.err = other.err
	}
	f.policy = f.policy || other.policy
	f.delegator = f.delegator || other.delegator
	f.worked = f.worked || other.worked
	f.effects = f.effects || other.effects
	f.steps = max(f.steps, other.steps)
	return f
}

// holding returns the env for the upstream of an operator that keeps elements after its
// sink has returned. sweep is that operator's own, and may be nil.
func (e env) holding(flush, sweep func()) env {
	e.inline, e.flush = false, flush
	if later := e.sweep; sweep != nil {
		e.sweep = func() { sweep(); later() }
	}
	return e
}

// covered returns the env for the upstream of an OnError operator.
func (e env) covered(h handler) env {
	e.handlers = slices.Concat([]handler{h}, e.handlers)
	return e
}

func configError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrConfig, fmt.Sprintf(format, args...))
}

// check is a start-up check, which a source runs once it is connected.
type check func(context.Context, delegate.Subscription) error

func (e env) checking(c check) env {
	e.checks = append(slices.Clip(e.checks), c)
	return e
}
