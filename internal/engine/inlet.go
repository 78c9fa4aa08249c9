package engine

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// Origin is told how an element ends. For a root it is the source's broker.Origin.
type Origin = interface {
	Settled(alo.Outcome, error)
	Message() (alo.Message, bool)
}

// Delivery is room for the stream's state of one element. A source embeds it in its
// [Origin], and allocates those by the slab. The zero value is ready; it must not be reused.
type Delivery struct{ Element Element }

// Inlet is an ordered sequence of a source's messages. See [Outlet.Open].
type Inlet[T any] struct {
	Seq  Sequence
	Lane *Lane
	Run  *Run
	Next Sink[T]
}

// Push runs an element through the stream on the calling goroutine, and blocks for as long
// as the steps do, or the stream is paused. Calls on one lane must not overlap.
//
// It returns false if the lane takes no more elements. This one was then not started, and
// its origin is not called.
func (in *Inlet[T]) Push(value T, d *Delivery, origin Origin) bool {
	l := in.Lane
	in.Run.Pause.Wait(l.Stop)
	l.intake.Wait(l.Stop)
	// Counted before the check, so that a revocation either stops this element or waits for it.
	l.pushed.Add(1)
	if l.Sealed.Load() || l.Interrupted() {
		l.pushed.Add(-1)
		l.checkIdle()
		return false
	}
	in.Next(&in.Seq, value, in.enter(d, origin))
	return true
}

// PushTaken is Push for a value that its source cannot have back, and that so counts as
// started even if a stop has begun.
func (in *Inlet[T]) PushTaken(value T, d *Delivery, origin Origin) {
	in.Run.Pause.Wait(in.Lane.Stop)
	in.Lane.intake.Wait(in.Lane.Stop)
	in.Lane.pushed.Add(1)
	Forward(&in.Seq, in.Next, value, in.enter(d, origin))
}

func (in *Inlet[T]) enter(d *Delivery, origin Origin) *Element {
	el := &d.Element
	el.Lane, el.origin, el.Root = in.Lane, origin, true
	if len(in.Run.Observers) > 0 {
		in.Lane.observe(el)
	}
	return el
}

// Done returns a channel that closes when the lane takes no more elements.
func (in *Inlet[T]) Done() <-chan struct{} { return in.Lane.Stop.Done() }

// Context returns the context that the lane's steps run under. It outlives [Lane.Done] by
// the grace period or the timeout of a revocation.
func (in *Inlet[T]) Context() context.Context { return in.Lane.ctx }
