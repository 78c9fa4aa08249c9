package engine

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	streamerr "github.com/aloestream/aloe/internal/streamerr"
)

// Handler is an OnError operator: a mode, which always decides, or a chain of policies.
type Handler func(context.Context, *delegate.Failure) (delegate.Decision, error)

// The decisions that only the engine makes.
const (
	ActionEmit delegate.Action = iota + 100
	ActionNack
	actionAbandon // the element failed while its lane was stopping
	actionLeave   // its lane stopped while it was waiting
	actionNone    // it has been dealt with already, as the members of a batch are one by one
)

// batch is an element whose members can fare differently. See [poisonSearch].
type batch interface {
	// decide is [retrier.decide] for the members that are left.
	decide(err error) delegate.Decision
	// dropStopped gives up the members whose lanes have stopped, and reports whether the others can go on.
	dropStopped() bool
}

// failed is an element that has failed at a step.
type failed struct {
	step    *step
	seq     *Sequence
	el      *Element
	failure delegate.Failure
}

// retrier is one element's run of failures at one step. Every failure of every operator goes
// through its retry loop, which ends in a success or in a decision that dispose carries out.
type retrier struct {
	failed
	wait           *waiter // ownWait, unless the element waits with the rest of its batch
	ownWait        waiter
	batch          batch // nil for a plain element
	failures       int   // how many attempts at this step have been charged
	alreadyCharged bool  // the next failure has already been charged, to a batch that the element was in
	policyErr      error // what went wrong in deciding
	asked          int   // how many handlers were asked
}

// retriers are reused, so that a flood of failures makes little garbage. A policy gets a copy of the failure.
var retriers = sync.Pool{New: func() any { return new(retrier) }}

func (s *step) newRetrier(seq *Sequence, el *Element, input any) *retrier {
	r := retriers.Get().(*retrier)
	r.step, r.seq, r.failure.Step = s, seq, s.Name
	r.wait, r.ownWait.step, r.ownWait.seq = &r.ownWait, s, seq
	r.setElement(el, input)
	return r
}

func (r *retrier) setElement(el *Element, input any) {
	r.el, r.failure.Input, r.failure.Source = el, input, nil
	if m, ok := el.message(); ok {
		r.failure.Source = new(m)
	}
	f := &r.failure
	f.Redeliveries, f.LastDelivery = 0, false
	if el.root && f.Source != nil {
		r.noteDeliveries(el, f.Source.Redeliveries)
		return
	}
	el.roots(func(root *Element) {
		if !root.lane.info.KeepsNacked { // a log counts none
			m, _ := root.message()
			r.noteDeliveries(root, m.Redeliveries)
		}
	})
}

// noteDeliveries adds to the failure what the broker's count says of one of the element's messages.
func (r *retrier) noteDeliveries(root *Element, redeliveries int) {
	f, limit := &r.failure, root.lane.info.DeliveryLimit
	f.Redeliveries = max(f.Redeliveries, redeliveries)
	f.LastDelivery = f.LastDelivery || limit > 0 && redeliveries >= limit-1
}

// attempts counts the element's failed attempts at the step.
func (r *retrier) attempts() int {
	if source := r.failure.Source; source != nil && r.el.root { // its message need not be built again
		return addSaturated(priorAttempts(*source), r.failures)
	}
	return addSaturated(r.el.priorAttempts(), r.failures)
}

// context returns the context of the next attempt.
func (r *retrier) context() context.Context {
	if r.failures == 0 {
		return r.el.Context()
	}
	return context.WithValue(r.el.Context(), failuresKey{}, r.failures)
}

// retryOrDispose repeats attempt for as long as the handlers say, and reports whether it
// succeeded. If not, the element has been dealt with. err is the result of the first
// attempt, or nil if the step was not clear for one.
func (s *step) retryOrDispose(seq *Sequence, el *Element, input any, err error, attempt func(context.Context) error) bool {
	r := s.newRetrier(seq, el, input)
	d, ok := r.retry(err, attempt)
	if !ok {
		r.dispose(d)
	}
	*r = retrier{}
	retriers.Put(r)
	return ok
}

// retry repeats attempt until it succeeds, or until a decision gives the element up.
func (r *retrier) retry(err error, attempt func(context.Context) error) (_ delegate.Decision, ok bool) {
	w := r.wait
	defer w.leave()
	if r.step.calls != nil {
		defer r.seq.call.leave(r.seq.call.enter(r.step, r.el))
	}
	if err != nil {
		w.failed(err)
	}
	for undecided := err != nil; ; {
		if undecided {
			var d delegate.Decision
			if r.batch != nil {
				d = r.batch.decide(err)
			} else {
				d = r.decide(err)
			}
			if !repeats(d) {
				return d, false
			}
			w.prepare(r, d)
		}
		switch undecided = true; w.await(r) {
		case interrupted:
			if r.batch == nil && r.el.evicted() {
				r.el.Settle(alo.Dropped, nil) // for the layers above its root
				return delegate.Decision{Action: actionNone}, false
			}
			if undecided = false; r.batch == nil || !r.batch.dropStopped() {
				return delegate.Decision{Action: actionLeave}, false
			}
		case admitted:
			if err = attempt(r.context()); err == nil {
				w.succeeded()
				return delegate.Decision{}, true
			}
			w.failed(err)
		case expired: // the last error is decided on again
		}
	}
}

func repeats(d delegate.Decision) bool {
	return d.Action == delegate.ActionRetry || d.Action == delegate.ActionHold
}

