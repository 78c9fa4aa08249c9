package delegate

import (
	"context"
	"fmt"
	"time"

	"github.com/aloestream/aloe/alo"
)

// MovePolicy is the [Policy] that [MoveTo] returns.
type MovePolicy struct {
	spec
	endpoint  Endpoint
	delay     time.Duration
	transform func(alo.Message, error) alo.Message
}

// MoveTo sends the source message to an endpoint, as it was received and with the headers
// that [Letter] adds, and acks the element once the broker has confirmed the copy. For a
// batch it moves every member. The lane does not wait for the confirmation.
//
// While the endpoint is unavailable, the lane is held and the message is sent again. Any other
// refusal ends the subscription; it never falls through to a later policy. The policy is passed
// over for an element that did not come from a broker.
func MoveTo(endpoint Endpoint) MovePolicy {
	s := spec{name: "MoveTo", action: ActionMove}
	if endpoint != nil {
		s.name = fmt.Sprintf("MoveTo(%q)", endpoint.Destination().Topic)
	}
	return MovePolicy{spec: s.require(endpoint != nil, "the endpoint is nil"), endpoint: endpoint}
}

// Decide implements [Policy].
func (p MovePolicy) Decide(ctx context.Context, f Failure) (Decision, error) {
	if f.Source == nil {
		return Decision{}, nil
	}
	return p.decide(ctx, f, Decision{Endpoint: p.endpoint, Delay: p.delay, Transform: p.transform})
}

// WithMaxRetries limits the policy to n failures of a message. The count travels in the
// x-failed-attempts header, so this is what makes a move into the source topic end.
func (p MovePolicy) WithMaxRetries(n int) MovePolicy {
	p.spec = p.withMax(n)
	return p
}

// WithDelay stamps the moved message as due after d. A Kafka subscription that lists the
// destination among its retry topics waits until then. This gives up order.
func (p MovePolicy) WithDelay(d time.Duration) MovePolicy {
	p.delay = d
	p.spec = p.require(d >= 0, fmt.Sprintf("the delay %v is negative", d))
	return p
}

// Transform changes the message before it is sent. f receives it with the failure headers
// already set, and the step's error. Several transforms run in the order given.
func (p MovePolicy) Transform(f func(alo.Message, error) alo.Message) MovePolicy {
	first := p.transform
	p.transform = f
	if first != nil {
		p.transform = func(m alo.Message, err error) alo.Message { return f(first(m, err), err) }
	}
	p.spec = p.require(f != nil, "Transform was given a nil function")
	return p
}

// WithBudget lets the policy apply at most n times in any period of length per. Beyond that
// it is passed over. The budget is shared by every lane, subscription and stream that uses
// the returned policy. A whole batch counts once.
func (p MovePolicy) WithBudget(n int, per time.Duration) MovePolicy {
	p.spec = p.withBudget(n, per)
	return p
}

// ApplyTo restricts the policy to matching errors. Several calls are alternatives.
func (p MovePolicy) ApplyTo(match func(error) bool) MovePolicy {
	p.spec = p.withApplyTo(match)
	return p
}

// Exclude keeps the policy from matching errors, whatever ApplyTo says.
func (p MovePolicy) Exclude(match func(error) bool) MovePolicy {
	p.spec = p.withExclude(match)
	return p
}

// ApplyWhen restricts the policy to failures for which when returns true.
func (p MovePolicy) ApplyWhen(when func(Failure) bool) MovePolicy {
	p.spec = p.withWhen(when)
	return p
}

// Publish calls f with the failure each time that the policy has been applied.
func (p MovePolicy) Publish(f func(context.Context, Failure)) MovePolicy {
	p.spec = p.withPublish(f)
	return p
}
