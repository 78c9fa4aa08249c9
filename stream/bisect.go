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
	return batching(s.with(facts{effects: !config.pure}), "ConsumeBatches", size, wait, func(e env, next sink[T]) func(*lane, pile[T]) {
		c := newCall(config, e, func(ctx context.Context, values []T) (struct{}, error) { return struct{}{}, f(ctx, values) })
		return func(l *lane, p pile[T]) {
			search := &search[T]{call: c, lane: l, pile: p, handled: make([]bool, len(p.states))}
			all := make([]int, len(p.states))
			for i := range all {
				all[i] = i
			}
			search.solve(all, 0)
			// The results have a lane of their own, because a member that halts l must not
			// stop the members before it.
			search.pass(localOf(l, c, func(_ *call[[]T, struct{}], l *lane) *lane { return l.child() }), next)
		}
	})
}

// search is the handling of one batch.
type search[T any] struct {
	*call[[]T, struct{}]
	lane    *lane
	pile    pile[T]
	handled []bool
	members map[int]*trouble // of those that f has blamed
	since   time.Time        // when any part of the batch was first held
}

// part returns the given members as one element. f gets a slice of its own, which it may reorder.
func (s *search[T]) part(members []int) ([]T, *state) {
	values, states := make([]T, len(members)), make([]*state, len(members))
	for i, m := range members {
		values[i], states[i] = s.pile.values[m], s.pile.states[m]
	}
	return values, join(states)
}

// solve handles the given members, or deals with them as the policies say. The halves of a
// batch start from its failures, and their first is not charged again.
func (s *search[T]) solve(members []int, failures int) {
	w := &waiter{step: s.step, lane: s.lane, since: s.since}
	t := &trouble{step: s.step, lane: s.lane, wait: w, failures: failures, prepaid: failures > 0, failure: delegate.Failure{Step: s.name}}
	split := s.persist(t, &members)
	w.leave()
	if s.since = w.since; split {
		half := len(members) / 2
		s.solve(members[:half], t.failures)
		s.solve(members[half:], t.failures)
	}
}

// persist calls f until the members are dealt with, and reports whether they must be split.
func (s *search[T]) persist(t *trouble, members *[]int) (split bool) {
	var err error
	for len(*members) > 0 {
		if slices.ContainsFunc(*members, func(m int) bool { return s.pile.states[m].scope.gone() }) && s.dropStopped(t, members) {
			continue
		}
		values, st := s.part(*members)
		t.concern(st, values)
		t.failure.Divisible = len(values) > 1
		admission := interrupted
		if !s.lane.blocked(st) {
			admission = t.wait.await(t)
		}
		switch admission {
		case interrupted:
			s.lane.abandon(st)
			return false
		case severed:
			if !s.dropStopped(t, members) {
				t.emit(ErrSevered)
				return false
			}
			continue
		case admitted:
			if _, err = s.try(t.context(), values); err == nil {
				t.wait.succeeded()
				for _, m := range *members {
					s.handled[m] = true
				}
				return false
			}
			t.wait.failed(err)
		case expired: // judge the last error again
		}

		if errs, ok := errors.AsType[MemberErrors](err); ok {
			if len(errs) != len(*members) {
				t.failure.Err = err
				t.emit(aggravate(t.error(""), configError("MemberErrors has %d entries for a batch of %d", len(errs), len(*members))))
				return false
			}
			*members, err = s.blame(t, *members, errs.marked(fault.Outer(err)))
			continue
		}
		switch d := t.judge(err); {
		case d.Action == delegate.ActionSplit && t.failure.Divisible:
			return true
		case t.repeat(d):
			t.wait.prepare(t, d)
		default:
			t.dispose(d)
			return false
		}
	}
	return false
}

// dropStopped leaves out the members whose lanes have stopped, and reports whether there were any.
func (s *search[T]) dropStopped(t *trouble, members *[]int) bool {
	before := len(*members)
	*members = slices.DeleteFunc(slices.Clone(*members), func(m int) bool {
		st := s.pile.states[m]
		if !st.scope.interrupted() {
			return false
		}
		s.lane.abandon(st)
		return true
	})
	if len(*members) == before {
		return false
	}
	// The last error was about other members, so it must not be judged again.
	t.wait.deadline = time.Time{}
	return true
}

// blame judges each failed member alone. It returns those to try again, with their errors,
// and prepares the wait: a hold if any is held, or else the longest of their delays.
func (s *search[T]) blame(batch *trouble, members []int, errs MemberErrors) (again []int, _ error) {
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
		if s.members[m] == nil {
			if s.members == nil {
				s.members = map[int]*trouble{}
			}
			s.members[m] = s.trouble(s.lane, s.pile.states[m], s.pile.values[m], batch.wait)
		}
		t := s.members[m]
		t.failures, t.prepaid = max(t.failures, inherited), batch.prepaid
		d := t.judge(errs[i])
		if !t.repeat(d) {
			t.dispose(d)
			continue
		}
		batch.failures = max(batch.failures, t.failures)
		again, remaining = append(again, m), append(remaining, errs[i])
		if d.Action > wait.Action || d.Action == wait.Action && d.Delay > wait.Delay {
			wait = d
		}
	}
	if len(again) > 0 {
		batch.failure.Err, batch.prepaid = remaining, false
		batch.wait.prepare(batch, wait)
	}
	return again, remaining
}

// pass sends the handled members on, up to the first that was left unfinished.
func (s *search[T]) pass(out *lane, next sink[T]) {
	out.worker = s.lane.worker
	for i, st := range s.pile.states {
		if s.handled[i] {
			forward(out, next, s.pile.values[i], st)
		} else if st.left() {
			out.settle(st, alo.Abandoned, nil)
		}
	}
}
