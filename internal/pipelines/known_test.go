package pipelines

import (
	"slices"
	"strings"
)

// These are the faults that the engine is known to have. Delete each when it is mended, and
// the file with the last.
func init() {
	excused = func(p *plan, v violation) bool {
		return escapesThePool(v) || nackIsOvertaken(p, v) || routeSplitsTheLane(v) || sourceShowsPending(p, v)
	}
}

// The steps after Batch, ConsumeBatches and Send run on goroutines that no pool counts.
func escapesThePool(v violation) bool {
	return v.rule == ruleConcurrency && among(v.promise.sincePool, "Batch", "ConsumeBatches", "Send") &&
		among(v.promise.sincePool, "Route", "Tee")
}

// The nack of a child reaches the source only after its siblings, and its lane goes on meanwhile.
func nackIsOvertaken(p *plan, v violation) bool {
	return v.rule == ruleOrder && among(v.promise.upstream, "Tee", "Batch", "FlatMap", "rx.FlatMap", "Operate") &&
		among(p.allStages(), "OnErrorDelegate", "DelegatedConsume")
}

// After a branch with Sequential or Operate, later operators take one lane for two.
func routeSplitsTheLane(v violation) bool {
	return v.rule == ruleOrder && slices.ContainsFunc(v.promise.upstream, func(st *stage) bool {
		return st.name == "Route" && among(stagesOf(st.branches...), "Sequential", "Operate")
	})
}

// A streamtest.Source takes back an offer that a paused stream refuses, but only the latest.
// After a rebalance there are two, and the first makes the element look pending.
func sourceShowsPending(p *plan, v violation) bool {
	return v.event.kind == unsettled && p.has(pause) && p.has(rebalance)
}

func among(stages []*stage, prefixes ...string) bool {
	return slices.ContainsFunc(stages, func(st *stage) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(st.name, prefix) })
	})
}