// decide asks the handlers, nearest first, and charges the attempt unless it is held.
func (r *retrier) decide(err error) delegate.Decision {
	f := &r.failure
	f.Err, f.Attempts, f.HoldExpired = fault.Since(r.step.sub.run.began, err), r.attempts(), false
	if r.el.lane.stopping() {
		return delegate.Decision{Action: actionAbandon}
	}
	if !r.alreadyCharged {
		f.Attempts = addSaturated(f.Attempts, 1)
	}
	f.Held, f.Probes = r.wait.held()

	d, further := r.askHandlers()
	r.policyErr = further
	switch {
	case d.Action != delegate.ActionStop && r.el.lane.stopping():
		return delegate.Decision{Action: actionAbandon}
	case further != nil:
		d = delegate.Decision{Action: ActionEmit}
	case d.Action == delegate.ActionHold:
		r.publish(d)
		return d
	}
	if !r.alreadyCharged {
		r.failures++
	}
	r.alreadyCharged = false
	if d.Action == delegate.ActionRetry {
		r.log(slog.LevelInfo, "retrying a failed step")
		r.step.sub.run.monitor.failing(r, true)
		r.el.roots(func(root *Element) { root.lane.retried(root, f.Err) })
		r.publish(d)
	}
	return d
}

func (r *retrier) askHandlers() (d delegate.Decision, err error) {
	defer catch(&err)
	for i, h := range r.step.handlers {
		r.asked = i + 1
		d, err = h(r.el.Context(), &r.failure)
		if d.OverBudget != "" {
			r.overBudget(d.OverBudget)
		}
		if err != nil || d.Action != delegate.ActionPass {
			return d, err
		}
	}
	return delegate.Decision{Action: ActionEmit}, nil
}

func (r *retrier) overBudget(policy string) {
	run := r.step.sub.run
	run.monitor.overBudget(r.step.Name, policy)
	run.log.Log(r.el.Context(), slog.LevelWarn, "a policy has spent its budget and was passed over", func() []slog.Attr {
		return append(r.attrs(), slog.String("policy", policy))
	})
}

// dispose settles the element as d says, now or once its move is confirmed.
func (r *retrier) dispose(d delegate.Decision) {
	if d.Action != actionNone {
		r.step.sub.run.monitor.failing(r, false)
	}
	switch d.Action {
	case delegate.ActionMove:
		r.move(d)
		return
	case delegate.ActionSkip:
		r.log(slog.LevelWarn, "skipped a failed element")
		r.el.Settle(alo.Skipped, r.failure.Err)
	case delegate.ActionRequeue:
		r.log(slog.LevelInfo, "requeued a failed element")
		err := r.stepError("")
		err.Err = fault.Requeue(err.Err, d.Delay)
		r.seq.Settle(r.el, alo.Nacked, err)
	case delegate.ActionStop:
		r.emit(fmt.Errorf("%w: %w", ErrStopped, r.stepError("")))
	case ActionNack:
		r.seq.Settle(r.el, alo.Nacked, r.stepError(r.hint(true)))
	case actionAbandon:
		if !r.el.evicted() {
			r.log(slog.LevelInfo, "a step failed while its lane was stopping; its element will be delivered again")
		}
		r.seq.Abandon(r.el)
	case actionLeave:
		r.seq.Abandon(r.el)
	case actionNone:
	case ActionEmit:
		if r.policyErr != nil {
			r.emit(withFurtherError(r.stepError(""), r.policyErr))
		} else {
			r.emit(r.stepError(r.hint(false)))
		}
	default:
		r.emit(withFurtherError(r.stepError(""), ConfigError("a policy chose action %d, which does not apply here", d.Action)))
	}
	r.publish(d)
}

func (r *failed) emit(err error) {
	r.step.sub.failAt(r.step.Before.Steps+1, err)
	r.seq.Settle(r.el, alo.Failed, err)
}

func (r *failed) publish(d delegate.Decision) {
	if d.Done != nil {
		_ = r.step.sub.Callback("Publish", d.Done)
	}
}

func (r *failed) stepError(hint string) *streamerr.StepError {
	err := streamerr.WithHint(streamerr.StepError{Step: r.step.Name, Attempts: r.failure.Attempts, Err: r.failure.Err}, hint)
	if r.failure.Source != nil {
		err.Position = new(r.failure.Source.Position)
	}
	return err
}

// hint names the usual mistake: something that handles errors, in a place where it does
// not cover the step.
func (r *retrier) hint(nacked bool) string {
	s := r.step
	switch {
	case fault.Of(r.failure.Err).Innocent() && len(s.handlers) > 0:
		return "the message is not at fault, so it was not given up"
	case !nacked && s.Before.Delegator:
		return "the delegator of AddErrorDelegation was not asked, because no OnErrorDelegate covers this step; put one after it"
	case s.delegator && !s.Before.Delegator:
		return "the delegator of AddErrorDelegation does not cover this step; put it before the step, and OnErrorDelegate after"
	case r.asked < len(s.handlers):
		return "a later OnError operator does not cover this step, because a nearer error mode always decides"
	case s.Before.Policy && len(s.handlers) == 0:
		return "the OnError operator earlier in the stream does not cover this step; it covers only the steps before it"
	}
	return ""
}

func (r *failed) log(level slog.Level, message string) {
	r.step.sub.run.log.Log(r.el.Context(), level, message, r.attrs)
}

func (r *failed) attrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("step", r.step.Name)}
	if m := r.failure.Source; m != nil {
		attrs = append(attrs, slog.String("topic", m.Topic))
		if m.Partition >= 0 {
			attrs = append(attrs, slog.Int("partition", int(m.Partition)), slog.Int64("offset", m.Offset))
		}
	}
	return append(attrs, slog.Int("attempts", r.failure.Attempts), slog.Any("error", r.failure.Err))
}
