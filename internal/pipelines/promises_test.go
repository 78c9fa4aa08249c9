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
	// pools has the nearest stages that limit the calls at once: several after branches have
	// come together, and a nil one if there is a way to the step without a limit.
	pools map[*stage]bool
	// upstream has the stages up to and including the step's own, and sincePool those after the pools.
	upstream, sincePool []*stage
}

// limit returns how many calls at once are allowed, if there is a limit.
func (p promise) limit() (n int, limited bool) {
	if p.pools[nil] {
		return 0, false
	}
	for pool := range p.pools {
		n += pool.limit(pool.n)
	}
	return n, true
}

// promises returns the promise for each stage of a plan.
func promises(p *plan) map[*stage]promise {
	all := map[*stage]promise{}
	var through func(promise, []*stage) promise
	joined := func(before promise, chains [][]*stage) promise {
		after := promise{pools: map[*stage]bool{}}
		for _, chain := range chains {
			end := through(before, chain)
			after.order = max(after.order, end.order)
			after.upstream, after.sincePool = slices.Concat(after.upstream, end.upstream), slices.Concat(after.sincePool, end.sincePool)
			maps.Copy(after.pools, end.pools)
		}
		return after
	}
	through = func(at promise, chain []*stage) promise {
		for _, st := range chain {
			at.upstream, at.sincePool = append(slices.Clip(at.upstream), st), append(slices.Clip(at.sincePool), st)
			all[st] = at
			at.order = max(at.order, st.order)
			if st.limit != nil {
				at.pools, at.sincePool = map[*stage]bool{st: true}, nil
			}
			if st.fork != nil {
				at = joined(at, st.branches)
				// The items of one key take the same route. The copies that Tee makes are judged apart.
				if st.name == "Route" && slices.ContainsFunc(stagesOf(st.branches...), func(st *stage) bool { return st.buffers }) {
					at.order = max(at.order, perKey)
				}
			}
		}
		return at
	}
	through(joined(promise{pools: map[*stage]bool{nil: true}}, p.sources), p.stages)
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
