package engine

import (
	"errors"
	"slices"
	"time"

	streamerr "github.com/aloestream/aloe/internal/streamerr"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

// markEach gives every failed member the mark that was put around them all, if there is one.
func markEach(m streamerr.MemberErrors, kind fault.Kind) streamerr.MemberErrors {
	if kind == fault.Unknown {
		return m
	}
	marked := make(streamerr.MemberErrors, len(m))
	for i, err := range m {
		marked[i] = fault.Mark(err, kind)
	}
	return marked
}

// PoisonSearch is the handling of one batch.
type PoisonSearch[T any] struct {
	*Call[[]T, struct{}]
	Seq     *Sequence
	Batch   Members[T]
	Handled []bool
	blamed  map[int]*retrier // of those that f has blamed
	since   time.Time        // when any part of the batch was first held
}

// part returns the given members as one element. f gets a slice of its own, which it may reorder.
func (s *PoisonSearch[T]) part(members []int) ([]T, *Element) {
	values, states := make([]T, len(members)), make([]*Element, len(members))
	for i, m := range members {
		values[i], states[i] = s.Batch.Values[m], s.Batch.Elements[m]
	}
	return values, Join(states)
}

// Solve handles the given members, or deals with them as the policies say. The halves of a
// batch start from its failures, and their first is not charged again.
func (s *PoisonSearch[T]) Solve(members []int, failures int) {
	w := &waiter{step: s.step, seq: s.Seq, since: s.since}
	r := &retrier{step: s.step, seq: s.Seq, wait: w, failures: failures, charged: failures > 0, Failure: delegate.Failure{Step: s.Name}}
	split := s.attempt(r, &members)
	w.leave()
	if s.since = w.since; split {
		half := len(members) / 2
		s.Solve(members[:half], r.failures)
		s.Solve(members[half:], r.failures)
	}
}

// attempt calls f until the members are dealt with, and reports whether they must be split.
func (s *PoisonSearch[T]) attempt(r *retrier, members *[]int) (split bool) {
	var err error
	for len(*members) > 0 {
		if slices.ContainsFunc(*members, func(m int) bool { return s.Batch.Elements[m].Lane.Gone() }) && s.dropStopped(r, members) {
			continue
		}
		values, el := s.part(*members)
		r.setElement(el, values)
		r.Failure.Divisible = len(values) > 1
		admission := interrupted
		if !s.Seq.Blocked(el) {
			admission = r.wait.await(r)
		}
		switch admission {
		case interrupted:
			s.Seq.Abandon(el)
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
					s.Handled[m] = true
				}
				return false
			}
			r.wait.failed(err)
		case expired: // judge the last error again
		}

		if errs, ok := errors.AsType[streamerr.MemberErrors](err); ok {
			if len(errs) != len(*members) {
				r.Failure.Err = err
				r.emit(WithFurtherError(r.stepError(""), ConfigError("MemberErrors has %d entries for a batch of %d", len(errs), len(*members))))
				return false
			}
			*members, err = s.blame(r, *members, markEach(errs, fault.Outer(err)))
			continue
		}
		switch d := r.decide(err); {
		case d.Action == delegate.ActionSplit && r.Failure.Divisible:
			return true
		case r.repeat(d):
			r.wait.prepare(r, d)
		default:
			r.Dispose(d)
			return false
		}
	}
	return false
}

// dropStopped leaves out the members whose lanes have stopped, and reports whether there were any.
func (s *PoisonSearch[T]) dropStopped(r *retrier, members *[]int) bool {
	before := len(*members)
	*members = slices.DeleteFunc(slices.Clone(*members), func(m int) bool {
		el := s.Batch.Elements[m]
		if !el.Lane.Interrupted() {
			return false
		}
		s.Seq.Abandon(el)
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
func (s *PoisonSearch[T]) blame(batch *retrier, members []int, errs streamerr.MemberErrors) (again []int, _ error) {
	if slices.Contains(errs, nil) {
		batch.wait.succeeded()
	}
	inherited := batch.failures
	var remaining streamerr.MemberErrors
	var wait delegate.Decision
	for i, m := range members {
		if errs[i] == nil {
			s.Handled[m] = true
			continue
		}
		if s.blamed[m] == nil {
			if s.blamed == nil {
				s.blamed = map[int]*retrier{}
			}
			s.blamed[m] = s.NewRetrier(s.Seq, s.Batch.Elements[m], s.Batch.Values[m], batch.wait)
		}
		r := s.blamed[m]
		r.failures, r.charged = max(r.failures, inherited), batch.charged
		d := r.decide(errs[i])
		if !r.repeat(d) {
			r.Dispose(d)
			continue
		}
		batch.failures = max(batch.failures, r.failures)
		again, remaining = append(again, m), append(remaining, errs[i])
		if d.Action > wait.Action || d.Action == wait.Action && d.Delay > wait.Delay {
			wait = d
		}
	}
	if len(again) > 0 {
		batch.Failure.Err, batch.charged = remaining, false
		batch.wait.prepare(batch, wait)
	}
	return again, remaining
}

// Pass sends the handled members on, up to the first that was left unfinished.
func (s *PoisonSearch[T]) Pass(out *Sequence, next Sink[T]) {
	out.Worker = s.Seq.Worker
	for i, el := range s.Batch.Elements {
		if s.Handled[i] {
			Forward(out, next, s.Batch.Values[i], el)
		} else if el.Unfinished() {
			out.Settle(el, alo.Abandoned, nil)
		}
	}
}
