package pipelines

import (
	"cmp"
	"slices"
	"time"

	"pgregory.net/rapid"
)

const (
	maxInputs = 24
	lanes     = 3
	keys      = 6
	// maxFlaky is the most calls that fail for a flaky input. The policies retry more often.
	maxFlaky = 2

	ms = time.Millisecond
)

// oneOf gives the choices about the same chance, where rapid.SampledFrom favours the first few.
// It shrinks towards the first.
func oneOf[T any](t *rapid.T, choices ...T) T {
	n := 0
	for span := 1; span < 4*len(choices); span *= 2 {
		if rapid.Bool().Draw(t, "bit") {
			n += span
		}
	}
	return choices[n%len(choices)]
}

func oneIn(t *rapid.T, n int) bool { return below(t, n) == n-1 }

func below(t *rapid.T, n int) int {
	choices := make([]int, n)
	for i := range choices {
		choices[i] = i
	}
	return oneOf(t, choices...)
}

func several[T any](t *rapid.T, least, most int, draw func(*rapid.T) T) []T {
	return rapid.SliceOfN(rapid.Custom(draw), least, most).Draw(t, "several")
}

// moment draws from a few times, so that things often happen at once.
func moment(t *rapid.T) time.Duration {
	return oneOf(t, 0, 10*ms, 50*ms, 100*ms, 150*ms, 300*ms, 500*ms, 1000*ms, 1100*ms, 2000*ms, 4000*ms)
}

func drawPlan(t *rapid.T) *plan {
	p := &plan{sources: make([][]*stage, oneOf(t, 1, 1, 1, 2))}
	var arrival time.Duration
	for _, group := range several(t, 1, maxInputs/4, func(t *rapid.T) []input {
		return several(t, 1, 4, func(t *rapid.T) input {
			return input{source: below(t, len(p.sources)), lane: below(t, lanes), key: below(t, keys),
				arrival: oneOf(t, 0, 0, 0, 0, 0, 10*ms, 100*ms, 500*ms)}
		})
	}) {
		for _, in := range group {
			arrival += in.arrival
			in.arrival = arrival
			p.inputs = append(p.inputs, in)
		}
	}
	if len(p.sources) > 1 {
		for i := range p.sources {
			p.sources[i] = p.drawChain(t, 2, 0)
		}
	}
	p.stages = append(p.drawChain(t, 7, 0), p.drawStage(t, named("Consume"), 0), p.drawStage(t, oneOf(t, policies...), 0))
	if oneIn(t, 2) {
		p.stages = append(p.stages, p.drawStage(t, named("ResubscribeOnError"), 0))
	}
	p.dropUnfitState()
	p.deadLetters = p.drawFaults(t)
	p.deadLetters.poison = 0
	kinds := []disruptionKind{rebalance, rebalance, rebalance, rewind, rewind, restart, restart, disconnect, pause}
	if oneIn(t, 3) && !p.requeues() && !slices.ContainsFunc(p.allStages(), func(st *stage) bool { return st.cutsShort }) {
		p.checkpoints, kinds = true, append(kinds, checkpoint, checkpoint, checkpoint, abort, abort)
	}
	p.timeline = several(t, 0, 6, func(t *rapid.T) disruption {
		return disruption{
			kind: oneOf(t, kinds...),
			at:   moment(t), length: moment(t),
			source: below(t, len(p.sources)), lane: below(t, lanes),
			patience: oneOf(t, 20*time.Second, 200*ms, 0),
		}
	})
	slices.SortStableFunc(p.timeline, func(a, b disruption) int { return cmp.Compare(a.at, b.at) })
	return p.numbered()
}

// drawChain draws up to most stages, inside depth branches.
func (p *plan) drawChain(t *rapid.T, most, depth int) []*stage {
	var usable []*operator
	for _, op := range operators {
		if (!op.trunkOnly || depth == 0) && (op.fork == nil || depth < 2) {
			usable = append(usable, slices.Repeat([]*operator{op}, max(1, op.weight))...)
		}
	}
	return several(t, 0, most, func(t *rapid.T) *stage {
		if oneIn(t, 8) {
			return p.drawStage(t, oneOf(t, policies...), depth)
		}
		return p.drawStage(t, oneOf(t, usable...), depth)
	})
}

func (p *plan) drawStage(t *rapid.T, op *operator, depth int) *stage {
	st := &stage{operator: op, n: oneOf(t, 1, 2, 3, 5), wait: oneOf(t, 10*ms, 100*ms, time.Second)}
	if op.step != noStep {
		st.faults = p.drawFaults(t)
	}
	if op.step == plainStep {
		st.latency = 0
	}
	if op.fork != nil {
		st.branches = [][]*stage{p.drawChain(t, 2, depth+1), p.drawChain(t, 2, depth+1)}
	}
	return st
}

func (p *plan) drawFaults(t *rapid.T) (f faults) {
	f.latency = oneOf(t, 0, 0, 10*ms, 50*ms, 300*ms)
	if oneIn(t, 4) {
		f.flaky = map[int]int{below(t, len(p.inputs)): 1 + below(t, maxFlaky)}
	}
	if oneIn(t, 4) {
		for range 2 {
			f.poison |= only(below(t, len(p.inputs)))
		}
		f.badData = oneIn(t, 2)
	}
	if oneIn(t, 5) {
		f.downFrom, f.downFor = moment(t), oneOf(t, 100*ms, time.Second, 8*time.Second)
	}
	return f
}
