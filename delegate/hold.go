package delegate

import (
	"context"
	"fmt"
	"time"
)

// HoldPolicy is the [Policy] that [Hold] returns.
type HoldPolicy struct {
	waiting
	longest time.Duration
}

// Hold says that a dependency has failed, and not the message. The failed step stops for
// all lanes, and with it the steps around it. One waiting element at a time is tried as a
// probe, and the first success releases them all. Holding charges no attempts.
//
// Unless a delay is set, the wait between probes doubles from 1 s to 4 s, with jitter.
func Hold() HoldPolicy {
	return HoldPolicy{waiting: waiting{spec: spec{name: "Hold", action: ActionHold}}}
}

var defaultHoldDelay = delay{initial: time.Second, factor: 2, max: 4 * time.Second, jitter: 0.2}

// Decide implements [Policy].
func (p HoldPolicy) Decide(ctx context.Context, f Failure) (Decision, error) {
	d := Decision{Delay: p.delay.or(defaultHoldDelay).after(f.Probes)}
	if p.lapses() {
		if d.Timeout = p.longest - f.Held; d.Timeout <= 0 {
			return Decision{holdExpired: p.matches(f)}, nil
		}
	}
	return p.decide(ctx, f, d)
}

func (p HoldPolicy) lapses() bool { return p.longest > 0 }

// WithMaxHold passes the failure on to the next policy once its element has been held for d.
// The later policies then take an outage too, even if they are catch-alls.
func (p HoldPolicy) WithMaxHold(d time.Duration) HoldPolicy {
	p.longest = d
	p.spec = p.require(d > 0, fmt.Sprintf("the longest hold %v is not positive", d))
	return p
}

// WithInterval waits d before each probe.
func (p HoldPolicy) WithInterval(d time.Duration) HoldPolicy {
	p.waiting = p.withDelay(d, 0, 1, 0)
	return p
}

// WithIncrementalDelay waits initial before the first probe and step longer before each
// later one, up to maxDelay. A maxDelay of 0 means no cap.
func (p HoldPolicy) WithIncrementalDelay(initial, step, maxDelay time.Duration) HoldPolicy {
	p.waiting = p.withDelay(initial, step, 1, maxDelay)
	return p
}

// WithExponentialDelay waits initial before the first probe and factor times as long before
// each later one, up to maxDelay. A maxDelay of 0 means no cap.
func (p HoldPolicy) WithExponentialDelay(initial time.Duration, factor float64, maxDelay time.Duration) HoldPolicy {
	p.waiting = p.withDelay(initial, 0, factor, maxDelay)
	return p
}

// WithJitter shortens each wait by a random part of at most fraction, from 0 to 1, so that
// failures that came together are not tried again together.
func (p HoldPolicy) WithJitter(fraction float64) HoldPolicy {
	p.waiting = p.withJitter(fraction)
	return p
}

// ApplyTo restricts the policy to matching errors. Several calls are alternatives.
func (p HoldPolicy) ApplyTo(match func(error) bool) HoldPolicy {
	p.spec = p.withApplyTo(match)
	return p
}

// Exclude keeps the policy from matching errors, whatever ApplyTo says.
func (p HoldPolicy) Exclude(match func(error) bool) HoldPolicy {
	p.spec = p.withExclude(match)
	return p
}

// ApplyWhen restricts the policy to failures for which when returns true.
func (p HoldPolicy) ApplyWhen(when func(Failure) bool) HoldPolicy {
	p.spec = p.withWhen(when)
	return p
}

// Publish calls f with the failure each time that the policy has been applied.
func (p HoldPolicy) Publish(f func(context.Context, Failure)) HoldPolicy {
	p.spec = p.withPublish(f)
	return p
}
