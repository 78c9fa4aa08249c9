package pipelines

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

type rule string

const (
	ruleLoss        rule = "loss"
	ruleBlame       rule = "blame"
	ruleOrder       rule = "order"
	ruleConcurrency rule = "concurrency"
	ruleLeak        rule = "leak"
	ruleState       rule = "state"
	ruleStability   rule = "stability"
)

// violation is a broken promise.
type violation struct {
	rule rule
	text string
	// index and event are the place in the history where it shows.
	index int
	event event
}

// checker judges a history by the plan alone. It knows nothing of how the engine works.
type checker struct {
	plan     *plan
	history  []event
	promises map[*stage]promise
	found    []violation
}

func check(p *plan, history []event) []violation {
	c := &checker{plan: p, history: history, promises: promises(p)}
	c.checkLoss()
	c.checkBlame()
	c.checkOrder()
	c.checkConcurrency()
	c.checkState()
	c.checkEndings()
	return c.found
}

func (c *checker) violated(r rule, index int, format string, args ...any) {
	e := c.history[index]
	c.found = append(c.found, violation{rule: r, text: fmt.Sprintf(format, args...), index: index, event: e})
}

// checkLoss wants every input acked in the end, and none before its work is done or its letter taken.
func (c *checker) checkLoss() {
	var acked, safe set
	done := map[visit]bool{}
	for i, e := range c.history {
		switch e.kind {
		case succeeded:
			for _, id := range e.items[0].standsFor.members() {
				done[visit{e.stage, id, e.items[0].path}] = true
			}
		case taken:
			safe |= e.inputs
		case skipped:
			acked |= e.inputs
		case moved:
			if acked |= e.inputs; e.inputs&safe == 0 {
				c.violated(ruleLoss, i, "input %v was acked as moved before anything had taken it", e.inputs)
			}
		case finished:
			acked |= e.inputs
			for _, v := range owed(c.plan, e.inputs.members()[0]) {
				if !done[v] {
					c.violated(ruleLoss, i, "input %d was acked before %s had done %v", v.input, v.stage.id, item{input: v.input, path: v.path})
					break
				}
			}
		}
	}
	if missing := (only(len(c.plan.inputs)) - 1) &^ acked; missing != 0 {
		c.violated(ruleLoss, len(c.history)-1, "inputs %v were never acked", missing)
	}
}

// guilty returns the inputs that an event gives the policies the right to give up.
func (c *checker) guilty(e event) set {
	if e.kind != failed {
		return 0
	}
	if errors.Is(e.err, errPoison) ||
		errors.Is(e.err, errOutage) && slices.ContainsFunc(c.plan.allStages(), func(st *stage) bool { return st.impatient }) {
		return e.items[0].settledWith
	}
	return 0
}

// checkBlame wants no input given up unless it was poison, or was one element with poison.
func (c *checker) checkBlame() {
	var guilty set
	for i, e := range c.history {
		guilty |= c.guilty(e)
		if good := e.inputs &^ guilty; good != 0 && (e.kind == skipped || e.kind == moved || e.kind == taken) {
			c.violated(ruleBlame, i, "good input %v was given up", good)
		}
	}
}

// nacksChildren reports whether the stage's step gets children, and may have its failures nacked.
func (c *checker) nacksChildren(st *stage) bool {
	return slices.ContainsFunc(c.promises[st].upstream, func(before *stage) bool { return before.splits }) &&
		slices.ContainsFunc(c.plan.allStages(), func(policy *stage) bool {
			return policy.nacks && (policy == st || slices.Contains(c.promises[policy].upstream, st))
		})
}

