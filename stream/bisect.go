package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

// MemberErrors is what a handler of [ConsumeBatches] returns to blame some members of its
// batch: one entry for each member, in the order given, and nil for those that succeeded.
type MemberErrors []error

func (m MemberErrors) Error() string {
	failed := m.Unwrap()
	if len(failed) == 0 {
		return "no member of the batch failed"
	}
	return fmt.Sprintf("%d of %d members of the batch failed, the first with: %v", len(failed), len(m), failed[0])
}

// Unwrap returns the entries that are not nil.
func (m MemberErrors) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(m), func(err error) bool { return err == nil })
}

// marked gives every failed member the mark that was put around them all, if there is one.
func (m MemberErrors) marked(kind fault.Kind) MemberErrors {
	if kind == fault.Unknown {
		return m
	}
	marked := make(MemberErrors, len(m))
	for i, err := range m {
		marked[i] = fault.Mark(err, kind)
	}
	return marked
}

// ConsumeBatches calls f with batches gathered as by [Batch], and passes on, in order, the
// elements that it has handled. Unlike a policy after Batch, it finds the members at fault.
//
// If f returns [MemberErrors], only the members that failed are retried, skipped or moved.
// If it returns any other error, the whole batch is retried or held as the policies say.
// When they would give it up, it is halved instead, again and again and in order, and only
// the members that fail alone are given up. Halves are not retried afresh, so one bad member
// in 1,000 costs about 20 more calls.
//
// A member may so be handed to f several times: f must be atomic or idempotent.
func ConsumeBatches[T any](s Stream[T], size int, wait time.Duration, f func(context.Context, []T) error, opts ...StepOption) Stream[T] {
	s, config := newStep(s, "ConsumeBatches", f, opts)
	return batching(s.with(facts{effects: !config.pure}), "ConsumeBatches", size, wait, func(e env, next sink[T]) func(*sequence, members[T]) {
		c := newCall(config, e, func(ctx context.Context, values []T) (struct{}, error) { return struct{}{}, f(ctx, values) })
		return func(seq *sequence, batch members[T]) {
			search := &poisonSearch[T]{call: c, seq: seq, batch: batch, handled: make([]bool, len(batch.elements))}
			all := make([]int, len(batch.elements))
			for i := range all {
				all[i] = i
			}
			search.solve(all, 0)
			// The results have a lane of their own, because a member that halts l must not
			// stop the members before it.
			search.pass(localOf(seq, c, func(_ *call[[]T, struct{}], seq *sequence) *sequence { return seq.child() }), next)
		}
	})
}

// poisonSearch is the handling of one batch.
type poisonSearch[T any] struct {
	*call[[]T, struct{}]
	seq     *sequence
	batch   members[T]
	handled []bool
	blamed  map[int]*retrier // of those that f has blamed
	since   time.Time        // when any part of the batch was first held
}

// part returns the given members as one element. f gets a slice of its own, which it may reorder.
func (s *poisonSearch[T]) part(members []int) ([]T, *element) {
	values, states := make([]T, len(members)), make([]*element, len(members))
	for i, m := range members {
		values[i], states[i] = s.batch.values[m], s.batch.elements[m]
	}
	return values, join(states)
}

// solve handles the given members, or deals with them as the policies say. The halves of a
// batch start from its failures, and their first is not charged again.
func (s *poisonSearch[T]) solve(members []int, failures int) {
	w := &waiter{step: s.step, seq: s.seq, since: s.since}
	r := &retrier{step: s.step, seq: s.seq, wait: w, failures: failures, charged: failures > 0, failure: delegate.Failure{Step: s.name}}
	split := s.attempt(r, &members)
	w.leave()
	if s.since = w.since; split {
		half := len(members) / 2
		s.solve(members[:half], r.failures)
		s.solve(members[half:], r.failures)
	}
}

