package pipelines

import (
	"maps"
	"slices"
	"strings"
)

// These are the faults that the engine is known to have. Delete each when it is mended, and
// the file with the last.
func init() {
	excused = func(p *plan, v violation) bool {
		return escapesThePool(v) || deduplicateReorders(p, v) || severed(v) || revokedMembersGoOn(p, v) ||
			nackIsOvertaken(p, v) || routeSplitsTheLane(v) || probeExceedsThePool(v) || sourceShowsPending(p, v)
	}
}

// The steps after Batch, ConsumeBatches and Send run on goroutines that no pool counts.
func escapesThePool(v violation) bool {
	return v.rule == ruleConcurrency && among(v.promise.sincePool, "Batch", "ConsumeBatches", "Send") &&
		(byKey(v) || among(v.promise.sincePool, "Route", "Tee"))
}

// A window of Deduplicate keeps its place when its first element is revoked.
func deduplicateReorders(p *plan, v violation) bool {
	return v.rule == ruleOrder && among(v.promise.upstream, "Deduplicate") && p.has(rebalance)
}

// A waiting batch that spans lanes ends the subscription when one of them is revoked.
func severed(v violation) bool {
	return v.rule == ruleStability && strings.Contains(v.text, "a batch that spans lanes lost one of them")
}

// The members of a batch that spans lanes go on after their lane is revoked, and so pass earlier
// elements of that lane, which are dropped.
func revokedMembersGoOn(p *plan, v violation) bool {
	return v.rule == ruleOrder && p.has(rebalance) &&
		among(v.promise.upstream, "Batch") && among(v.promise.upstream, "ConcurrentByKey", "Sequential")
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

// The probe of a hold does not wait for a free worker of ConcurrentByKey.
func probeExceedsThePool(v violation) bool {
	return v.rule == ruleConcurrency && byKey(v) && slices.ContainsFunc(v.promise.sincePool, func(st *stage) bool {
		return st.poison != 0 || st.downFor > 0 || st.flaky != nil
	})
}

// A streamtest.Source takes back an offer that a paused stream refuses, but only the latest.
// After a rebalance there are two, and the first makes the element look pending.
func sourceShowsPending(p *plan, v violation) bool {
	return v.event.kind == unsettled && p.has(pause) && p.has(rebalance)
}

func byKey(v violation) bool {
	return among(slices.Collect(maps.Keys(v.promise.pools)), "ConcurrentByKey")
}

func among(stages []*stage, prefixes ...string) bool {
	return slices.ContainsFunc(stages, func(st *stage) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(st.name, prefix) })
	})
}
