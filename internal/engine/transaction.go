package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	streamerr "github.com/aloestream/aloe/internal/streamerr"
	"github.com/aloestream/aloe/internal/syncx"
)

// Origins is broker.Origins.
func Origins(ctx context.Context, origins []Origin) []Origin {
	c, ok := ctx.(*elementContext)
	el := (*Element)(c)
	if !ok {
		if el, ok = ctx.Value(elementKey{}).(*Element); !ok {
			return origins
		}
	}
	return el.appendOrigins(origins)
}

func (el *Element) appendOrigins(origins []Origin) []Origin {
	if el.root {
		if outer := el.outer(); outer != nil {
			if more := Origins(outer.Context(), origins); len(more) > len(origins) {
				return more
			}
		}
		return append(origins, el.source())
	}
	for _, parent := range el.origin.(Layer).parents() {
		origins = parent.appendOrigins(origins)
	}
	return origins
}

// checkJoins fails for a sender whose writes would be outside the source's transactions.
func checkJoins(c StepConfig, sender any, from delegate.Subscription) error {
	if from.Commits == nil || c.AtLeastOnce {
		return nil
	}
	if s, ok := sender.(interface{ Destination() delegate.Destination }); ok && from.Commits(s.Destination()) {
		return nil
	}
	return ConfigError("step %s sends to another broker or cluster than the one that its exactly-once source commits to; "+
		"if its messages may be repeated, give the step stream.AtLeastOnce()", c.Name)
}

// attemptKey is the key of the innermost [attemptContext].
type attemptKey struct{}

// attemptContext is the context of one attempt of a step, in a stream whose source has transactions.
type attemptContext struct {
	context.Context

	mu     sync.Mutex
	undos  []func()
	failed bool
	ended  bool
	run    *run // set while that lists it
}

var errUndone = fault.Mark(errors.New("an eviction has taken back what the step wrote"), fault.Unavailable)

// undoAttempts fails the attempts that are under way for a root, which is being evicted.
func (r *run) undoAttempts(evicted *Element) {
	for a, el := range r.undoable.Range {
		el.(*Element).roots(func(root *Element) {
			if root == evicted {
				a.(*attemptContext).failUnlessEnded()
			}
		})
	}
}

func (a *attemptContext) failUnlessEnded() {
	a.mu.Lock()
	open := !a.ended
	a.failed = a.failed || open
	a.mu.Unlock()
	if open {
		a.fail()
	}
}

// end reports whether the attempt has been failed while it was under way.
func (a *attemptContext) end() (undone bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ended = true; a.run != nil {
		a.run.undoable.Delete(a)
	}
	return a.failed
}

func (a *attemptContext) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// OnFailure is broker.OnFailure.
func OnFailure(ctx context.Context, undo func()) {
	a, ok := ctx.Value(attemptKey{}).(*attemptContext)
	if !ok {
		return
	}
	a.mu.Lock()
	a.undos = append(a.undos, undo)
	failed := a.failed
	if el, ok := a.Value(elementKey{}).(*Element); ok && a.run == nil && !a.ended {
		a.run = el.lane.sub.run
		a.run.undoable.Store(a, el)
	}
	a.mu.Unlock()
	if failed {
		a.fail()
	}
}

// fail reports whether there was anything to undo.
func (a *attemptContext) fail() bool {
	a.mu.Lock()
	undos := a.undos
	a.undos, a.failed = nil, true
	a.mu.Unlock()
	for _, undo := range undos {
		undo()
	}
	return len(undos) > 0
}

// undoneError marks the MemberErrors of an attempt whose effects have been undone, also those for the
// members that did not fail. It adds no text.
type undoneError struct{ error }

func (e undoneError) Unwrap() error { return e.error }

// undoable returns f, but with the effects that it has told [OnFailure] of undone if it fails or panics.
func undoable[T, U any](f func(context.Context, T) (U, error)) func(context.Context, T) (U, error) {
	attempts := new(syncx.Slab[attemptContext])
	return func(ctx context.Context, v T) (U, error) {
		a, returned := attempts.Next(), false
		a.Context = ctx
		defer func() {
			if !returned {
				a.end()
				a.fail()
			}
		}()
		u, err := f(a, v)
		if returned = true; a.end() {
			return u, errUndone
		}
		if err == nil || err == ErrDrop { //nolint:errorlint // never wrapped
			return u, err
		}
		members, named := errors.AsType[streamerr.MemberErrors](err)
		if (!named || errors.Join(members...) != nil) && a.fail() && named {
			err = undoneError{err}
		}
		return u, err
	}
}
