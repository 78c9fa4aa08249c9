package delegate

import (
	"context"
	"fmt"
)

// CustomPolicy is the [Policy] that [Custom] returns.
type CustomPolicy struct {
	spec
	inner Policy
}

// Custom gives a policy of your own the rules, the limit and Publish of the built-in ones.
// The policy is asked only about the failures that those admit. Without a rule it is a catch-all,
// and so is asked about neither outages nor configuration errors; see [Chain].
func Custom(policy Policy) CustomPolicy {
	s := spec{name: fmt.Sprintf("%T", policy)}
	return CustomPolicy{spec: s.require(policy != nil, "the policy is nil"), inner: policy}
}

// Decide implements [Policy].
func (p CustomPolicy) Decide(ctx context.Context, f Failure) (Decision, error) {
	if !p.matches(f) {
		return Decision{}, nil
	}
	// Asking may have effects, such as an audit entry, which innocent members must not get.
	if f.Divisible {
		return Decision{Action: ActionSplit}, nil
	}
	d, err := p.inner.Decide(ctx, f)
	if err != nil || d.Action == ActionPass {
		return d, err
	}
	return p.published(ctx, f, d), nil
}

func (p CustomPolicy) lapses() bool { return true }

func (p CustomPolicy) wrapped() Policy { return p.inner }

// WithMaxRetries limits the policy to n failures of an element, counted as for [Retry].
func (p CustomPolicy) WithMaxRetries(n int) CustomPolicy {
	p.spec = p.withMax(n)
	return p
}

// ApplyTo restricts the policy to matching errors. Several calls are alternatives.
func (p CustomPolicy) ApplyTo(match func(error) bool) CustomPolicy {
	p.spec = p.withApplyTo(match)
	return p
}

// Exclude keeps the policy from matching errors, whatever ApplyTo says.
func (p CustomPolicy) Exclude(match func(error) bool) CustomPolicy {
	p.spec = p.withExclude(match)
	return p
}

// ApplyWhen restricts the policy to failures for which when returns true.
func (p CustomPolicy) ApplyWhen(when func(Failure) bool) CustomPolicy {
	p.spec = p.withWhen(when)
	return p
}

// Publish calls f with the failure each time that the policy has been applied.
func (p CustomPolicy) Publish(f func(context.Context, Failure)) CustomPolicy {
	p.spec = p.withPublish(f)
	return p
}
