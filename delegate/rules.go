package delegate

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// spec is what the built-in policies share: when they apply, and whom they tell.
type spec struct {
	name    string
	action  Action // ActionPass for a custom policy, whose action is not known beforehand
	applyTo []func(error) bool
	exclude []func(error) bool
	when    []func(Failure) bool
	publish []func(context.Context, Failure)
	max     int
	limited bool
	budget  *budget
	err     error // the first mistake in how the policy was set up
}

// specified is a policy that a Chain can look into.
type specified interface {
	Policy
	describe() spec
	// lapses reports whether the policy can decline a failure that its spec admits.
	lapses() bool
}

func (s spec) describe() spec { return s }

func (s spec) lapses() bool { return false }

func (s spec) withApplyTo(match func(error) bool) spec {
	s.applyTo = append(slices.Clip(s.applyTo), match)
	return s.require(match != nil, "ApplyTo was given a nil matcher")
}

func (s spec) withExclude(match func(error) bool) spec {
	s.exclude = append(slices.Clip(s.exclude), match)
	return s.require(match != nil, "Exclude was given a nil matcher")
}

func (s spec) withWhen(when func(Failure) bool) spec {
	s.when = append(slices.Clip(s.when), when)
	return s.require(when != nil, "ApplyWhen was given a nil function")
}

func (s spec) withPublish(f func(context.Context, Failure)) spec {
	s.publish = append(slices.Clip(s.publish), f)
	return s.require(f != nil, "Publish was given a nil function")
}

func (s spec) withMax(n int) spec {
	s.max, s.limited = n, true
	return s.require(n >= 0, fmt.Sprintf("the count %d is negative", n))
}

func (s spec) require(ok bool, mistake string) spec {
	if !ok && s.err == nil {
		s.err = errors.New(mistake)
	}
	return s
}

// unconditional reports whether the spec admits every failure.
func (s spec) unconditional() bool {
	return len(s.applyTo)+len(s.exclude)+len(s.when) == 0 && !s.limited && s.budget == nil
}

// blames reports whether the policy gives a message up, or may do so in the end.
func (s spec) blames() bool {
	return s.action != ActionHold && s.action != ActionStop && (s.action != ActionRetry || s.limited)
}

func (s spec) excludes(err error) bool { return matchesAny(s.exclude, err) }

func matchesAny(matchers []func(error) bool, err error) bool {
	return slices.ContainsFunc(matchers, func(match func(error) bool) bool { return match(err) })
}

func (s spec) matches(f Failure) bool {
	if s.excludes(f.Err) || len(s.applyTo) > 0 && !matchesAny(s.applyTo, f.Err) {
		return false
	}
	for _, when := range s.when {
		if !when(f) {
			return false
		}
	}
	return true
}

// decide returns d, with the policy's action, if the rules and the budget admit f.
func (s spec) decide(ctx context.Context, f Failure, d Decision) (Decision, error) {
	// A batch is split before anything in it is given up, and splitting spends no budget.
	split := f.Divisible && (s.action == ActionSkip || s.action == ActionMove || s.action == ActionRequeue)
	switch {
	case !s.matches(f):
		return Decision{}, nil
	case s.budget != nil && !s.budget.admit(!split):
		return Decision{OverBudget: s.name}, nil
	case split:
		return Decision{Action: ActionSplit}, nil
	}
	d.Action = s.action
	return s.published(ctx, f, d), nil
}

func (s spec) published(ctx context.Context, f Failure, d Decision) Decision {
	if len(s.publish) > 0 {
		d.Done = publisher(ctx, f, d.Done, s.publish)
	}
	return d
}

func publisher(ctx context.Context, f Failure, first func(), publish []func(context.Context, Failure)) func() {
	return func() {
		if first != nil {
			first()
		}
		for _, p := range publish {
			p(ctx, f)
		}
	}
}
