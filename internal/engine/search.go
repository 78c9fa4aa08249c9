package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	streamerr "github.com/aloestream/aloe/internal/streamerr"
)

// ConsumeBatch calls a step with a batch, and finds the members at fault if it fails. It passes
// the members that were handled on to next, in order, up to the first that was left unfinished.
func ConsumeBatch[T any](c *Call[[]T, struct{}], seq *Sequence, batch Members[T], next Sink[T]) {
	search(c.step, seq, batch, batch.Values, next, func(ctx context.Context, _ []int, values []T) error {
		_, err := c.try(ctx, values)
		return err
	})
}

// MapBatch is [ConsumeBatch] for a step that returns a result for each member, which is passed on
// in place of the member's value.
func MapBatch[T, U any](c *Call[[]T, []U], seq *Sequence, batch Members[T], next Sink[U]) {
	results := make([]U, len(batch.Values))
	search(c.step, seq, batch, results, next, func(ctx context.Context, members []int, values []T) error {
		got, err := c.try(ctx, values)
		if errs, _ := errors.AsType[streamerr.MemberErrors](err); err != nil && !slices.Contains(errs, nil) {
			return err // no member has succeeded
		}
		if len(got) != len(members) {
			return ConfigError("the function returned %d results for a batch of %d; return one for each member, in order", len(got), len(members))
		}
		for i, m := range members {
			results[m] = got[i]
		}
		return err
	})
}

// search has try handle the batch, and then passes on each handled member with its entry in results.
func search[T, U any](of *step, seq *Sequence, batch Members[T], results []U, next Sink[U], try tryMembers[T]) {
	s := &poisonSearch[T]{step: of, try: try, seq: seq, batch: batch, handled: make([]bool, len(batch.Elements))}
	all := make([]int, len(batch.Elements))
	for i := range all {
		all[i] = i
	}
	s.solve(all, 0)

	// The results have a sequence of their own, because a member that halts seq must not stop
	// the members before it.
	out := LocalOf(seq, of, func(_ *step, seq *Sequence) *Sequence { return seq.Child() })
	for i, el := range batch.Elements {
		if s.handled[i] {
			Forward(out, next, results[i], el)
		} else {
			out.HaltIfUnfinished(el)
		}
	}
}

// tryMembers calls a step once with the values of some members of a batch, whose indexes it is given.
type tryMembers[T any] func(ctx context.Context, members []int, values []T) error

// poisonSearch is the handling of one batch.
type poisonSearch[T any] struct {
	step           *step
	try            tryMembers[T]
	seq            *Sequence
	batch          Members[T]
	handled        []bool
	memberRetriers map[int]*retrier // of the members that the step has blamed by name
	since          time.Time        // when any part of the batch was first held
}

// solve handles the given members, or deals with them as the policies say. The halves of a
// batch start from its failures, and their first is not charged again.
func (s *poisonSearch[T]) solve(members []int, failures int) {
	w := &waiter{step: s.step, seq: s.seq, since: s.since}
	p := &part[T]{poisonSearch: s, members: members}
	p.retrier = retrier{failed: failed{step: w.step, seq: s.seq}, wait: w, batch: p, failures: failures, alreadyCharged: failures > 0}
	p.retrier.failure.Step = w.step.Name
	if !p.drop(func(el *Element) bool { return !s.seq.Admits(el) }) {
		return
	}
	d, ok := p.retrier.retry(nil, p.attempt)
	s.since = w.since
	switch {
	case ok:
		for _, m := range p.members {
			s.handled[m] = true
		}
	case d.Action == delegate.ActionSplit && p.retrier.failure.Divisible:
		half := len(p.members) / 2
		s.solve(p.members[:half], p.retrier.failures)
		s.solve(p.members[half:], p.retrier.failures)
	default:
		p.retrier.dispose(d)
	}
}

// part is some members of a batch, which are tried together.
type part[T any] struct {
	*poisonSearch[T]
	retrier retrier
	members []int
	errs    []error // of each member, if the last attempt gave those
	undone  bool    // and what it wrote has been taken back, so the members that did not fail must go again too
}

