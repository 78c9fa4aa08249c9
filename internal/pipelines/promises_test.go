package pipelines

import (
	"maps"
	"slices"
)

// order says which items reach a step in the order of their inputs. A greater one promises less.
type order int

const (
	perLane order = iota
	perKey
	unordered
)

// promise is what the manual says about the calls of one step.
type promise struct {
	order order
	// limits has the nearest limits on the calls at once, which add up after branches have come
	// together. It has the zero limit if there is a way to the step without one.
	limits map[limit]bool
	// upstream has the stages before the step's own.
	upstream []*stage
}

// limit is the share of a step's calls that come by one way.
type limit struct {
	// of is the stage that sets the limit.
	of *stage
	// via names the later stages that have moved the calls to goroutines of their own.
	via string
}

// limit returns how many calls at once are allowed, if there is a limit.
func (p promise) limit() (n int, limited bool) {
	for l := range p.limits {
		if l.of == nil {
			return 0, false
		}
		n += l.of.limit(l.of.n)
	}
	return n, true
}

// limitsAfter returns the limits that hold after a stage. One that buffers keeps the size of each
// limit, but no longer shares it with a branch beside its own, unless it is a pool's.
func limitsAfter(st *stage, before map[limit]bool) map[limit]bool {
	if st.limit != nil {
		return map[limit]bool{{of: st}: true}
	}
	after := map[limit]bool{}
	for l := range before {
		if l.of != nil && (st.custom || st.buffers && !l.of.pooled) {
			l.via += st.id
		}
		after[l] = true
	}
	return after
}

// reordersRoute reports whether a branch of Route that has the stage gives up its order with the others.
func reordersRoute(st *stage) bool { return st.buffers || st.custom || st.limit != nil }

// promises returns the promise for each stage of a plan.
func promises(p *plan) map[*stage]promise {
	all := map[*stage]promise{}
	var through func(promise, []*stage) promise
	joined := func(before promise, chains [][]*stage) promise {
		after := promise{limits: map[limit]bool{}}
		for _, chain := range chains {
			end := through(before, chain)
			after.order = max(after.order, end.order)
			after.upstream = slices.Concat(after.upstream, end.upstream)
			maps.Copy(after.limits, end.limits)
		}
		return after
	}
	through = func(at promise, chain []*stage) promise {
		for _, st := range chain {
			all[st] = at
			at = promise{order: max(at.order, st.order), limits: limitsAfter(st, at.limits), upstream: append(slices.Clip(at.upstream), st)}
			if st.fork != nil {
				at = joined(at, st.branches)
				// The items of one key take the same route. The copies that Tee makes are judged apart.
				if st.name == "Route" && slices.ContainsFunc(stagesOf(st.branches...), reordersRoute) {
					at.order = max(at.order, perKey)
				}
			}
		}
		return at
	}
	through(joined(promise{limits: map[limit]bool{{}: true}}, p.sources), p.stages)
	return all
}

// visit is one piece of work that is owed to an input: a step done with one of its items.
type visit struct {
	stage *stage
	input int
	path  string
}

// owed returns the visits that an input makes if nothing fails.
func owed(p *plan, id int) (visits []visit) {
	var through func([]item, []*stage) []item
	through = func(in []item, chain []*stage) []item {
		for _, st := range chain {
			var out []item
			for _, it := range in {
				if st.step != noStep {
					visits = append(visits, visit{st, id, it.path})
				}
				switch {
				case st.fork != nil:
					for i, branch := range st.branches {
						out = append(out, through(st.fork(it, i), branch)...)
					}
				case st.yields != nil:
					out = append(out, st.yields(it)...)
				default:
					out = append(out, it)
				}
			}
			in = out
		}
		return in
	}
	in := p.inputs[id]
	through(through([]item{newItem(id, in)}, p.sources[in.source]), p.stages)
	return visits
}
