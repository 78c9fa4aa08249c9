package engine

import (
	"context"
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
	run      *run
	parent   *Subscription
	all      *Lane // stands for all of its lanes
	tasks    syncx.TaskGroup
	grace    context.Context // ends if a stop is to have no more grace
	endGrace context.CancelFunc
	gaveUp   chan struct{} // closes cancelWait after the grace period
	finite   atomic.Bool   // a source has an end
	// failedAt is 0 if nothing has failed, 1 for a failure outside any step, and n+1 for one in step n.
	failedAt atomic.Int64
	cutShort atomic.Bool // an element that has had effects could not be finished in time

	mu      sync.Mutex
	err     error
	expired bool
	lanes   map[*Lane]struct{}
}

// subscribe calls body with a new subscription, and returns once that has fully ended.
// It stops when stop ends or when it fails.
func (r *run) subscribe(stop context.Context, parent *Subscription, body func(*Subscription) error) error {
	sub := &Subscription{run: r, parent: parent, gaveUp: make(chan struct{}), lanes: map[*Lane]struct{}{}}
	sub.all = newLane(sub, stop, r.values, r.values)
	grace := r.crashed
	if parent != nil {
		grace = parent.grace
	}
	sub.grace, sub.endGrace = context.WithCancel(grace)
	defer sub.endGrace()
	ended := make(chan struct{})
	var watchdog sync.WaitGroup
	watchdog.Go(func() { sub.enforceGrace(ended) })

	sub.Fail(Safely(func() error { return body(sub) }))
	sub.all.cancelStop()
	finished := sub.await(sub.tasks.Idle())
	close(ended)
	watchdog.Wait()
	sub.all.close()

	sub.mu.Lock()
	defer sub.mu.Unlock()
	if finished && !sub.expired {
		if sub.err == nil && sub.cutShort.Load() {
			return fmt.Errorf("%w: queued elements did not start within half of its %v, "+
				"and the steps that they had passed will run again", ErrGraceExpired, r.Grace)
		}
		return sub.err
	}
	if errors.Is(sub.err, ErrStepStuck) {
		return sub.err
	}
	expired := fmt.Errorf("%w after %v; the unfinished elements will be delivered again", ErrGraceExpired, r.Grace)
	if !finished {
		expired = fmt.Errorf("%w, and a step that ignores its context is still running", expired)
	}
	return errors.Join(sub.err, expired)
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
	<-s.all.stop.Done()
	if !pause(s.run.Grace/2, s.grace.Done()) {
		return
	}
	s.all.cancelQueueing()
	if !pause(s.run.Grace-s.run.Grace/2, s.grace.Done()) {
		return
	}
	s.mu.Lock()
	for l := range s.lanes {
		l.closed.Store(true)
		s.expired = s.expired || l.inFlight() > 0 || l.uncounted
	}
	s.mu.Unlock()
	s.all.close()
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
	err = fault.Since(s.run.began, err)
	s.failedAt.CompareAndSwap(0, int64(step)+1)
	s.mu.Lock()
	if s.err == nil || RulesOutRestart(err) && !RulesOutRestart(s.err) {
		s.err = err
	}
	s.mu.Unlock()
	s.all.cancelStop()
}

// Context ends when the subscription begins to stop.
func (s *Subscription) Context() context.Context { return s.all.stop }

// WorkContext ends when the grace period has run out.
func (s *Subscription) WorkContext() context.Context { return s.all.ctx }

// Pause returns what keeps new elements out of the stream while a supervisor has paused it.
func (s *Subscription) Pause() *syncx.Pauser { return s.run.Pause }

// Failed reports whether a failure has stopped the subscription, or one that it lies within.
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

// Go runs f on a goroutine that the subscription waits for.
func (s *Subscription) Go(f func()) {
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
			s.run.crash(err)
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

func (s *Subscription) openLane(info lane.Info, rewind func(*Lane)) *Lane {
	l := newLane(s, s.all.stop, s.all.queueing, s.all.ctx)
	l.info, l.rewind = info, rewind
	s.mu.Lock()
	s.lanes[l] = struct{}{}
	s.mu.Unlock()
	s.run.monitor.opened(l)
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
		s.run.monitor.closed(l)
	}
}

// contains reports whether other is s or lies within it.
func (s *Subscription) contains(other *Subscription) bool {
	for other != nil && other != s {
		other = other.parent
	}
	return other == s || s.parent == nil
}
