package delegate

import "context"

// Policies is several policies that take one place in OnError. They count there as if they had been
// given one by one, so their limits add up with those of their neighbours.
type Policies []Policy

// Decide implements [Policy].
func (p Policies) Decide(ctx context.Context, f Failure) (Decision, error) {
	if len(flatten(p)) == 0 {
		return Decision{}, nil
	}
	chain, err := NewChain(p...)
	if err != nil {
		return Decision{}, err
	}
	f.applied = map[*link]int{}
	for _, l := range chain.links {
		f.applied[l] = f.Applied
	}
	return chain.Decide(ctx, &f)
}

func (p Policies) policies() []Policy { return p }

// flatten replaces each Policies with its members.
func flatten(policies []Policy) (flat []Policy) {
	for _, policy := range policies {
		if list, ok := policy.(Policies); ok {
			flat = append(flat, flatten(list)...)
		} else {
			flat = append(flat, policy)
		}
	}
	return flat
}
