package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/aloestream/aloe/delegate"
)

// PushFailed implements [LaneControl].
func (in *Inlet[T]) PushFailed(d *Delivery, origin Origin, err error) bool {
	l := in.lane.Load()
	if !l.enter() {
		return false
	}
	s := newUnknownStep(in.outlet.env)
	if from, ok := errors.AsType[evictedFrom](err); ok && from.step.sub == s.sub {
		s = from.step
	}
	r := s.newRetrier(&l.seq, l.newRoot(d, origin), nil)
	r.dispose(r.decide(err))
	return true
}

// newUnknownStep returns the step of a failure that may have been in any. The last OnError
// operator covers the most steps, so it is asked first. One that would emit or delegate leaves
// the failure to the others, since no delegator has seen the value.
func newUnknownStep(e Env) *step {
	handlers := e.handlers
	e.handlers = nil
	for _, h := range slices.Backward(handlers) {
		e.handlers = append(e.handlers, func(ctx context.Context, f *delegate.Failure) (delegate.Decision, error) {
			d, err := h(ctx, f)
			if d.Action == ActionEmit || d.Action == ActionNack {
				d.Action = delegate.ActionPass
			}
			return d, err
		})
	}
	e.Delegator = false
	return StepConfig{Name: "(unknown)"}.open(e)
}
