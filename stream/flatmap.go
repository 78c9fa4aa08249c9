package stream

import (
	"context"
	"iter"

	"github.com/aloestream/aloe/alo"
)

// FlatMap replaces each element with one child for each of f's results, in order and on the
// same lane. The parent is settled once, after its last child: it is nacked if any child was,
// and its message is moved at most once. A parent without children is acked.
func FlatMap[T, U any](s Stream[T], f func(context.Context, T) ([]U, error), opts ...StepOption) Stream[U] {
	s, config := newStep(s, "FlatMap", f, opts)
	return derive(s, func(e env, next sink[U]) error {
		c, families := newCall(config, e, f), new(families)
		return s.subscribe(e, func(seq *sequence, v T, el *element) {
			children, ok := c.run(seq, v, el)
			if !ok {
				return
			}
			family := families.begin(seq, el)
			for _, child := range children {
				forward(seq, next, child, families.child(family))
			}
			family.Settled(alo.Dropped, nil)
		})
	}).with(facts{worked: true})
}

// FlatMapSeq is [FlatMap] for children that are too many to hold at once: each goes through
// the later steps before the next is asked for. An error from the sequence is a failure of
// this step. A retry iterates from the start, and so repeats the children before the error.
//
// The iteration is given up, and the parent left for redelivery, on revocation or halfway
// through the grace period of a shutdown.
func FlatMapSeq[T, U any](s Stream[T], f func(context.Context, T) iter.Seq2[U, error], opts ...StepOption) Stream[U] {
	s, config := newStep(s, "FlatMapSeq", f, opts)
	type task struct {
		value  T
		family *family
		self   *element // stands for the iteration, as one more child
	}
	return derive(s, func(e env, next sink[U]) error {
		families := new(families)
		iterate := newCall(config, e, func(ctx context.Context, t task) (complete bool, _ error) {
			for u, err := range f(ctx, t.value) {
				if err != nil {
					return false, err
				}
				if t.family.seq.blocked(t.self) || t.self.lane.queueing.Err() != nil {
					return false, nil
				}
				next(t.family.seq, u, families.child(t.family))
			}
			return true, nil
		})
		iterate.input = func(t task) any { return t.value }
		return s.subscribe(e, func(seq *sequence, v T, el *element) {
			family := families.begin(seq, el)
			self := families.child(family)
			if complete, ok := iterate.run(seq, task{value: v, family: family, self: self}, self); complete && ok {
				self.Settle(alo.Dropped, nil)
			} else if ok {
				seq.abandon(self)
			}
			family.Settled(alo.Dropped, nil)
		})
	}).with(facts{worked: true})
}
