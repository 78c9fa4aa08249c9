package delegate

import (
	"context"
	"fmt"
)

// Check makes sure that every move of the chain has somewhere to go and cannot loop for ever,
// and that the source can requeue if a policy does.
func (c Chain) Check(ctx context.Context, from Subscription) error {
	for _, l := range c.links {
		if list, ok := listIn(l.policy); ok {
			inner, err := NewChain(list...)
			if err == nil {
				err = inner.Check(ctx, from)
			}
			if err != nil {
				return err
			}
		}
		if l.requeues != nil && !from.Requeues {
			return fmt.Errorf("%w: Requeue needs a queue broker, and this source cannot take a message back; "+
				"use Retry, or MoveTo with WithMaxRetries", ErrConfig)
		}
		move, ok := moveIn(l.policy)
		if !ok {
			continue
		}
		if err := move.endpoint.Check(ctx); err != nil {
			return fmt.Errorf("%s: %w", move.name, err)
		}
		to := move.endpoint.Destination()
		if mistake := move.mistake(from, to); mistake != "" {
			return fmt.Errorf("%w: the move to %q %s", ErrConfig, to.Topic, mistake)
		}
	}
	return nil
}

// listIn returns the policies that a custom policy wraps, if it wraps a list that is not empty.
func listIn(policy Policy) (Policies, bool) {
	if custom, ok := policy.(CustomPolicy); ok {
		return listIn(custom.inner)
	}
	list, _ := policy.(Policies)
	return list, len(flatten(list)) > 0
}

// moveIn returns the MoveTo that a policy is, or that it wraps.
func moveIn(policy Policy) (MovePolicy, bool) {
	switch p := policy.(type) {
	case MovePolicy:
		return p, true
	case *MovePolicy:
		return *p, true
	case ProductionPolicy:
		return p.moveRest, true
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
	case from.Commits != nil && !from.Commits(to) && !to.AtLeastOnce:
		return "goes to another broker or cluster than the one that the exactly-once source commits to; " +
			"if its letters may be repeated, wrap the endpoint in delegate.AtLeastOnce"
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
