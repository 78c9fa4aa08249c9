package delegate

import (
	"context"
	"time"

	"github.com/aloestream/aloe/internal/fault"
)

// ProductionPolicy is the [Policy] that [Production] returns.
type ProductionPolicy struct {
	moveBadData MovePolicy
	holdOutage  HoldPolicy
	retry       RetryPolicy
	moveRest    MovePolicy
	holdRest    HoldPolicy
}

// Production is the chain that we recommend for a service. It decides by whose fault an error is:
//
//   - Bad data is moved to deadLetters at once, and so is an element that has been evicted or
//     that crashes the process.
//   - An outage is waited out, as by [Hold]. Besides [ErrUnavailable], it knows the connection
//     errors of the packages net, net/http and database/sql.
//   - A configuration error is left to the next OnError, or emitted.
//   - Any other error is retried 3 times, after 100 ms doubling to at most 1 s, and then moved.
//     Beyond 20 such moves in a minute it is taken for an outage, and held.
//
// Policies of your own may come before it in the same OnError. The streams that use one
// returned value share its budget.
func Production(deadLetters Endpoint) ProductionPolicy {
	return ProductionPolicy{
		moveBadData: MoveTo(deadLetters).ApplyTo(isBadData).ApplyTo(fault.IsFinal),
		holdOutage:  Hold().ApplyTo(isOutage),
		retry:       Retry(3).WithExponentialDelay(100*time.Millisecond, 2, time.Second).WithJitter(0.2).Exclude(isBadData),
		moveRest:    MoveTo(deadLetters).WithBudget(20, time.Minute),
		// An element that did not come from a broker can never be moved, so holding it is in vain.
		holdRest: Hold().Exclude(Is(ErrConfig)).ApplyWhen(func(f Failure) bool { return f.Source != nil }),
	}
}

func isBadData(err error) bool { return fault.Of(err) == fault.BadData }

func isOutage(err error) bool {
	kind := fault.Of(err)
	return kind == fault.Unavailable || kind == fault.Unknown && fault.IsConnection(err)
}

func (p ProductionPolicy) policies() []Policy {
	return []Policy{p.moveBadData, p.holdOutage, p.retry, p.moveRest, p.holdRest}
}

// Decide implements [Policy].
func (p ProductionPolicy) Decide(ctx context.Context, f Failure) (Decision, error) {
	return Policies{p}.Decide(ctx, f)
}

// WithRetries sets how often an error of unknown cause is retried. The default is 3.
func (p ProductionPolicy) WithRetries(n int) ProductionPolicy {
	p.retry.spec = p.retry.withMax(n)
	return p
}

// WithRetryDelay waits initial before the first retry and twice as long before each later one,
// up to maxDelay. The defaults are 100 ms and 1 s.
func (p ProductionPolicy) WithRetryDelay(initial, maxDelay time.Duration) ProductionPolicy {
	p.retry = p.retry.WithExponentialDelay(initial, 2, maxDelay)
	return p
}

// WithProbeDelay waits initial before the first probe of a hold and twice as long before each
// later one, up to maxDelay. The defaults are those of [Hold].
func (p ProductionPolicy) WithProbeDelay(initial, maxDelay time.Duration) ProductionPolicy {
	p.holdOutage = p.holdOutage.WithExponentialDelay(initial, 2, maxDelay).WithJitter(defaultHoldDelay.jitter)
	p.holdRest.delay = p.holdOutage.delay
	return p
}

// WithBudget sets how many errors of unknown cause may be moved in any period of length per.
// The default is 20 in a minute. Bad data is not counted.
func (p ProductionPolicy) WithBudget(n int, per time.Duration) ProductionPolicy {
	p.moveRest = p.moveRest.WithBudget(n, per)
	return p
}

// WithMaxHold treats an outage as an error of unknown cause once its element has been held for
// d, so that the element is retried and then moved within the budget. The default is no limit.
func (p ProductionPolicy) WithMaxHold(d time.Duration) ProductionPolicy {
	p.holdOutage = p.holdOutage.WithMaxHold(d)
	return p
}

// Publish calls f with the failure each time that a message has been moved.
func (p ProductionPolicy) Publish(f func(context.Context, Failure)) ProductionPolicy {
	p.moveBadData, p.moveRest = p.moveBadData.Publish(f), p.moveRest.Publish(f)
	return p
}
