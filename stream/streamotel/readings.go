package streamotel

import (
	"strconv"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/observe"
)

// readings are the values of the instruments. The copies and runs of a stream share them.
type readings map[point]int64

type point struct {
	*instrument
	labels
}

func (r readings) add(in *instrument, l labels, n int64) { r[point{in, l}] += n }

func (r readings) age(in *instrument, l labels, age time.Duration) {
	r[point{in, l}] = max(r[point{in, l}], int64(age/time.Second))
}

func inputLabels(name string, in observe.Input) labels {
	return labels{stream: name, system: in.System, server: in.Server, topic: boundedTopic(in.System, in.Topic), group: in.Group}
}

func (r readings) addCounts(s observe.Status) {
	r.add(resubscriptions, labels{stream: s.Name}, int64(s.Resubscriptions))
	for _, b := range s.Budgets {
		r.add(overBudget, labels{stream: s.Name, step: b.Step, policy: b.Policy}, b.PassedOver)
	}
	for _, in := range s.Inputs {
		l := inputLabels(s.Name, in.Input)
		// The failures are counted by their causes. Their zeros here give each outcome a sum from the start.
		for outcome, n := range map[alo.Outcome]int64{
			alo.Processed: in.Processed, alo.Abandoned: in.Abandoned, alo.Retried: 0, alo.Skipped: 0, alo.Moved: 0, alo.Failed: 0,
		} {
			l.outcome = outcome.String()
			r.add(outcomes, l, n)
		}
		for _, f := range in.Failures {
			l.outcome, l.step, l.fault = f.Outcome.String(), f.Step, string(f.Fault)
			r.add(outcomes, l, f.Count)
		}
		l = inputLabels(s.Name, in.Input)
		l.operation = operationName(observe.OperationProcess)
		r.add(consumed, l, in.Received)
	}
}

func (r readings) addGauges(s observe.Status) {
	for _, lane := range s.Lanes {
		l := inputLabels(s.Name, lane.Input)
		if lane.Partition >= 0 {
			l.partition = strconv.Itoa(int(lane.Partition))
		}
		r.add(inFlight, l, lane.InFlight)
		r.age(oldestAge, l, lane.Age)
		if lane.Lag >= 0 {
			r.add(lag, l, lane.Lag)
		}
	}
	l := labels{stream: s.Name}
	r.add(problems, l, int64(len(s.Problems)))
	for _, in := range []*instrument{retrying, held, holdAge} {
		r.add(in, l, 0)
	}
	for _, t := range s.Troubles {
		if t.Held {
			r.add(held, l, 1)
			r.age(holdAge, l, time.Since(t.Since))
		} else {
			r.add(retrying, l, 1)
		}
	}
}

func (r readings) addStates(definitions []stream.DefinitionStatus) {
	for _, d := range definitions {
		for _, other := range []stream.State{
			stream.StateStarting, stream.StateRunning, stream.StatePaused, stream.StateRestarting,
			stream.StateStopping, stream.StateStopped, stream.StateFailed,
		} {
			r.add(state, labels{stream: d.Name, state: string(other)}, 0)
		}
		r.add(state, labels{stream: d.Name, state: string(d.State)}, 1)
	}
}
