package engine

import (
	"cmp"
	"slices"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/observe"
)

// recentSamples is how many samples Status.Recent spans.
const recentSamples = 60

// cause is the step in which an element failed, and whose fault that was.
type cause struct {
	step  string
	fault fault.Kind
}

type failureKey struct {
	input   observe.Input
	outcome alo.Outcome
	cause
}

var faultNames = [...]observe.Fault{
	fault.Unknown: observe.FaultUnknown, fault.BadData: observe.FaultMessage,
	fault.Config: observe.FaultSetup, fault.Unavailable: observe.FaultDependency,
}

// failing notes why the messages of an element are about to be given up, or with retried, tried again.
func (m *monitor) failing(r *retrier, retried bool) {
	if m == nil {
		return
	}
	why := cause{r.step.Name, fault.Of(r.failure.Err)}
	m.update(func() {
		r.el.roots(func(root *Element) {
			if retried {
				m.outcomes[failureKey{root.lane.input(), alo.Retried, why}]++
			} else if root.Outcome() == 0 {
				m.causes[root] = why
			}
		})
	})
}

// failed counts a root that was not processed or dropped, by its cause.
func (m *monitor) failed(root *Element, o alo.Outcome) {
	m.update(func() {
		why := m.causes[root]
		delete(m.causes, root)
		if o == alo.Nacked {
			o = alo.Failed
		}
		if o != alo.Abandoned {
			m.outcomes[failureKey{root.lane.input(), o, why}]++
		}
	})
}

// failuresOf returns the counts of one input. The mutex is held.
func (m *monitor) failuresOf(input observe.Input) (counts []observe.FailureCount) {
	for key, n := range m.outcomes {
		if key.input == input {
			counts = append(counts, observe.FailureCount{Step: key.step, Fault: faultNames[key.fault], Outcome: key.outcome, Count: n})
		}
	}
	slices.SortFunc(counts, func(a, b observe.FailureCount) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.Fault, b.Fault), cmp.Compare(a.Outcome, b.Outcome))
	})
	return counts
}

// finished returns the run's totals so far. The mutex is held.
func (m *monitor) finished() (total observe.Recent) {
	for _, in := range m.totals() {
		total.Finished += in.Processed + in.Skipped + in.Moved
		total.GivenUp += in.Skipped + in.Moved
	}
	return total
}

// noteTotals is called at each sample.
func (m *monitor) noteTotals() {
	m.update(func() {
		if m.history.Push(m.finished()); m.history.Len() > recentSamples {
			m.longAgo = m.history.Pop()
		}
	})
}
