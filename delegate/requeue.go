package delegate

import (
	"context"
	"time"
)

// RequeuePolicy is the [Policy] that [Requeue] returns.
type RequeuePolicy struct{ waiting }

// Requeue hands the source message back to its broker, which delivers it again later, to any
// consumer. The lane goes on meanwhile, so this gives up order. Every step runs again, and
// delegators are not asked. For a batch it requeues every member.
//
// Unless a delay is set, the wait doubles from 1 s to 30 s with each delivery, with jitter.
//
// Only a queue broker can do this, and any other source refuses the policy before it consumes.
// Where the broker would destroy a message that is handed back once more, the policy is passed
// over. If no later policy applies then, the step is retried in place.
func Requeue() RequeuePolicy {
	return RequeuePolicy{waiting{spec: spec{name: "Requeue", action: ActionRequeue}}}
}

var defaultRequeueDelay = delay{initial: time.Second, factor: 2, max: 30 * time.Second, jitter: 0.2}

// Decide implements [Policy].
func (p RequeuePolicy) Decide(ctx context.Context, f Failure) (Decision, error) {
	return p.decide(ctx, f, Decision{Delay: p.delay.or(defaultRequeueDelay).after(f.Applied)})
}

// WithMaxRetries limits the policy to n redeliveries of a message. The count is the broker's, so
// the deliveries that a stop or a lost connection has caused may be among them.
func (p RequeuePolicy) WithMaxRetries(n int) RequeuePolicy {
	p.spec = p.withMax(n)
	return p
}

// WithInterval has the broker wait d before each redelivery.
func (p RequeuePolicy) WithInterval(d time.Duration) RequeuePolicy {
	p.waiting = p.withDelay(d, 0, 1, 0)
	return p
}

// WithIncrementalDelay waits initial before the first redelivery and step longer before each
// later one, up to maxDelay. A maxDelay of 0 means no cap.
func (p RequeuePolicy) WithIncrementalDelay(initial, step, maxDelay time.Duration) RequeuePolicy {
	p.waiting = p.withDelay(initial, step, 1, maxDelay)
	return p
}

// WithExponentialDelay waits initial before the first redelivery and factor times as long before
// each later one, up to maxDelay. A maxDelay of 0 means no cap.
func (p RequeuePolicy) WithExponentialDelay(initial time.Duration, factor float64, maxDelay time.Duration) RequeuePolicy {
	p.waiting = p.withDelay(initial, 0, factor, maxDelay)
	return p
}

// WithJitter shortens each wait by a random part of at most fraction, from 0 to 1, so that
// failures that came together are not delivered again together.
func (p RequeuePolicy) WithJitter(fraction float64) RequeuePolicy {
	p.waiting = p.withJitter(fraction)
	return p
}

// ApplyTo restricts the policy to matching errors. Several calls are alternatives.
func (p RequeuePolicy) ApplyTo(match func(error) bool) RequeuePolicy {
	p.spec = p.withApplyTo(match)
	return p
}

// Exclude keeps the policy from matching errors, whatever ApplyTo says.
func (p RequeuePolicy) Exclude(match func(error) bool) RequeuePolicy {
	p.spec = p.withExclude(match)
	return p
}

// ApplyWhen restricts the policy to failures for which when returns true.
func (p RequeuePolicy) ApplyWhen(when func(Failure) bool) RequeuePolicy {
	p.spec = p.withWhen(when)
	return p
}

// Publish calls f with the failure each time that the policy has been applied.
func (p RequeuePolicy) Publish(f func(context.Context, Failure)) RequeuePolicy {
	p.spec = p.withPublish(f)
	return p
}

// requeueIn returns the Requeue that a policy is, or that it wraps, with the limit of the wrapper if that has one.
func requeueIn(policy Policy) (RequeuePolicy, bool) {
	switch p := policy.(type) {
	case RequeuePolicy:
		return p, true
	case *RequeuePolicy:
		return *p, true
	case CustomPolicy:
		requeue, ok := requeueIn(p.inner)
		if p.limited {
			requeue.spec = requeue.withMax(p.max)
		}
		return requeue, ok
	}
	return RequeuePolicy{}, false
}
