package stream

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/internal/engine"
)

// Merge runs several streams at once, as one. Their lanes stay apart, so there is no order
// between them. It ends when all have ended. An error in one ends them all, unless that one
// has a [Stream.ResubscribeOnError] of its own.
func Merge[T any](streams ...Stream[T]) Stream[T] {
	streams = slices.Clone(streams)
	merged := Stream[T]{connect: func(e engine.Env, next engine.Sink[T]) error {
		errs := make([]error, len(streams))
		var running sync.WaitGroup
		for i, s := range streams {
			running.Go(func() {
				errs[i] = engine.Safely(func() error { return s.subscribe(e, next) })
				e.Sub.Fail(errs[i])
			})
		}
		running.Wait()
		for _, err := range errs {
			if err != nil {
				return err
			}
		}
		return e.Err
	}}
	for _, s := range streams {
		merged.facts = merged.facts.Merge(s.facts)
	}
	return merged
}

// Branch builds one branch of [Tee] or [Route] on the stream that it is given, which it must
// use exactly once. Its OnError operators cover only the steps within it, and it cannot
// resubscribe. Branches that would yield different types can each end in [Stream.WithoutValues].
type Branch[T, U any] func(Stream[T]) Stream[U]

// Tee gives each element to every branch, one after the other on its lane, and merges what
// comes out of them. The branches share the value. The element is settled after every branch,
// like the parent in [FlatMap].
func Tee[T, U any](s Stream[T], branches ...Branch[T, U]) Stream[U] {
	// One branch may have done its work while the element waits in another.
	return branching(s.with(engine.Facts{Worked: true, Effects: true}), "Tee", false, branches, func(_ engine.Env, heads []engine.Sink[T]) engine.Sink[T] {
		families := new(engine.Families)
		return func(seq *engine.Sequence, v T, el *engine.Element) {
			family := families.Begin(seq, el)
			for _, head := range heads {
				engine.Forward(seq, head, v, family.Child())
			}
			family.End()
		}
	})
}

// Route gives each element to the branch whose index pick returns, and merges what comes out
// of the branches. pick is a step, and fails if there is no such branch. A lane's order is
// kept across branches unless one of them buffers, adds concurrency, or has [Stream.Sequential] or [Operate].
func Route[T, U any](s Stream[T], pick func(T) int, branches ...Branch[T, U]) Stream[U] {
	s, config := newPlainStep(s, "Route", pick, pure(nil))
	return branching(s, "Route", true, branches, func(e engine.Env, heads []engine.Sink[T]) engine.Sink[T] {
		c := engine.NewCall(config, e, func(_ context.Context, v T) (engine.Sink[T], error) {
			i := pick(v)
			if i < 0 || i >= len(heads) {
				return nil, fmt.Errorf("there is no branch %d among %d", i, len(heads))
			}
			return heads[i], nil
		})
		return func(seq *engine.Sequence, v T, el *engine.Element) {
			if head, ok := c.Run(seq, v, el); ok {
				head(seq, v, el)
			}
		}
	})
}

// branching subscribes to the branches one inside the other, and to s inside the last. So
// each branch's operators are set up before anything is consumed, and torn down after.
// routes says that an element takes only one of the branches.
func branching[T, U any](s Stream[T], name string, routes bool, branches []Branch[T, U], fork func(engine.Env, []engine.Sink[T]) engine.Sink[T]) Stream[U] {
	id := new(byte)
	misused := engine.ConfigError("a branch of %s must use the stream that it is given exactly once, and must not resubscribe", name)
	head := derive(s, func(e engine.Env, next engine.Sink[T]) error {
		if e.Branch == nil {
			return misused
		}
		return e.Branch(id, e, next)
	})
	var built []Stream[U]
	all := s.facts
	for _, branch := range branches {
		if branch != nil {
			built = append(built, branch(head))
			all = all.Merge(built[len(built)-1].facts)
		}
	}
	all.Reordered = true

	connect := func(e engine.Env, next engine.Sink[U]) error {
		end, upstream := e.Fork()
		var heads []engine.Sink[T]
		var subscribe func(i int) error
		subscribe = func(i int) error {
			if i == len(built) {
				return s.subscribe(upstream, fork(e, heads))
			}
			var used atomic.Bool
			inside, next := end, next
			if routes {
				inside, next = engine.InRoute(inside, s.facts, i, next)
			}
			inside.Branch = func(of *byte, at engine.Env, head any) error {
				if of != id || at.Sub != e.Sub || used.Swap(true) {
					return misused
				}
				heads, upstream = append(heads, head.(engine.Sink[T])), upstream.Alongside(at)
				return subscribe(i + 1)
			}
			if err := built[i].subscribe(inside, next); err != nil || used.Load() {
				return err
			}
			return misused
		}
		return subscribe(0)
	}
	return Stream[U]{connect: connect, facts: all}.
		require(len(built) > 0 && len(built) == len(branches), "%s needs at least one branch, and none may be nil", name)
}
