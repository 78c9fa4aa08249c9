package engine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/lane"
)

// Sink receives an element and its value. Calls for one sequence never overlap.
type Sink[T any] func(*Sequence, T, *Element)

// Facts flow from the source towards the end while a stream is built.
type Facts struct {
	Err       error // the first mistake
	Policy    bool  // there is an OnError operator so far
	Delegator bool  // there is an AddErrorDelegation so far
	Worked    bool  // work so far would be repeated for an element left behind, so a stop should finish it
	Effects   bool  // that work includes a handler or a send, so a stop that cannot finish it is not clean
	Mixed     bool  // lanes share workers or a turn, so a step that waits keeps other lanes waiting
	Reordered bool  // an element may have overtaken another of its lane: in a branch, or while that was retried
	Steps     int   // how many steps there are so far

	Transactional bool // a source commits a message's writes together with it
}

// Merge combines the facts of streams that flow into one.
func (f Facts) Merge(other Facts) Facts {
	return Facts{
		Err:       cmp.Or(f.Err, other.Err),
		Policy:    f.Policy || other.Policy,
		Delegator: f.Delegator || other.Delegator,
		Worked:    f.Worked || other.Worked,
		Effects:   f.Effects || other.Effects,
		Mixed:     f.Mixed || other.Mixed,
		Reordered: f.Reordered || other.Reordered,
		Steps:     max(f.Steps, other.Steps),

		Transactional: f.Transactional || other.Transactional,
	}
}

// Env flows from the end towards the source while a stream is subscribed. It tells each operator
// about those after it.
type Env struct {
	Sub       *Subscription
	Err       error // a mistake anywhere in the stream; the source refuses to start
	Delegator bool  // there is an AddErrorDelegation further on
	// Branch is set inside a branch of Tee or Route, whose first operator subscribes to it.
	Branch func(id *byte, e Env, next any) error

	handlers  []Handler       // what covers the steps from here back, nearest first
	checks    []Check         // what the later operators need of their brokers
	listeners []lane.Listener // nearest first
	// flush asks the next operator that holds elements to pass them on. It does not wait.
	flush  func(lane.Reason)
	inline bool
	route  RouteID // of the innermost branch of a Route
	// stateful is set if a listener has state that a checkpoint must cover.
	stateful bool
	keepers  []lane.Keeper // nearest first
	// afterState has a flag of each later custom operator, which one with state sets.
	afterState []*atomic.Bool
}

// Check is a start-up check, which a source runs once it is connected and before it consumes anything.
type Check func(context.Context, delegate.Subscription) error

// Inline reports whether every later operator is done with an element when its sink returns.
func (e Env) Inline() bool { return e.inline }

// Acking returns the env for the upstream of a last sink that settles each element at once.
func (e Env) Acking() Env {
	e.inline = true
	return e
}

// Covered returns the env for the upstream of an OnError operator.
func (e Env) Covered(h Handler) Env {
	e.handlers = slices.Concat([]Handler{h}, e.handlers)
	return e
}

// Checking returns the env for the upstream of an operator that has a start-up check.
func (e Env) Checking(c Check) Env {
	e.checks = append(slices.Clip(e.checks), c)
	return e
}

// Listening returns the env for the upstream of an operator that follows the lanes.
func (e Env) Listening(l lane.Listener) Env {
	e.listeners = slices.Concat([]lane.Listener{l}, e.listeners)
	return e
}

// Covering returns the env for the upstream of a user's operator or sender, which may have state
// that a checkpoint must cover.
func (e Env) Covering(participant any) Env {
	_, listens := participant.(lane.Listener)
	_, stateless := participant.(lane.Stateless)
	if listens && !stateless {
		e.stateful = true
		for _, later := range e.afterState {
			later.Store(true)
		}
	}
	if keeper, ok := participant.(lane.Keeper); ok {
		e.keepers = slices.Concat([]lane.Keeper{keeper}, e.keepers)
	}
	return e
}

// NotingState returns an env in which any earlier operator with state sets the flag.
func (e Env) NotingState(afterState *atomic.Bool) Env {
	e.afterState = append(slices.Clip(e.afterState), afterState)
	return e
}

// Fork returns the env at the end of each branch of an operator, and the env that
// [Env.Alongside] adds the branches to.
func (e Env) Fork() (branch, upstream Env) {
	branch, upstream = e, e
	branch.checks, branch.listeners, upstream.flush = nil, nil, func(lane.Reason) {}
	branch.keepers = nil
	return branch, upstream
}

// Alongside returns e with the needs of one more branch, whose env at its start is given.
func (e Env) Alongside(branch Env) Env {
	flush := e.flush
	e.flush = func(reason lane.Reason) { flush(reason); branch.flush(reason) }
	e.inline = e.inline && branch.inline
	e.stateful = e.stateful || branch.stateful
	e.checks = slices.Concat(e.checks, branch.checks)
	e.listeners = slices.Concat(branch.listeners, e.listeners)
	e.keepers = slices.Concat(branch.keepers, e.keepers)
	e.afterState = slices.Concat(e.afterState, branch.afterState)
	return e
}