// attempt calls f until the members are dealt with, and reports whether they must be split.
func (s *poisonSearch[T]) attempt(r *retrier, members *[]int) (split bool) {
	var err error
	for len(*members) > 0 {
		if slices.ContainsFunc(*members, func(m int) bool { return s.batch.elements[m].lane.gone() }) && s.dropStopped(r, members) {
			continue
		}
		values, el := s.part(*members)
		r.setElement(el, values)
		r.failure.Divisible = len(values) > 1
		admission := interrupted
		if !s.seq.blocked(el) {
			admission = r.wait.await(r)
		}
		switch admission {
		case interrupted:
			s.seq.abandon(el)
			return false
		case severed:
			if !s.dropStopped(r, members) {
				r.emit(ErrSevered)
				return false
			}
			continue
		case admitted:
			if _, err = s.try(r.context(), values); err == nil {
				r.wait.succeeded()
				for _, m := range *members {
					s.handled[m] = true
				}
				return false
			}
			r.wait.failed(err)
		case expired: // judge the last error again
		}

		if errs, ok := errors.AsType[MemberErrors](err); ok {
			if len(errs) != len(*members) {
				r.failure.Err = err
				r.emit(withFurtherError(r.stepError(""), configError("MemberErrors has %d entries for a batch of %d", len(errs), len(*members))))
				return false
			}
			*members, err = s.blame(r, *members, errs.marked(fault.Outer(err)))
			continue
		}
		switch d := r.decide(err); {
		case d.Action == delegate.ActionSplit && r.failure.Divisible:
			return true
		case r.repeat(d):
			r.wait.prepare(r, d)
		default:
			r.dispose(d)
			return false
		}
	}
	return false
}

// dropStopped leaves out the members whose lanes have stopped, and reports whether there were any.
func (s *poisonSearch[T]) dropStopped(r *retrier, members *[]int) bool {
	before := len(*members)
	*members = slices.DeleteFunc(slices.Clone(*members), func(m int) bool {
		el := s.batch.elements[m]
		if !el.lane.interrupted() {
			return false
		}
		s.seq.abandon(el)
		return true
	})
	if len(*members) == before {
		return false
	}
	// The last error was about other members, so it must not be judged again.
	r.wait.deadline = time.Time{}
	return true
}

// blame judges each failed member alone. It returns those to try again, with their errors,
// and prepares the wait: a hold if any is held, or else the longest of their delays.
func (s *poisonSearch[T]) blame(batch *retrier, members []int, errs MemberErrors) (again []int, _ error) {
	if slices.Contains(errs, nil) {
		batch.wait.succeeded()
	}
	inherited := batch.failures
	var remaining MemberErrors
	var wait delegate.Decision
	for i, m := range members {
		if errs[i] == nil {
			s.handled[m] = true
			continue
		}
		if s.blamed[m] == nil {
			if s.blamed == nil {
				s.blamed = map[int]*retrier{}
			}
			s.blamed[m] = s.newRetrier(s.seq, s.batch.elements[m], s.batch.values[m], batch.wait)
		}
		r := s.blamed[m]
		r.failures, r.charged = max(r.failures, inherited), batch.charged
		d := r.decide(errs[i])
		if !r.repeat(d) {
			r.dispose(d)
			continue
		}
		batch.failures = max(batch.failures, r.failures)
		again, remaining = append(again, m), append(remaining, errs[i])
		if d.Action > wait.Action || d.Action == wait.Action && d.Delay > wait.Delay {
			wait = d
		}
	}
	if len(again) > 0 {
		batch.failure.Err, batch.charged = remaining, false
		batch.wait.prepare(batch, wait)
	}
	return again, remaining
}

// pass sends the handled members on, up to the first that was left unfinished.
func (s *poisonSearch[T]) pass(out *sequence, next sink[T]) {
	out.worker = s.seq.worker
	for i, el := range s.batch.elements {
		if s.handled[i] {
			forward(out, next, s.batch.values[i], el)
		} else if el.unfinished() {
			out.settle(el, alo.Abandoned, nil)
		}
	}
}
