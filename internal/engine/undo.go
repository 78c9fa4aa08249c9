package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/internal/fault"
	streamerr "github.com/aloestream/aloe/internal/streamerr"
	"github.com/aloestream/aloe/internal/syncx"
)

// attemptKey is the key of the innermost [attemptContext].
type attemptKey struct{}

// attemptContext is the context of one attempt of a step, in a stream whose source has transactions.
// Most attempts succeed with nothing to undo, and never get a log.
type attemptContext struct {
	context.Context
	log atomic.Pointer[undoLog] // nil, endedEmpty or its own
}

// undoLog is what must be undone if an attempt fails.
type undoLog struct {
	mu     sync.Mutex
	undos  []func()
	failed bool
	ended  bool
	run    *run // set while that lists it
}

// endedEmpty stands for the log of every attempt that has ended without one. It is never changed.
var endedEmpty = new(undoLog)

var errUndone = fault.Mark(errors.New("an eviction has taken back what the step wrote"), fault.Unavailable)

func (a *attemptContext) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// ownLog returns the attempt's log, and makes one if it has none.
func (a *attemptContext) ownLog() *undoLog {
	for {
		log := a.log.Load()
		if log != nil && log != endedEmpty {
			return log
		}
		a.log.CompareAndSwap(log, &undoLog{ended: log == endedEmpty})
	}
}

// end reports whether the attempt has been failed while it was under way.
func (a *attemptContext) end() (undone bool) {
	return !a.log.CompareAndSwap(nil, endedEmpty) && a.ownLog().end()
}

// fail reports whether there was anything to undo.
func (a *attemptContext) fail() bool { return a.ownLog().fail() }

// OnFailure is broker.OnFailure.
func OnFailure(ctx context.Context, undo func()) {
	a, ok := ctx.Value(attemptKey{}).(*attemptContext)
	if !ok {
		return
	}
	log := a.ownLog()
	log.mu.Lock()
	log.undos = append(log.undos, undo)
	failed := log.failed
	if el, ok := a.Value(elementKey{}).(*Element); ok && log.run == nil && !log.ended {
		log.run = el.lane.sub.run
		log.run.undoable.Store(log, el)
	}
	log.mu.Unlock()
	if failed {
		log.fail()
	}
}

// undoAttempts fails the attempts that are under way for a root, which is being evicted.
func (r *run) undoAttempts(evicted *Element) {
	for log, el := range r.undoable.Range {
		el.(*Element).roots(func(root *Element) {
			if root == evicted {
				log.(*undoLog).failUnlessEnded()
			}
		})
	}
}

func (l *undoLog) failUnlessEnded() {
	l.mu.Lock()
	open := !l.ended
	l.failed = l.failed || open
	l.mu.Unlock()
	if open {
		l.fail()
	}
}

func (l *undoLog) end() (failed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended = true; l.run != nil {
		l.run.undoable.Delete(l)
	}
	return l.failed
}

func (l *undoLog) fail() bool {
	l.mu.Lock()
	undos := l.undos
	l.undos, l.failed = nil, true
	l.mu.Unlock()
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