// checkOrder wants no step to do an item for the first time after a later one of its lane or key.
// An input that may have been given up is excused: its lane does not wait for its move.
//
// The nack of a child reaches its lane only once the parent is settled. So a child that has
// failed may be passed, until its step is called with it again.
func (c *checker) checkOrder() {
	type sequence struct {
		stage             *stage
		source, lane, key int
		branches          string
	}
	var (
		guilty set
		late   = map[*stage]set{}
		done   = map[visit]bool{}
		newest = map[sequence]visit{}
		nacked = map[visit]set{} // for each child that has failed, the inputs that it holds up
		passed = map[sequence]set{}
	)
	for i, e := range c.history {
		guilty |= c.guilty(e)
		if e.kind == failed && e.stage.retriesLate {
			late[e.stage] |= e.items[0].standsFor
		}
		for _, it := range e.items {
			if v := (visit{e.stage, it.input, it.path}); e.kind == failed && c.nacksChildren(e.stage) {
				nacked[v] = it.settledWith
			} else {
				delete(nacked, v)
			}
		}
		order := c.promises[e.stage].order
		if e.kind != succeeded || order == unordered {
			continue
		}
		it := e.items[0]
		for _, id := range it.standsFor.members() {
			in, v := c.plan.inputs[id], visit{e.stage, id, it.path}
			seq := sequence{stage: e.stage, source: in.source, lane: in.lane, branches: strings.Join(strings.FieldsFunc(it.path, unicode.IsDigit), "")}
			if order == perKey {
				seq.key = in.key
			}
			last := newest[seq]
			switch behind := cmp.Or(cmp.Compare(id, last.input), cmp.Compare(v.path, last.path)) < 0; {
			case behind && !done[v] && !(guilty | late[e.stage] | passed[seq]).has(id):
				c.violated(ruleOrder, i, "%s did %v for the first time after %v", e.stage.id,
					item{input: id, path: v.path}, item{input: last.input, path: last.path})
			case !behind && id == it.input: // A duplicate travels early, with its survivor.
				newest[seq] = v
				for _, inputs := range nacked {
					passed[seq] |= inputs
				}
			}
			done[v] = true
		}
	}
}

// checkConcurrency wants no more calls of a step at once than the nearest pool allows.
func (c *checker) checkConcurrency() {
	calls := map[*stage]int{}
	for i, e := range c.history {
		switch e.kind {
		case returned:
			calls[e.stage]--
		case began:
			calls[e.stage]++
			if limit, limited := c.promises[e.stage].limit(); limited && calls[e.stage] > limit {
				c.violated(ruleConcurrency, i, "%s has %d calls at once, and may have %d", e.stage.id, calls[e.stage], limit)
			}
		}
	}
}

// checkState wants a stored value to have each finished input that was folded into it, and none twice.
func (c *checker) checkState() {
	type value struct {
		stage *stage
		name  string
	}
	var done set
	all := map[value]set{}
	for i, e := range c.history {
		switch v := (value{e.stage, e.text}); e.kind {
		case finished:
			done |= e.inputs
		case folded, windowed:
			if missing := all[v] & done &^ e.inputs; missing != 0 {
				c.violated(ruleState, i, "%s has lost inputs %v", e.stage.id, missing)
			}
			for _, it := range e.items {
				if e.inputs.has(it.input) {
					c.violated(ruleState, i, "%s has input %d already", e.stage.id, it.input)
				}
				all[v] |= only(it.input)
			}
		}
	}
}

// checkEndings wants a subscription to end only for a reason, and a Run to leave nothing behind.
func (c *checker) checkEndings() {
	running := false
	for i, e := range c.history {
		switch e.kind {
		case runBegan, runEnded:
			running = e.kind == runBegan
		case began, returned:
			if !running {
				c.violated(ruleLeak, i, "%s was at work after Run had returned", e.stage.id)
			}
		case unsettled:
			c.violated(ruleLeak, i, "input %v was not settled when Run had returned", e.inputs)
		case leaked:
			c.violated(ruleLeak, i, "goroutines were left behind")
		case broke:
			c.violated(ruleStability, i, "a subscription ended with: %v", e.err)
		}
	}
}
