package pipelines

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The errors that a trial causes on purpose.
var (
	errFlaky        = errors.New("flaky")
	errPoison       = errors.New("poison")
	errOutage       = errors.New("outage")
	errDisconnected = errors.New("disconnected")
)

type eventKind string

const (
	began     eventKind = "begins"    // a call of a step, with items
	returned  eventKind = "returns"   // that call
	succeeded eventKind = "has done"  // a step, with one item
	failed    eventKind = "fails"     // a step, with one item and err
	taken     eventKind = "has taken" // the endpoint or a delegator, with inputs
	finished  eventKind = "acked"     // inputs, as processed or dropped
	skipped   eventKind = "skipped"   // inputs, which acks them
	moved     eventKind = "moved"     // inputs, which acks them
	unsettled eventKind = "unsettled" // inputs, after their Run has returned
	folded    eventKind = "folds"     // items, into the value named by text, which has inputs
	windowed  eventKind = "emits"     // the value named by text, which has inputs
	runBegan  eventKind = "Run begins"
	runEnded  eventKind = "Run returns"
	broke     eventKind = "subscription ends without a reason in the plan:"
	leaked    eventKind = "goroutines are left:"
	noted     eventKind = "-" // text for the reader
)

// event is one entry in the history of a trial.
type event struct {
	at     time.Duration
	kind   eventKind
	stage  *stage
	items  []item
	inputs set
	err    error
	text   string
}

func (e event) String() string {
	words := []string{fmt.Sprintf("%8v", e.at.Round(ms))}
	if e.stage != nil {
		words = append(words, e.stage.id)
	}
	words = append(words, string(e.kind))
	for _, it := range e.items {
		words = append(words, it.String())
	}
	if e.inputs != 0 {
		words = append(words, e.inputs.String())
	}
	if e.text != "" {
		words = append(words, e.text)
	}
	if e.err != nil {
		firstLine, _, _ := strings.Cut(e.err.Error(), "\n")
		words = append(words, "("+firstLine+")")
	}
	return strings.Join(words, " ")
}

// report describes a violation, with the plan and the events that led to it.
func report(p *plan, history []event, v violation) string {
	const shown = 200
	events := history[:v.index+1]
	if v.event.kind != began && v.event.kind != returned {
		// The results of the calls say enough.
		events = slices.DeleteFunc(slices.Clone(events), func(e event) bool { return e.kind == began || e.kind == returned })
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n%vevents:\n", v.rule, v.text, p)
	for i, e := range events {
		switch {
		case i < shown/2 || i >= len(events)-shown/2:
			fmt.Fprintf(&b, "  %v\n", e)
		case i == shown/2:
			b.WriteString("  ...\n")
		}
	}
	return b.String()
}
