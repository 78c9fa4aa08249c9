package pipelines

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// plan is everything that is decided before a trial runs.
type plan struct {
	inputs []input
	// sources has the stages between each source and the Merge, if there are several.
	sources     [][]*stage
	stages      []*stage
	deadLetters faults
	timeline    []disruption
	// checkpoints is set if the sources count an ack only once a checkpoint has covered it.
	checkpoints bool
}

// input is one message. Its index in the plan is its ID, and gives its order in its lane.
type input struct {
	source, lane, key int
	arrival           time.Duration
}

// stage is one use of an operator.
type stage struct {
	*operator
	faults
	// id is unique in the plan.
	id string
	// n and wait are the operator's parameters, such as the size and the wait of a batch.
	n        int
	wait     time.Duration
	branches [][]*stage
}

// faults says how a step, a sender or an endpoint misbehaves.
type faults struct {
	latency time.Duration
	// flaky gives, for an input, how many of the first calls with it fail.
	flaky map[int]int
	// poison has the inputs that always fail, with an error that is marked as bad data or not.
	poison  set
	badData bool
	// The dependency is unavailable from downFrom, for downFor.
	downFrom, downFor time.Duration
}

type disruptionKind string

const (
	rebalance  disruptionKind = "rebalance"  // a lane is revoked, and later assigned again
	restart    disruptionKind = "restart"    // the process stops, and a new one starts; without patience it is a kill
	disconnect disruptionKind = "disconnect" // a source loses its connection
	pause      disruptionKind = "pause"      // the supervisor pauses the stream, and later resumes it
	rewind     disruptionKind = "rewind"     // a lane is delivered again, in the same subscription
	checkpoint disruptionKind = "checkpoint" // a source makes a checkpoint of all its lanes
	abort      disruptionKind = "abort"      // a source cannot save the checkpoint of one lane
)

// disruption is something that happens to the running pipeline from outside.
type disruption struct {
	kind         disruptionKind
	at, length   time.Duration
	source, lane int
	// patience is the timeout of a revocation or a checkpoint, or the grace period of a stop.
	patience time.Duration
}

// set is a set of inputs.
type set uint64

func only(input int) set { return 1 << input }

func (s set) has(input int) bool { return s&only(input) != 0 }

func (s set) members() (inputs []int) {
	for input := 0; s>>input != 0; input++ {
		if s.has(input) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

func (s set) String() string { return fmt.Sprint(s.members()) }

// stagesOf returns the stages of some chains, those in branches included.
func stagesOf(chains ...[]*stage) (all []*stage) {
	for _, st := range slices.Concat(chains...) {
		all = append(append(all, st), stagesOf(st.branches...)...)
	}
	return all
}

func (p *plan) allStages() []*stage { return append(stagesOf(p.sources...), stagesOf(p.stages)...) }

// numbered gives the stages their IDs.
func (p *plan) numbered() *plan {
	for i, st := range p.allStages() {
		st.id = fmt.Sprintf("%s#%d", st.name, i)
	}
	return p
}

// requeues reports whether the sources have to be queues.
func (p *plan) requeues() bool {
	return slices.ContainsFunc(p.allStages(), func(st *stage) bool { return st.requeues })
}

func (p *plan) has(kind disruptionKind) bool {
	for _, d := range p.timeline {
		if d.kind == kind {
			return true
		}
	}
	return false
}

// GoString keeps rapid's log of what it drew short. The report has the whole plan.
func (p *plan) GoString() string { return fmt.Sprintf("a plan of %d stages", len(p.allStages())) }

func (p *plan) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "pipeline (with checkpoints: %t):\n", p.checkpoints)
	for i, chain := range p.sources {
		fmt.Fprintf(&b, "  source %d\n", i)
		describe(&b, chain, "    ")
	}
	if len(p.sources) > 1 {
		b.WriteString("  Merge\n")
	}
	describe(&b, p.stages, "  ")
	fmt.Fprintf(&b, "  dead letters%s\ninputs:\n", p.deadLetters.summary())
	for id, in := range p.inputs {
		fmt.Fprintf(&b, "  %d: source %d, lane %d, key %d, at %v\n", id, in.source, in.lane, in.key, in.arrival)
	}
	return b.String()
}

func describe(b *strings.Builder, chain []*stage, indent string) {
	for _, st := range chain {
		b.WriteString(indent + st.id)
		if st.sized {
			fmt.Fprintf(b, " (n %d, wait %v)", st.n, st.wait)
		}
		b.WriteString(st.summary() + "\n")
		for i, branch := range st.branches {
			fmt.Fprintf(b, "%s  branch %d\n", indent, i)
			describe(b, branch, indent+"    ")
		}
	}
}

func (f faults) summary() (text string) {
	if f.latency > 0 {
		text += fmt.Sprintf("; takes %v", f.latency)
	}
	for input, times := range f.flaky {
		text += fmt.Sprintf("; fails %d times for %d", times, input)
	}
	if f.poison != 0 {
		text += fmt.Sprintf("; poison %v (marked: %t)", f.poison, f.badData)
	}
	if f.downFor > 0 {
		text += fmt.Sprintf("; down from %v for %v", f.downFrom, f.downFor)
	}
	return text
}
