package stream

import (
	"context"
	"iter"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
)

// FlatMap replaces each element with one child for each of f's results, in order and on the
// same lane. The parent is settled once, after its last child: it is nacked if any child was,
// and its message is moved at most once. A parent without children is acked.
func FlatMap[T, U any](s Stream[T], f func(context.Context, T) ([]U, error), opts ...StepOption) Stream[U] {
	s, config := newStep(s, "FlatMap", f, opts)
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		c, families := engine.NewCall(config, e, f), new(engine.Families)
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			children, ok := c.Run(seq, v, el)
			if !ok {
				return
			}
			family := families.Begin(seq, el)
			for _, child := range children {
				engine.Forward(seq, next, child, family.Child())
			}
			family.End()
		})
	}).with(engine.Facts{Worked: true})
}

// FlatMapSeq is [FlatMap] for children that are too many to hold at once: each goes through
// the later steps before the next is asked for. An error from the sequence is a failure of
// this step. A retry iterates from the start, so the children before the error are delivered
// again, as after a crash.
//
// In an exactly-once stream no child is repeated. There the children are kept in memory until
// the sequence has ended, so a failed attempt passes none on, and they must not share a buffer.
//
// The iteration is given up, and the parent left for redelivery, on revocation or halfway
// through the grace period of a shutdown.
func FlatMapSeq[T, U any](s Stream[T], f func(context.Context, T) iter.Seq2[U, error], opts ...StepOption) Stream[U] {
	s, config := newStep(s, "FlatMapSeq", f, opts)
	type task struct {
		value  T
		seq    *engine.Sequence
		family *engine.Family
		self   *engine.Element // stands for the iteration, as one more child
	}
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		families := new(engine.Families)
		iterate := engine.NewCall(config, e, func(ctx context.Context, t task) (complete bool, _ error) {
			t.family.Restart()
			children := f(ctx, t.value)
			if config.Before.Transactional {
				children = gathered(children, func() bool { return t.seq.AdmitsMore(t.self) })
			}
			for u, err := range children {
				if err != nil {
					return false, err
				}
				if !t.seq.AdmitsMore(t.self) {
					return false, nil
				}
				next(t.seq, u, t.family.Child())
			}
			return true, nil
		})
		iterate.Input = func(t task) any { return t.value }
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			family := families.Begin(seq, el)
			self := family.Child()
			if complete, ok := iterate.Run(seq, task{value: v, seq: seq, family: family, self: self}, self); complete && ok {
				self.Settle(alo.Dropped, nil)
			} else if ok {
				seq.Abandon(self)
			}
			family.End()
		})
	}).with(engine.Facts{Worked: true})
}

// gathered yields nothing of children until they have ended, and then all of them or only their error.
// If wanted turns false before that, it yields one child at once, for the caller to give up at.
func gathered[U any](children iter.Seq2[U, error], wanted func() bool) iter.Seq2[U, error] {
	return func(yield func(U, error) bool) {
		var all []U
		for u, err := range children {
			if err != nil || !wanted() {
				yield(u, err)
				return
			}
			all = append(all, u)
		}
		for _, u := range all {
			if !yield(u, nil) {
				return
			}
		}
	}
}
