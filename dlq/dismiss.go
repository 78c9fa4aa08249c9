package dlq

import (
	"context"

	"github.com/aloestream/aloe/dlq/internal/ledger"
)

// Dismissal says which letters to close without sending them.
type Dismissal struct {
	// Filter selects the letters. Only those that are open are dismissed.
	Filter Filter
	// Note says why. It is kept with the letters' states.
	Note string
}

// DismissReport says what a dismissal did, or what its plan would do.
type DismissReport struct {
	Letters int64 `json:"letters"`
	// Replayed counts the selected letters that it is too late to dismiss.
	Replayed int64 `json:"replayed"`
}

// PlanDismiss returns what [Queue.Dismiss] would do now. It writes nothing.
func (q *Queue) PlanDismiss(ctx context.Context, d Dismissal) (DismissReport, error) {
	return q.dismiss(ctx, d, toPlan)
}

// Dismiss closes the open letters that d selects. They stay in the queue, and a replay sends them
// only if its filter asks for their state. With an error, the report still says what was done.
func (q *Queue) Dismiss(ctx context.Context, d Dismissal) (DismissReport, error) {
	return q.dismiss(ctx, d, toWrite)
}

func (q *Queue) dismiss(ctx context.Context, d Dismissal, purpose purpose) (report DismissReport, _ error) {
	if err := checkNote(d.Note); err != nil {
		return report, err
	}
	if !d.Filter.State.Includes(StateOpen) {
		return report, configError("only open letters can be dismissed, and the filter selects those that are %v", d.Filter.State)
	}
	v, err := q.viewToChange(ctx, Replay{Filter: d.Filter}, &states{purpose: purpose})
	if err != nil {
		return report, err
	}
	stillOpen := func(s Status) bool {
		if s.State == StateReplayed {
			report.Replayed++
		}
		return s.State == StateOpen
	}
	var batch []ledger.Place
	flush := func() error {
		var dismissed int64
		err := v.states.update(ctx, func(changes *ledger.Changes) error {
			status := Status{State: StateDismissed, Time: changeTime(), Note: d.Note}
			for _, at := range batch {
				if stillOpen(v.states.table.Status(at)) {
					changes.Add(status, &at)
					dismissed++
				}
			}
			return nil
		})
		if batch = batch[:0]; err == nil {
			report.Letters += dismissed
			v.closed(report.Letters)
		}
		return err
	}
	err = v.each(ctx, v.spans, func(l *Letter) error {
		if stillOpen(l.Status) {
			batch = append(batch, ledger.PlaceOf(l))
		}
		if len(batch) < unsentBatchLetters {
			return nil
		}
		return flush()
	})
	if err == nil && len(batch) > 0 {
		err = flush()
	}
	return report, err
}
