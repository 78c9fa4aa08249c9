package engine

import (
	"context"
	"slices"

	"github.com/aloestream/aloe/delegate"
)

// Alongside returns e with the needs of one more branch.
func (e Env) Alongside(branch Env) Env {
	flush, sweep := e.Flush, e.Sweep
	e.Flush = func() { flush(); branch.Flush() }
	e.Sweep = func() { sweep(); branch.Sweep() }
	e.Inline = e.Inline && branch.Inline
	e.Checks = slices.Concat(e.Checks, branch.Checks)
	return e
}

// Sink receives an element: a value and its settlement state. Calls for one lane never overlap.
type Sink[T any] func(*Sequence, T, *Element)

// Facts flow from the source towards the end while a stream is built.
type Facts struct {
	Err       error // the first mistake
	Policy    bool  // there is an OnError operator so far
	Delegator bool  // there is an AddErrorDelegation so far
	Worked    bool  // work so far would be repeated for an element left behind, so a stop should finish it
	Effects   bool  // that work includes a handler or a send, so a stop that cannot is not clean
	Steps     int   // how many steps there are so far
}

// Env flows from the end towards the source while a stream is subscribed.
type Env struct {
	Sub       *Subscription
	Err       error     // a mistake anywhere in the stream; the source refuses to start
	handlers  []Handler // what covers the steps from here back, nearest first
	Checks    []check   // what the later operators need of their brokers before anything is consumed
	Delegator bool      // there is an AddErrorDelegation further on

	// Inline is set while every later operator is done with an element when its sink returns.
	Inline bool
	// Flush asks the later operators to pass on what they hold without waiting for more.
	// sweep asks them to abandon what they hold of revoked lanes. Neither waits.
	Flush, Sweep func()
	// Branch is set inside a branch of Tee or Route, whose first operator subscribes to it.
	Branch func(id *byte, e Env, next any) error
}

// Merge combines the facts of streams that flow into one.
func (f Facts) Merge(other Facts) Facts {
	if f.Err == nil {
		f.Err = other.Err
	}
	f.Policy = f.Policy || other.Policy
	f.Delegator = f.Delegator || other.Delegator
	f.Worked = f.Worked || other.Worked
	f.Effects = f.Effects || other.Effects
	f.Steps = max(f.Steps, other.Steps)
	return f
}

// Holding returns the env for the upstream of an operator that keeps elements after its
// sink has returned. sweep is that operator's own, and may be nil.
func (e Env) Holding(flush, sweep func()) Env {
	e.Inline, e.Flush = false, flush
	if later := e.Sweep; sweep != nil {
		e.Sweep = func() { sweep(); later() }
	}
	return e
}

// Covered returns the env for the upstream of an OnError operator.
func (e Env) Covered(h Handler) Env {
	e.handlers = slices.Concat([]Handler{h}, e.handlers)
	return e
}

// check is a start-up check, which a source runs once it is connected.
type check func(context.Context, delegate.Subscription) error

func (e Env) Checking(c check) Env {
	e.Checks = append(slices.Clip(e.Checks), c)
	return e
}
