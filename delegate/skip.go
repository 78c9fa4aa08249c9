package delegate

import (
	"context"
	"time"
)

// SkipPolicy is the [Policy] that [Skip] returns.
type SkipPolicy struct{ spec }

// Skip logs the failure and acks the element, which is then gone for good.
func Skip() SkipPolicy { return SkipPolicy{spec{name: "Skip", action: ActionSkip}} }

// Decide implements [Policy].
func (p SkipPolicy) Decide(ctx context.Context, f Failure) (Decision, error) {
	return p.decide(ctx, f, Decision{})
}

// WithBudget lets the policy apply at most n times in any period of length per. Beyond that
// it is passed over. The budget is shared by every lane, subscription and stream that uses
// the returned policy. A whole batch counts once.
func (p SkipPolicy) WithBudget(n int, per time.Duration) SkipPolicy {
	p.spec = p.withBudget(n, per)
	return p
}

// ApplyTo restricts the policy to matching errors. Several calls are alternatives.
func (p SkipPolicy) ApplyTo(match func(error) bool) SkipPolicy {
	p.spec = p.withApplyTo(match)
	return p
}

// Exclude keeps the policy from matching errors, whatever ApplyTo says.
func (p SkipPolicy) Exclude(match func(error) bool) SkipPolicy {
	p.spec = p.withExclude(match)
	return p
}

// ApplyWhen restricts the policy to failures for which when returns true.
func (p SkipPolicy) ApplyWhen(when func(Failure) bool) SkipPolicy {
	p.spec = p.withWhen(when)
	return p
}

// Publish calls f with the failure each time that the policy has been applied.
func (p SkipPolicy) Publish(f func(context.Context, Failure)) SkipPolicy {
	p.spec = p.withPublish(f)
	return p
}
