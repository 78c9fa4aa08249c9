package engine

import (
	"context"
	"log/slog"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/fault"
)

// Delegate offers a nacked element to a delegator, and returns the outcome to pass on. While the
// element's lane is stopping, a failure is nobody's fault, and the element is left for redelivery.
func Delegate(el *Element, failure error, take func(ctx context.Context, cause error) error) (alo.Outcome, error) {
	if el.lane.stopping() {
		return alo.Abandoned, nil
	}
	if _, requeued := fault.Requeued(failure); requeued { // a policy has decided already
		return alo.Nacked, failure
	}
	attempt := &attemptContext{Context: el.Context()}
	refusal := Safely(func() error { return take(attempt, CauseOf(failure)) })
	if attempt.end(); refusal != nil {
		attempt.fail()
	}
	switch {
	case refusal == nil:
		el.lane.sub.run.log.Log(el.Context(), slog.LevelWarn, "a delegator took a failed element", func() []slog.Attr {
			return []slog.Attr{slog.Any("error", failure)}
		})
		return alo.Moved, CauseOf(failure)
	case el.lane.stopping():
		return alo.Abandoned, nil
	}
	return alo.Nacked, withFurtherError(failure, refusal)
}
