package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

// handler is an OnError operator: a mode, which always decides, or a chain of policies.
type handler func(context.Context, *delegate.Failure) (delegate.Decision, error)

// The decisions that only the engine makes.
const (
	actionEmit delegate.Action = iota + 100
	actionNack
	actionAbandon
	actionLeave // abandon an element that was waiting, and has no new failure to log
	actionSever
)

// ErrSevered ends a subscription that has no way to go on: the batch cannot be tried again
// with a member that now belongs to someone else, and only a new subscription brings the rest back.
var ErrSevered = errors.New("a batch that spans lanes lost one of them while it waited to be tried again; " +
	"use ConsumeBatches, which leaves out revoked members, or ResubscribeOnError")

// trouble is one element's run of failures at one step. Every failure of every operator
// goes through it: judge decides, and then either repeat waits or dispose settles.
type trouble struct {
	step     *step
	lane     *lane
	st       *state
	wait     *waiter
	failure  delegate.Failure
	source   alo.Message
	failures int   // how many attempts at this step have been charged
	prepaid  bool  // the next failure has already been charged, to a batch that the element was in
	further  error // what went wrong in deciding
	asked    int   // how many handlers were asked
}

func (s *step) trouble(l *lane, st *state, input any, w *waiter) *trouble {
	t := &trouble{step: s, lane: l, wait: w, failure: delegate.Failure{Step: s.name}}
	t.concern(st, input)
	return t
}

func (t *trouble) concern(st *state, input any) {
	t.st, t.failure.Input, t.failure.Source = st, input, nil
	if m, ok := st.message(); ok {
		t.source = m
		t.failure.Source = &t.source
	}
}

// attempts counts the element's failed attempts at the step.
func (t *trouble) attempts() int { return addSaturated(t.st.priorAttempts(), t.failures) }

// context returns the context of the next attempt.
func (t *trouble) context() context.Context {
	if t.failures == 0 {
		return t.st.Context()
	}
	return context.WithValue(t.st.Context(), failuresKey{}, t.failures)
}

// overcome repeats attempt for as long as the handlers say, and reports whether it
// succeeded. If not, the element has been dealt with. err is the result of the first
// attempt, or nil if the step was not clear for one.
func (s *step) overcome(l *lane, st *state, input any, err error, attempt func(context.Context) error) bool {
	t := s.trouble(l, st, input, &waiter{step: s, lane: l})
	d, ok := t.retry(err, attempt)
	if !ok {
		t.dispose(d)
	}
	return ok
}

// retry repeats attempt until it succeeds, or until a decision gives the element up.
func (t *trouble) retry(err error, attempt func(context.Context) error) (_ delegate.Decision, ok bool) {
	w := t.wait
	defer w.leave()
	if err != nil {
		w.failed(err)
	}
	for {
		if err != nil {
			d := t.judge(err)
			if !t.repeat(d) {
				return d, false
			}
			w.prepare(t, d)
		}
		switch w.await(t) {
		case interrupted:
			return delegate.Decision{Action: actionLeave}, false
		case severed:
			return delegate.Decision{Action: actionSever}, false
		case admitted:
			if err = attempt(t.context()); err == nil {
				w.succeeded()
				return delegate.Decision{}, true
			}
			w.failed(err)
		case expired: // judge the last error again
		}
	}
}

// judge asks the handlers, nearest first, and charges the attempt unless it is held.
func (t *trouble) judge(err error) delegate.Decision {
	f := &t.failure
	f.Err, f.Attempts, f.HoldExpired = fault.Since(t.step.sub.run.began, err), t.attempts(), false
	if t.st.scope.interrupted() {
		return delegate.Decision{Action: actionAbandon}
	}
	if !t.prepaid {
		f.Attempts = addSaturated(f.Attempts, 1)
	}
	f.Held, f.Probes = t.wait.held()

	d, further := t.ask()
	t.further = further
	switch {
	case d.Action != delegate.ActionStop && t.st.scope.interrupted():
		return delegate.Decision{Action: actionAbandon}
	case further != nil:
		d = delegate.Decision{Action: actionEmit}
	case d.Action == delegate.ActionHold:
		return d
	}
	if !t.prepaid {
		t.failures++
	}
	t.prepaid = false
	return d
}