// values returns a slice that the step may keep or reorder.
func (p *part[T]) values() []T {
	values := make([]T, len(p.members))
	for i, m := range p.members {
		values[i] = p.batch.Values[m]
	}
	return values
}

// keep narrows the part to the members for which wanted returns true, and reports whether any is left.
func (p *part[T]) keep(wanted func(member int, err error) bool) bool {
	var (
		members  = make([]int, 0, len(p.members))
		elements = make([]*Element, 0, len(p.members))
		errs     []error
	)
	for i, m := range p.members {
		var err error
		if p.errs != nil {
			err = p.errs[i]
		}
		if !wanted(m, err) {
			continue
		}
		members, elements = append(members, m), append(elements, p.batch.Elements[m])
		if p.errs != nil {
			errs = append(errs, err)
		}
	}
	if p.members, p.errs = members, errs; len(members) == 0 {
		return false
	}
	p.retrier.setElement(Join(elements), nil)
	p.retrier.failure.Divisible = len(members) > 1
	if p.step.calls != nil {
		p.seq.call.el.Store(p.retrier.el)
	}
	return true
}

// drop abandons the unwanted members, and reports whether any is left.
func (p *part[T]) drop(unwanted func(*Element) bool) bool {
	return p.keep(func(m int, _ error) bool {
		el := p.batch.Elements[m]
		if unwanted(el) {
			p.seq.Abandon(el)
			return false
		}
		return true
	})
}

func (p *part[T]) dropStopped() bool {
	before := len(p.members)
	return p.drop(func(el *Element) bool { return el.anyLane((*Lane).stopping) }) && len(p.members) < before
}

func (p *part[T]) attempt(ctx context.Context) error {
	err := p.try(ctx, p.members, p.values())
	p.errs = nil
	_, p.undone = errors.AsType[undoneError](err)
	if errs, ok := errors.AsType[streamerr.MemberErrors](err); ok {
		p.errs = append([]error{}, errs...)
		// A mark around them all covers each.
		if kind := fault.Outer(err); kind != fault.Unknown {
			for i := range p.errs {
				p.errs[i] = fault.Mark(p.errs[i], kind)
			}
		}
	}
	return err
}

func (p *part[T]) decide(err error) delegate.Decision {
	r := &p.retrier
	switch {
	case p.errs == nil:
		r.failure.Input = p.values()
		return r.decide(err)
	case len(p.errs) != len(p.members):
		r.failure.Err, r.policyErr = err, ConfigError("MemberErrors has %d entries for a batch of %d", len(p.errs), len(p.members))
		return delegate.Decision{Action: ActionEmit}
	}
	return p.decideEach()
}

// decideEach decides on each failed member alone, and keeps those to try again. Their wait is a
// hold if any is held, or else the longest of their delays.
func (p *part[T]) decideEach() (wait delegate.Decision) {
	whole := &p.retrier
	if slices.Contains(p.errs, nil) {
		whole.wait.succeeded()
	}
	inherited := whole.failures
	if !p.keep(func(m int, err error) bool {
		if err == nil {
			if p.handled[m] = !p.undone; p.undone {
				wait.Action = max(wait.Action, delegate.ActionRetry)
			}
			return p.undone
		}
		r := p.retrierOf(m)
		r.wait, r.failures, r.alreadyCharged = whole.wait, max(r.failures, inherited), whole.alreadyCharged
		d := r.decide(err)
		if !repeats(d) {
			r.dispose(d)
			return false
		}
		whole.failures = max(whole.failures, r.failures)
		if d.Action > wait.Action || d.Action == wait.Action && d.Delay > wait.Delay {
			wait = d
		}
		return true
	}) {
		return delegate.Decision{Action: actionNone}
	}
	whole.failure.Err, whole.alreadyCharged = streamerr.MemberErrors(p.errs), false
	return wait
}

func (s *poisonSearch[T]) retrierOf(member int) *retrier {
	if s.memberRetriers[member] == nil {
		if s.memberRetriers == nil {
			s.memberRetriers = map[int]*retrier{}
		}
		s.memberRetriers[member] = s.step.newRetrier(s.seq, s.batch.Elements[member], s.batch.Values[member])
	}
	return s.memberRetriers[member]
}
