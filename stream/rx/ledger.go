package rx

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
)

// ledger has the elements that have been handed to RxGo, until it sees that they are settled.
//
// A timer or a reading of the clock for each element would cost more than RxGo does. So one timer
// sweeps the ledger, and an element's time counts from the first sweep that finds it.
type ledger struct {
	limit   time.Duration
	stop    context.CancelFunc
	entries syncx.Slab[entry]

	mu     sync.Mutex
	open   []*entry    // the oldest first
	sweep  *time.Timer // nil while no sweep is due
	closed bool
	err    error
}

// entry is the handle of an element inside RxGo.
type entry struct {
	alo.Handle
	settled atomic.Bool
	found   *time.Time // by a sweep; guarded by the ledger's mutex
}

func (e *entry) Settle(o alo.Outcome, err error) {
	e.settled.Store(true)
	e.Handle.Settle(o, err)
}

func (l *ledger) newEntry(h alo.Handle) *entry {
	e := l.entries.Next()
	e.Handle = h
	return e
}

// add takes an element once RxGo has it, or the stream has stopped. A closed ledger abandons it.
func (l *ledger) add(e *entry) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		e.Settle(alo.Abandoned, nil)
		return
	}
	defer l.mu.Unlock()
	if len(l.open) == cap(l.open) {
		l.forgetSettled()
		l.open = slices.Grow(l.open, len(l.open)) // so that a full ledger is not searched for every element
	}
	l.open = append(l.open, e)
	if l.sweep == nil {
		l.scheduleSweep()
	}
}

func (l *ledger) forgetSettled() {
	l.open = slices.DeleteFunc(l.open, func(e *entry) bool { return e.settled.Load() })
}

// scheduleSweep sets how late a stranded element can be reported: by two of these periods.
func (l *ledger) scheduleSweep() {
	l.sweep = time.AfterFunc(min(l.limit/32+1, time.Second/2), func() {
		if e := l.overdue(); e != nil {
			_ = l.close(l.stranded(e))
		}
	})
}

// overdue is one sweep. It returns the oldest element, if that has run out of time.
func (l *ledger) overdue() *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep = nil
	if l.forgetSettled(); len(l.open) == 0 {
		return nil
	}
	now := time.Now()
	for _, e := range slices.Backward(l.open) {
		if e.found != nil {
			break
		}
		e.found = &now
	}
	if oldest := l.open[0]; now.Sub(*oldest.found) >= l.limit {
		return oldest
	}
	l.scheduleSweep()
	return nil
}

func (l *ledger) stranded(e *entry) error {
	which := "it"
	if m, ok := alo.SourceOf(e.Context()); ok {
		which = "the one from " + m.String()
	}
	return fmt.Errorf("%w: %s was not settled within %v; an RxGo operator may have dropped it", ErrStranded, which, l.limit)
}

// close stops the stream and abandons the open elements. It returns the first call's cause.
func (l *ledger) close(cause error) error {
	l.mu.Lock()
	l.stop()
	if !l.closed {
		l.closed, l.err = true, cause
	}
	if l.sweep != nil {
		l.sweep.Stop()
	}
	l.forgetSettled()
	open, cause := l.open, l.err
	l.open = nil
	l.mu.Unlock()
	for _, e := range open {
		e.Settle(alo.Abandoned, nil)
	}
	return cause
}