func (t *trouble) ask() (d delegate.Decision, err error) {
	defer catch(&err)
	for i, h := range t.step.handlers {
		t.asked = i + 1
		d, err = h(t.st.Context(), &t.failure)
		if d.OverBudget != "" {
			t.overBudget(d.OverBudget)
		}
		if err != nil || d.Action != delegate.ActionPass {
			return d, err
		}
	}
	return delegate.Decision{Action: actionEmit}, nil
}

func (t *trouble) overBudget(policy string) {
	r := t.step.sub.run
	r.monitor.overBudget(t.step.name, policy)
	r.log.log(t.st.Context(), slog.LevelWarn, "a policy has spent its budget and was passed over", func() []slog.Attr {
		return append(t.attrs(), slog.String("policy", policy))
	})
}

// repeat reports whether d calls for another attempt, and if so makes that known.
func (t *trouble) repeat(d delegate.Decision) bool {
	switch d.Action {
	case delegate.ActionRetry:
		t.log(slog.LevelInfo, "retrying a failed step")
		t.st.roots(func(root *state) { root.scope.retried(root, t.failure.Err) })
	case delegate.ActionHold:
	default:
		return false
	}
	t.published(d)
	return true
}

// dispose settles the element as d says, now or once its move is confirmed.
func (t *trouble) dispose(d delegate.Decision) {
	switch d.Action {
	case delegate.ActionMove:
		t.move(d)
		return
	case delegate.ActionSkip:
		t.log(slog.LevelWarn, "skipped a failed element")
		t.st.Settle(alo.Skipped, t.failure.Err)
	case delegate.ActionStop:
		t.emit(fmt.Errorf("%w: %w", ErrStopped, t.error("")))
	case actionNack:
		t.lane.settle(t.st, alo.Nacked, t.error(t.hint(true)))
	case actionAbandon:
		t.log(slog.LevelInfo, "a step failed while its lane was stopping; its element will be delivered again")
		t.lane.abandon(t.st)
	case actionLeave:
		t.lane.abandon(t.st)
	case actionSever:
		t.emit(ErrSevered)
	case actionEmit:
		if t.further != nil {
			t.emit(aggravate(t.error(""), t.further))
		} else {
			t.emit(t.error(t.hint(false)))
		}
	default:
		t.emit(aggravate(t.error(""), configError("a policy chose action %d, which does not apply here", d.Action)))
	}
	t.published(d)
}

func (t *trouble) emit(err error) {
	t.step.sub.failAt(t.step.before.steps+1, err)
	t.lane.settle(t.st, alo.Failed, err)
}

func (t *trouble) published(d delegate.Decision) {
	if d.Done != nil {
		_ = t.step.sub.callback("Publish", d.Done)
	}
}

func (t *trouble) error(hint string) *StepError {
	err := &StepError{Step: t.step.name, Attempts: t.failure.Attempts, Err: t.failure.Err, hint: hint}
	if t.failure.Source != nil {
		err.Position = new(t.source.Position)
	}
	return err
}

// hint names the usual mistake: something that handles errors, in a place where it does
// not cover the step.
func (t *trouble) hint(nacked bool) string {
	s := t.step
	switch {
	case fault.Of(t.failure.Err).Innocent() && len(s.handlers) > 0:
		return "the message is not at fault, so it was not given up"
	case !nacked && s.before.delegator:
		return "the delegator of AddErrorDelegation was not asked, because no OnErrorDelegate covers this step; put one after it"
	case s.delegator && !s.before.delegator:
		return "the delegator of AddErrorDelegation does not cover this step; put it before the step, and OnErrorDelegate after"
	case t.asked < len(s.handlers):
		return "a later OnError operator does not cover this step, because a nearer error mode always decides"
	case s.before.policy && len(s.handlers) == 0:
		return "the OnError operator earlier in the stream does not cover this step; it covers only the steps before it"
	}
	return ""
}

func (t *trouble) log(level slog.Level, message string) {
	t.step.sub.run.log.log(t.st.Context(), level, message, t.attrs)
}

func (t *trouble) attrs() []slog.Attr {
	attrs := []slog.Attr{slog.String("step", t.step.name)}
	if m := t.failure.Source; m != nil {
		attrs = append(attrs, slog.String("topic", m.Topic))
		if m.Partition >= 0 {
			attrs = append(attrs, slog.Int("partition", int(m.Partition)), slog.Int64("offset", m.Offset))
		}
	}
	return append(attrs, slog.Int("attempts", t.failure.Attempts), slog.Any("error", t.failure.Err))
}
