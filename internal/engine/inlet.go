package engine

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/stream/lane"
)

// Delivery is room for the root element of one message.
type Delivery struct{ element Element }

// AddValues makes the values of the origin, which has a Value method, part of the element's context.
func (d *Delivery) AddValues() { d.element.valued = true }

// Inlet is broker.Lane, which explains its methods. It outlasts rewinds, each of which gives it a new [Lane].
type Inlet[T any] struct {
	outlet *Outlet[T]
	info   lane.Info
	lane   atomic.Pointer[Lane]

	// The outlet's mutex guards these.
	feed    func()
	fed     chan struct{} // closes when the latest call of feed has returned
	revoked bool
}

// Push runs an element through the stream.
func (in *Inlet[T]) Push(value T, d *Delivery, origin Origin) bool {
	l := in.lane.Load()
	timed := l.stalls.wanted.Load()
	if timed {
		l.stalls.add(1)
		defer l.stalls.add(-1)
	}
	if !l.enter() {
		return l.takesLate() && in.pushLate(value, d, origin)
	}
	// A listener may have started the clock at Opened, while this element was waiting.
	if !timed && l.stalls.wanted.Load() {
		l.stalls.add(1)
		defer l.stalls.add(-1)
	}
	in.outlet.next(&l.seq, value, l.newRoot(d, origin))
	return true
}

// PushTaken is Push for a value that its source would rather not have back, and that so counts
// as started even if a shutdown has begun.
func (in *Inlet[T]) PushTaken(value T, d *Delivery, origin Origin) bool {
	return in.Push(value, d, origin) || in.pushLate(value, d, origin)
}

// pushLate pushes into a lane that has stopped, unless that is lost.
func (in *Inlet[T]) pushLate(value T, d *Delivery, origin Origin) bool {
	l := in.lane.Load()
	if l.pushed.Add(1); l.lost() {
		l.leave(&l.pushed)
		return false
	}
	Forward(&l.seq, in.outlet.next, value, l.newRoot(d, origin))
	return true
}

// PushUncounted pushes values that nobody acks, keeps or counts, and reports whether it got to
// their end. One element serves them all, until one is left unfinished.
func (in *Inlet[T]) PushUncounted(values iter.Seq[T]) bool {
	l, next := in.lane.Load(), in.outlet.next
	el := &Element{lane: l, root: true}
	for v := range values {
		if l.refusesMore() {
			return false
		}
		next(&l.seq, v, el)
		if el.word.Load() != 0 {
			el = &Element{lane: l, root: true}
		}
	}
	return true
}

// SkipCounting prepares for PushUncounted, and reports whether the stream allows it.
func (in *Inlet[T]) SkipCounting() bool {
	e := in.outlet.env
	e.Sub.mu.Lock()
	defer e.Sub.mu.Unlock()
	in.lane.Load().uncounted = e.inline && e.Sub.run.monitor == nil
	return in.lane.Load().uncounted
}

func (l *Lane) newRoot(d *Delivery, origin Origin) *Element {
	el := &d.element
	el.lane, el.origin, el.root = l, origin, true
	if l.observed {
		l.observe(el)
	}
	return el
}

// Done closes when the lane takes no more elements.
func (in *Inlet[T]) Done() <-chan struct{} { return in.lane.Load().stop.Done() }

// Context is what the lane's steps run under.
func (in *Inlet[T]) Context() context.Context { return in.lane.Load().ctx }

// Stall counts the lane as kept from receiving until resume is called.
func (in *Inlet[T]) Stall() (resume func()) {
	clock := &in.lane.Load().stalls
	clock.add(1)
	return sync.OnceFunc(func() { clock.add(-1) })
}

// Feed runs feed on a goroutine that may push, now and after each rewind.
func (in *Inlet[T]) Feed(feed func()) {
	in.outlet.mu.Lock()
	defer in.outlet.mu.Unlock()
	in.feed = feed
	in.startFeed()
}

func (in *Inlet[T]) startFeed() {
	feed, fed := in.feed, make(chan struct{})
	in.fed = fed
	in.outlet.Go(func() {
		defer close(fed)
		feed()
	})
}

// Rewind has the lane delivered again from its first unfinished message.
func (in *Inlet[T]) Rewind() { in.lane.Load().Rewind() }

var errNoRewind = errors.New("a lane has to be delivered again, which its source can do only in a new subscription")

// rewind closes l once its started work has finished, and feeds a new lane in its place.
func (in *Inlet[T]) rewind(l *Lane) {
	o := in.outlet
	o.mu.Lock()
	fed := in.fed
	o.mu.Unlock()
	if fed == nil {
		o.Fail(errNoRewind)
		return
	}
	// Both come before the lane stops, so that Drain does not take the feed's return for the end.
	o.pushers.Add()
	o.openings.Add(1)
	if !l.revoke() {
		o.pushers.Done()
		return
	}
	sub := o.env.Sub
	sub.Go(func() {
		defer o.pushers.Done()
		o.release(sub.all.ctx, lane.Rewound, []*Lane{l})
		sub.await(fed)

		o.mu.Lock()
		defer o.mu.Unlock()
		switch {
		case in.revoked:
		case o.drained || sub.all.stopping():
			o.cut = true
		default:
			o.openLane(in)
			in.startFeed()
		}
	})
}
