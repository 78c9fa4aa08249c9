package stream

import (
	"context"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/fault"
)

// OnError applies the first fitting policy to each failure of the steps before it, by the
// rules of [delegate.Chain]. A failure that none of them handles goes to the next OnError
// operator, or is emitted.
func (s Stream[T]) OnError(policies ...delegate.Policy) Stream[T] {
	chain, err := delegate.NewChain(policies...)
	s = s.with(engine.Facts{Err: err, Policy: true})
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		return s.subscribe(e.Covered(chain.Decide).Checking(chain.Check), next)
	})
}

// OnErrorEmit ends the subscription on a failure of the steps before it, which is the
// default. The element is neither acked nor nacked, and no later element of its lane starts.
// Earlier elements finish and are committed. Later OnError operators are not asked.
func (s Stream[T]) OnErrorEmit() Stream[T] { return s.mode(engine.ActionEmit, never) }

// OnErrorEmitUnless skips (logs and acks) the failures that match, and emits the others.
func (s Stream[T]) OnErrorEmitUnless(match func(error) bool) Stream[T] {
	return s.mode(engine.ActionEmit, byError(match))
}

// OnErrorEmitUnlessFailure is [Stream.OnErrorEmitUnless] with a rule that also sees the
// step's input. See [delegate.Input].
func (s Stream[T]) OnErrorEmitUnlessFailure(match func(delegate.Failure) bool) Stream[T] {
	return s.mode(engine.ActionEmit, match)
}

// OnErrorDelegate nacks the element on a failure of the steps before it, and goes on. The
// nack goes to the delegators of [Stream.AddErrorDelegation] and then to the source. A
// broker's own nack emits the failure, unless the subscription of a queue says otherwise.
//
// An outage or a configuration error is not the element's fault, and is emitted instead.
func (s Stream[T]) OnErrorDelegate() Stream[T] { return s.mode(engine.ActionNack, never) }

// OnErrorDelegateUnless skips (logs and acks) the failures that match, and delegates the others.
func (s Stream[T]) OnErrorDelegateUnless(match func(error) bool) Stream[T] {
	return s.mode(engine.ActionNack, byError(match))
}

// OnErrorDelegateUnlessFailure is [Stream.OnErrorDelegateUnless] with a rule that also sees
// the step's input. See [delegate.Input].
func (s Stream[T]) OnErrorDelegateUnlessFailure(match func(delegate.Failure) bool) Stream[T] {
	return s.mode(engine.ActionNack, match)
}

func never(delegate.Failure) bool { return false }

func byError(match func(error) bool) func(delegate.Failure) bool {
	if match == nil {
		return nil
	}
	return func(f delegate.Failure) bool { return match(f.Err) }
}

func (s Stream[T]) mode(otherwise delegate.Action, skip func(delegate.Failure) bool) Stream[T] {
	var decide engine.Handler = func(_ context.Context, f *delegate.Failure) (delegate.Decision, error) {
		action := otherwise
		switch kind := fault.Of(f.Err); {
		case skip(*f):
			action = delegate.ActionSkip
		case kind == fault.Config || kind == fault.Unavailable && !f.HoldExpired:
			action = engine.ActionEmit
		}
		if f.Divisible && action != engine.ActionEmit {
			action = delegate.ActionSplit
		}
		return delegate.Decision{Action: action}, nil
	}
	s.facts.Policy = true
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		return s.subscribe(e.Covered(decide), next)
	}).require(skip != nil, "an error mode was given a nil matcher")
}

// AddErrorDelegation intercepts the nacks of the steps after it, and hands d the value as it
// was at this point. Nacks come from [Stream.OnErrorDelegate], so one is needed after those
// steps. The delegator added last runs first, and the failed step's lane waits for it.
//
// If d returns nil the element is acked. Otherwise the nack goes on towards the source,
// with an error that matches both d's and the original.
func (s Stream[T]) AddErrorDelegation(d delegate.ErrorDelegator[T]) Stream[T] {
	s.facts.Delegator = true
	delegating := intercept(s, func(_ *engine.Subscription, el *engine.Element, v T, o alo.Outcome, err error) (alo.Outcome, error) {
		if o != alo.Nacked {
			return o, err
		}
		return engine.Delegate(el, err, func(ctx context.Context, cause error) error { return d.Delegate(ctx, v, cause) })
	})
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		e.Delegator = true
		return delegating.subscribe(e, next)
	}).require(d != nil, "AddErrorDelegation was given a nil delegator")
}
