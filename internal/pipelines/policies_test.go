package pipelines

import (
	"time"

	"github.com/aloestream/aloe/delegate"
)

var (
	isPoison = delegate.Is(errPoison)
	isOutage = delegate.Is(errOutage)
	// retry outlasts every flaky input, so whatever follows it has no excuse to give one up.
	retry = delegate.Retry(maxFlaky + 1).WithInterval(100 * ms)
	hold  = delegate.Hold().WithExponentialDelay(200*ms, 2, 2*time.Second)
)

// policies are operators that have no step, and cover the steps before them.
var policies = []*operator{
	{name: "Production", build: func(s items, u *use) items { return s.OnError(delegate.Production(u.endpoint)) }},
	{name: "ProductionWithBudget", build: func(s items, u *use) items {
		return s.OnError(delegate.Production(u.endpoint).WithRetries(maxFlaky).WithBudget(1, 2*time.Second))
	}},
	{name: "ProductionWithMaxHold", impatient: true, build: func(s items, u *use) items {
		return s.OnError(delegate.Production(u.endpoint).WithMaxHold(2 * time.Second))
	}},
	{name: "RetryThenMove", build: func(s items, u *use) items { return s.OnError(retry, delegate.MoveTo(u.endpoint)) }},
	{name: "RetryThenSkip", build: func(s items, _ *use) items { return s.OnError(retry, delegate.Skip()) }},
	{name: "MovePoisonElseHold", build: func(s items, u *use) items {
		return s.OnError(delegate.MoveTo(u.endpoint).ApplyTo(isPoison), hold)
	}},
	{name: "SkipPoisonElseRetryForever", build: func(s items, _ *use) items {
		return s.OnError(delegate.Skip().ApplyTo(isPoison), delegate.RetryForever().WithInterval(300*ms))
	}},
	{name: "MoveWithBudget", build: func(s items, u *use) items {
		return s.OnError(hold.ApplyTo(isOutage), retry, delegate.MoveTo(u.endpoint).WithBudget(1, 2*time.Second), hold)
	}},
	{name: "SkipWithBudget", build: func(s items, _ *use) items {
		return s.OnError(delegate.Skip().ApplyTo(isPoison).WithBudget(1, 2*time.Second), hold)
	}},
	{name: "HoldAWhileThenMovePoison", build: func(s items, u *use) items {
		return s.OnError(hold.ApplyTo(isPoison).WithMaxHold(time.Second), delegate.MoveTo(u.endpoint).ApplyTo(isPoison), hold)
	}},
	{name: "HoldAWhileThenMoveAnyway", impatient: true, build: func(s items, u *use) items {
		return s.OnError(hold.ApplyTo(isOutage).WithMaxHold(time.Second), delegate.MoveTo(u.endpoint).ApplyTo(isOutage).ApplyTo(isPoison))
	}},
	{name: "RetryRequeueThenMove", requeues: true, nacks: true, build: func(s items, u *use) items {
		return s.OnError(retry, delegate.Requeue().WithMaxRetries(2), delegate.MoveTo(u.endpoint))
	}},
	{name: "RequeuePoisonThenMoveElseHold", requeues: true, nacks: true, build: func(s items, u *use) items {
		return s.OnError(delegate.Requeue().ApplyTo(isPoison).WithInterval(0).WithMaxRetries(2), delegate.MoveTo(u.endpoint).ApplyTo(isPoison), hold)
	}},
	{name: "OnErrorEmitUnlessPoison", build: func(s items, _ *use) items { return s.OnErrorEmitUnless(isPoison) }},
	{name: "OnErrorDelegateUnlessPoison", nacks: true, build: func(s items, _ *use) items { return s.OnErrorDelegateUnless(isPoison) }},

	{name: "NoPolicy", stalls: true, build: func(s items, _ *use) items { return s }},
	{name: "Retry", stalls: true, build: func(s items, _ *use) items { return s.OnError(retry) }},
	{name: "RetryForever", stalls: true, build: func(s items, _ *use) items { return s.OnError(delegate.RetryForever().WithInterval(time.Second)) }},
	{name: "RequeuePoisonElseHold", requeues: true, nacks: true, stalls: true, build: func(s items, _ *use) items {
		return s.OnError(delegate.Requeue().ApplyTo(isPoison).WithInterval(4*time.Second), hold)
	}},
	{name: "Hold", stalls: true, build: func(s items, _ *use) items { return s.OnError(delegate.Hold()) }},
	{name: "Stop", stalls: true, build: func(s items, _ *use) items { return s.OnError(delegate.Stop()) }},
	{name: "OnErrorEmit", stalls: true, build: func(s items, _ *use) items { return s.OnErrorEmit() }},
	{name: "OnErrorDelegate", nacks: true, stalls: true, build: func(s items, _ *use) items { return s.OnErrorDelegate() }},
}
