package delegate

import (
	"context"
	"fmt"
	"math"
)

// Chain is a list of policies as a stream's OnError evaluates it.
//
// The first policy applies whose limit is not below the element's failed attempts and whose
// rules match. A policy's limit is the sum of the maximums up to and including its own; one
// with no maximum has no limit and adds nothing. So Retry(3), Retry(5), MoveTo(dlq) calls
// the step 9 times. Rules do not change the sums.
type Chain struct{ links []*link }

type link struct {
	policy specified
	limit  int
}

// NewChain checks the policies and returns their chain. Its errors wrap [ErrConfig].
func NewChain(policies ...Policy) (Chain, error) {
	if len(policies) == 0 {
		return Chain{}, fmt.Errorf("%w: OnError needs at least one policy", ErrConfig)
	}
	var (
		c        Chain
		sum      int
		catchAll string
	)
	for i, policy := range policies {
		p := specify(policy)
		s := p.describe()
		if s.name == "" {
			return Chain{}, fmt.Errorf("%w: policy %d is a zero %T; make it with its function", ErrConfig, i+1, policy)
		}
		if s.err != nil {
			return Chain{}, fmt.Errorf("%w: policy %d, %s: %w", ErrConfig, i+1, s.name, s.err)
		}
		if catchAll != "" && s.action != ActionStop {
			return Chain{}, fmt.Errorf("%w: policy %d, %s, is unreachable behind %s, which always applies; "+
				"reorder them, or give the earlier one a rule or a limit", ErrConfig, i+1, s.name, catchAll)
		}
		if catchAll == "" && s.unconditional() && !p.lapses() {
			catchAll = s.name
		}
		limit := math.MaxInt
		if s.limited {
			sum += min(s.max, math.MaxInt-sum)
			limit = sum
		}
		c.links = append(c.links, &link{policy: p, limit: limit})
	}
	return c, nil
}

// specify looks at the exact type: a user's type that embeds a built-in policy has its own
// Decide, which the embedded spec does not describe.
func specify(policy Policy) specified {
	switch policy.(type) {
	case RetryPolicy, HoldPolicy, MovePolicy, SkipPolicy, StopPolicy, CustomPolicy,
		*RetryPolicy, *HoldPolicy, *MovePolicy, *SkipPolicy, *StopPolicy, *CustomPolicy:
		return policy.(specified)
	default:
		return Custom(policy)
	}
}

// Decide returns the decision of the first policy that applies, or ActionPass.
// Pass the same f, brought up to date, for each failure of one element at one step:
// the chain notes in it how often each policy was applied.
func (c Chain) Decide(ctx context.Context, f *Failure) (Decision, error) {
	var overBudget string
	for _, l := range c.links {
		if f.Attempts > l.limit {
			continue
		}
		f.Applied = f.applied[l]
		d, err := l.policy.Decide(ctx, *f)
		if err != nil {
			return Decision{}, fmt.Errorf("policy %s: %w", l.policy.describe().name, err)
		}
		if overBudget == "" {
			overBudget = d.OverBudget
		}
		if d.Action == ActionPass || d.Action == ActionMove && f.Source == nil {
			continue
		}
		if d.Action == ActionMove && d.Endpoint == nil {
			return Decision{}, fmt.Errorf("%w: policy %s chose a move without an endpoint", ErrConfig, l.policy.describe().name)
		}
		if d.Action == ActionRetry || d.Action == ActionHold {
			if f.applied == nil {
				f.applied = map[*link]int{}
			}
			f.applied[l]++
		}
		d.OverBudget = overBudget
		return d, nil
	}
	return Decision{OverBudget: overBudget}, nil
}

// Check makes sure that every move of the chain has somewhere to go and cannot loop for ever.
func (c Chain) Check(ctx context.Context, from Subscription) error {
	for _, l := range c.links {
		move, ok := moveIn(l.policy)
		if !ok {
			continue
		}
		if err := move.endpoint.Check(ctx); err != nil {
			return fmt.Errorf("%s: %w", move.name, err)
		}
		to := move.endpoint.Destination()
		if mistake := move.mistake(from, to); mistake != "" {
			return fmt.Errorf("%w: the move to topic %q %s", ErrConfig, to.Topic, mistake)
		}
	}
	return nil
}

// moveIn returns the MoveTo that a policy is, or that it wraps.
func moveIn(policy Policy) (MovePolicy, bool) {
	switch p := policy.(type) {
	case MovePolicy:
		return p, true
	case *MovePolicy:
		return *p, true
	case CustomPolicy:
		move, ok := moveIn(p.inner)
		move.limited = move.limited || p.limited
		return move, ok
	}
	return MovePolicy{}, false
}

func (p MovePolicy) mistake(from Subscription, to Destination) string {
	loops := from.Reads != nil && from.Reads(to)
	switch {
	case p.limited && (to.NoHeaders || from.NoHeaders):
		return "has a limit, but the count of attempts travels in a header and this protocol has none; " +
			"limit a Retry instead"
	case loops && !p.limited:
		return "goes into the stream's own subscription and has no limit, so a bad message would loop for ever; " +
			"add WithMaxRetries, or move it elsewhere"
	case p.delay > 0 && !to.Delays:
		return "has a delay, which subscribers on " + to.System + " cannot wait for"
	case p.delay > 0 && loops && (from.Waits == nil || !from.Waits(to)):
		return "has a delay that the stream would ignore; list the topic among the subscription's retry topics"
	}
	return ""
}
