package engine

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// cancelWait is how long code has to return after its context has been cancelled, before
// the subscription ends without it.
const cancelWait = 100 * time.Millisecond

var errGoexit = errors.New("user code ended its goroutine with runtime.Goexit")

// Subscription is one connection of a stream to its sources. A Run has one, and each
// ResubscribeOnError makes one after another inside it.
type Subscription struct {
	Run    *Run
	parent *Subscription
	All    *Lane
	tasks  syncx.TaskGroup
	gaveUp chan struct{} // closes cancelWait after the grace period
	Finite atomic.Bool   // a source has an end
	// failedAt is 0, or 1 more than the number of steps up to the one whose failure stopped it.
	failedAt atomic.Int64
	cutShort atomic.Bool // an element that has had effects could not be finished in time

	mu      sync.Mutex
	err     error
	expired bool
	lanes   map[*Lane]struct{}
}

// enforceGrace winds the subscription down in stages once it has been told to stop.
func (s *Subscription) enforceGrace(ended <-chan struct{}) {
	pause := func(d time.Duration, cut <-chan struct{}) bool {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-ended:
			return false
		case <-cut:
		case <-timer.C:
		}
		return true
	}
	<-s.All.Stop.Done()
	if !pause(s.Run.Grace/2, s.Run.Crashed.Done()) {
		return
	}
	s.All.cancelQueueing()
	if !pause(s.Run.Grace-s.Run.Grace/2, s.Run.Crashed.Done()) {
		return
	}
	s.mu.Lock()
	for l := range s.lanes {
		l.closed.Store(true)
		s.expired = s.expired || l.inFlight() > 0 || l.Uncounted
	}
	s.mu.Unlock()
	s.All.close()
	if pause(cancelWait, nil) {
		close(s.gaveUp)
	}
}

// Fail stops the subscription because of err. The first error stands, unless a later one
// forbids resubscribing. A nil error does nothing.
func (s *Subscription) Fail(err error) { s.failAt(0, err) }

// failAt is fail for the failure of a step, counted from 1.
func (s *Subscription) failAt(step int, err error) {
	if err == nil {
		return
	}
	err = fault.Since(s.Run.Began, err)
	s.failedAt.CompareAndSwap(0, int64(step)+1)
	s.mu.Lock()
	if s.err == nil || IsFinal(err) && !IsFinal(s.err) {
		s.err = err
	}
	s.mu.Unlock()
	s.All.cancelStop()
}

func (s *Subscription) Failed() bool { return s.failedWithin(math.MaxInt) }

// failedWithin reports whether a failure has stopped the subscription, and was no further
// from the source than the given number of steps.
func (s *Subscription) failedWithin(steps int) bool {
	for ; s != nil; s = s.parent {
		if at := s.failedAt.Load(); at != 0 {
			return at-1 <= int64(steps)
		}
	}
	return false
}

// await waits for done, but not far beyond the grace period. It reports whether done came.
func (s *Subscription) await(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
	}
	select {
	case <-done:
		return true
	case <-s.gaveUp:
		return false
	}
}

// Spawn runs f on a goroutine that the subscription waits for.
func (s *Subscription) Spawn(f func()) {
	s.tasks.Add()
	go s.perform(f)
}

// perform runs a task that has been added. Steps catch their own panics, so one that gets
// this far has left elements that nobody will settle: the whole run ends without grace.
func (s *Subscription) perform(f func()) {
	err := errGoexit
	defer s.tasks.Done()
	defer func() {
		if err != nil {
			s.Fail(err)
			s.Run.Crash(err)
		}
	}()
	defer catch(&err)
	f()
	err = nil
}

// Callback runs user code that is not a step, such as a hook. A panic fails the subscription.
func (s *Subscription) Callback(what string, f func()) error {
	err := Safely(func() error { f(); return nil })
	if err != nil {
		err = fmt.Errorf("%s: %w", what, err)
		s.Fail(err)
	}
	return err
}

func (s *Subscription) openLane(info lane.Info) *Lane {
	l := newLane(s, s.All.Stop, s.All.Queueing, s.All.ctx)
	l.info = info
	s.mu.Lock()
	s.lanes[l] = struct{}{}
	s.mu.Unlock()
	s.Run.Monitor.opened(l)
	return l
}

func (s *Subscription) closeLane(l *Lane) {
	s.mu.Lock()
	_, open := s.lanes[l]
	delete(s.lanes, l)
	s.mu.Unlock()
	if open {
		l.close()
		l.watches.abandon()
		s.Run.Monitor.closed(l)
	}
}

// contains reports whether other is s or lies within it.
func (s *Subscription) contains(other *Subscription) bool {
	for other != nil && other != s {
		other = other.parent
	}
	return other == s || s.parent == nil
}
