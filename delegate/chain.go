package delegate

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/aloestream/aloe/internal/fault"
)

// Chain is a list of policies as a stream's OnError evaluates it.
//
// The first policy applies whose limit is not below the step's failed attempts and whose
// rules match. A policy's limit is the sum of the maximums up to and including its own; one
// with no maximum has no limit and adds nothing. So Retry(3), Retry(5), MoveTo(dlq) calls
// the step 9 times. Rules do not change the sums.
//
// A catch-all, which is a policy with no ApplyTo or ApplyWhen, is meant for bad messages:
//
//   - For an error that matches [ErrUnavailable], a catch-all Retry, Skip, MoveTo, Requeue or custom
//     policy holds the element instead, unless a later Hold or a later policy with a matching
//     rule takes it. After a WithMaxHold that has run out, catch-alls apply again.
//   - For an error that matches [ErrConfig], no catch-all applies but Stop.
//
// An element that has been evicted is not run again. So a retry, a hold, a requeue,
// and a move with a limit or a delay are passed over for it.
type Chain struct{ links []*link }

type link struct {
	policy specified
	limit  int
	// requeues is set for a Requeue.
	requeues *redeliveries
}

// redeliveries is the share of a Requeue in the redeliveries of a message: after those of the
// chain's earlier ones, and before end.
type redeliveries struct{ first, end int }

// NewChain checks the policies and returns their chain. Its errors wrap [ErrConfig].
func NewChain(policies ...Policy) (Chain, error) {
	if policies = flatten(policies); len(policies) == 0 {
		return Chain{}, fmt.Errorf("%w: OnError needs at least one policy", ErrConfig)
	}
	var (
		c        Chain
		sum      int
		requeued int    // the sum of the maximums of Requeue alone
		last     string // the first policy that always applies
	)
	for i, policy := range policies {
		parts, always := []Policy{policy}, ""
		if production, ok := policy.(ProductionPolicy); ok {
			parts, always = production.policies(), "Production"
		}
		for _, part := range parts {
			p := specify(part)
			s := p.describe()
			name := cmp.Or(always, s.name)
			switch {
			case s.name == "":
				return Chain{}, fmt.Errorf("%w: policy %d is a zero %T; make it with its function", ErrConfig, i+1, policy)
			case s.err != nil:
				return Chain{}, fmt.Errorf("%w: policy %d, %s: %w", ErrConfig, i+1, name, s.err)
			case last != "" && s.action != ActionStop:
				return Chain{}, fmt.Errorf("%w: policy %d, %s, is unreachable behind %s, which always applies; "+
					"reorder them, or give the earlier one a rule or a limit", ErrConfig, i+1, name, last)
			case s.unconditional() && !p.lapses():
				always = name
			}
			limit := math.MaxInt
			if s.limited {
				sum += min(s.max, math.MaxInt-sum)
				limit = sum
			}
			l := &link{policy: p, limit: limit}
			if requeue, ok := requeueIn(p); ok {
				if l.requeues = (&redeliveries{requeued, math.MaxInt}); requeue.limited {
					requeued += min(requeue.max, math.MaxInt-requeued)
					l.requeues.end = requeued
				}
			}
			c.links = append(c.links, l)
		}
		last = cmp.Or(last, always)
	}
	return c, nil
}

// specify looks at the exact type: a user's type that embeds a built-in policy has its own
// Decide, which the embedded spec does not describe.
func specify(policy Policy) specified {
	switch policy.(type) {
	case RetryPolicy, HoldPolicy, MovePolicy, RequeuePolicy, SkipPolicy, StopPolicy, CustomPolicy,
		*RetryPolicy, *HoldPolicy, *MovePolicy, *RequeuePolicy, *SkipPolicy, *StopPolicy, *CustomPolicy:
		return policy.(specified)
	default:
		return Custom(policy)
	}
}

// Decide returns the decision of the first policy that applies, or ActionPass.
// Pass the same f, brought up to date, for each failure of one element at one step:
// the chain notes in it how often each policy was applied.
func (c Chain) Decide(ctx context.Context, f *Failure) (Decision, error) {
	var (
		kind       = fault.Of(f.Err)
		spared     bool // a catch-all has been passed over that would have blamed the message for an outage
		overBudget string
		inPlace    Decision // the retry that stands in for a requeue on the last delivery
	)
	for _, l := range c.links {
		if kind == fault.Config || kind == fault.Unavailable && !f.HoldExpired {
			if s, ok := catchAll(l.policy, f.Err); ok {
				if kind == fault.Config && s.action != ActionStop {
					continue
				}
				if spared = spared || s.blames(); spared && s.action != ActionHold {
					continue
				}
			}
		}
		d, err := l.decide(ctx, f)
		if err != nil {
			return Decision{}, err
		}
		switch overBudget = cmp.Or(overBudget, d.OverBudget); {
		case d.Action == ActionRequeue && f.LastDelivery:
			inPlace = Decision{Action: ActionRetry, Delay: d.Delay}
		case d.Action != ActionPass:
			d.OverBudget = overBudget
			return d, nil
		}
	}
	var (
		d   = inPlace
		err error
	)
	if spared && !f.HoldExpired {
		d, err = Hold().Decide(ctx, *f)
	}
	d.OverBudget = overBudget
	return d, err
}

// catchAll returns the spec of a policy that would take err without a rule that asks for it.
// For a custom policy around a built-in one, that is the built-in one's.
func catchAll(policy specified, err error) (spec, bool) {
	s := policy.describe()
	if len(s.applyTo)+len(s.when) > 0 || s.excludes(err) {
		return spec{}, false
	}
	if custom, ok := policy.(interface{ wrapped() Policy }); ok {
		switch inner := custom.wrapped().(type) {
		case specified:
			return catchAll(inner, err)
		case interface{ policies() []Policy }: // a chain of its own, which has the same rules
			return spec{}, false
		}
	}
	return s, true
}

// decide asks the link's policy, if the failure is within its limit.
func (l *link) decide(ctx context.Context, f *Failure) (Decision, error) {
	if f.Attempts > l.limit {
		return Decision{}, nil
	}
	final := fault.IsFinal(f.Err)
	if final {
		if move, ok := moveIn(l.policy); ok && (move.limited || move.delay > 0) {
			return Decision{}, nil
		}
	}
	f.Applied = f.applied[l]
	if share := l.requeues; share != nil {
		if final || f.Redeliveries >= share.end {
			return Decision{}, nil
		}
		f.Applied = max(f.Redeliveries-share.first, 0)
	}
	d, err := l.policy.Decide(ctx, *f)
	f.HoldExpired = f.HoldExpired || d.holdExpired
	switch {
	case err != nil:
		return Decision{}, fmt.Errorf("policy %s: %w", l.policy.describe().name, err)
	case d.Action > ActionRequeue:
		return Decision{}, fmt.Errorf("%w: policy %s chose action %d, which does not exist", ErrConfig, l.policy.describe().name, d.Action)
	case (d.Action == ActionMove || d.Action == ActionRequeue) && f.Source == nil,
		final && (d.Action == ActionRetry || d.Action == ActionHold || d.Action == ActionRequeue):
		return Decision{OverBudget: d.OverBudget}, nil
	case d.Action == ActionMove && d.Endpoint == nil:
		return Decision{}, fmt.Errorf("%w: policy %s chose a move without an endpoint", ErrConfig, l.policy.describe().name)
	case d.Action == ActionRetry || d.Action == ActionHold:
		if f.applied == nil {
			f.applied = map[*link]int{}
		}
		f.applied[l]++
	}
	return d, nil
}
