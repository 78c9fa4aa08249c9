package stream

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// LaneInfo describes a lane in logs, metrics and health.
type LaneInfo struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	// Topic is what the lane reads, and Group the consumer group, if there is one.
	Topic, Group string
	// Partition is -1 on a broker that has none.
	Partition int32
	// Progress, if set, is called from any goroutine to learn how far the lane has come.
	Progress func() Progress

	uncounted bool // its elements are not counted, so it is busy for as long as it is open
}

// Progress is how far a lane has come.
type Progress struct {
	// Head is the position of the oldest message that is not finished: an offset, or any
	// number that changes when that message is.
	Head int64
	// Lag is how many messages the broker has from Head on, or -1 if that is not known.
	Lag int64
}

// Origin is a source's record of one message.
type Origin interface {
	// Settled is called exactly once, from any goroutine, with what became of the message.
	// Only an outcome that is Acked may be committed. [alo.Nacked] asks for the broker's own
	// nack, which is normally [Outlet.Fail].
	Settled(alo.Outcome, error)
	// Message returns the message as it was received, whatever the steps have done to the
	// value. It returns false if there is no message that could be moved.
	Message() (alo.Message, bool)
}

// SharedOrigin is an [Origin] whose message shares its bytes with the value that the steps get.
type SharedOrigin interface {
	Origin
	// Intact reports whether the message still has the bytes that were received. If a step has
	// written to them, the stream refuses to move the message.
	Intact() bool
}

// Delivery is room for the stream's state of one element. A source embeds it in its
// [Origin], and allocates those by the slab. The zero value is ready; it must not be reused.
type Delivery struct{ element element }

// Lane is an ordered sequence of a source's messages. See [Outlet.Open].
type Lane[T any] struct {
	seq  sequence
	lane *lane
	run  *run
	next sink[T]
}

// Push runs an element through the stream on the calling goroutine, and blocks for as long
// as the steps do, or the stream is paused. Calls on one lane must not overlap.
//
// It returns false if the lane takes no more elements. This one was then not started, and
// its origin is not called.
func (in *Lane[T]) Push(value T, d *Delivery, origin Origin) bool {
	l := in.lane
	in.run.pause.wait(l.stop)
	l.intake.wait(l.stop)
	// Counted before the check, so that a revocation either stops this element or waits for it.
	l.pushed.Add(1)
	if l.sealed.Load() || l.interrupted() {
		l.pushed.Add(-1)
		l.checkIdle()
		return false
	}
	in.next(&in.seq, value, in.enter(d, origin))
	return true
}

// pushTaken is Push for a value that its source cannot have back, and that so counts as
// started even if a stop has begun.
func (in *Lane[T]) pushTaken(value T, d *Delivery, origin Origin) {
	in.run.pause.wait(in.lane.stop)
	in.lane.intake.wait(in.lane.stop)
	in.lane.pushed.Add(1)
	forward(&in.seq, in.next, value, in.enter(d, origin))
}

func (in *Lane[T]) enter(d *Delivery, origin Origin) *element {
	el := &d.element
	el.lane, el.origin, el.root = in.lane, origin, true
	if len(in.run.observers) > 0 {
		in.lane.observe(el)
	}
	return el
}

// Done returns a channel that closes when the lane takes no more elements.
func (in *Lane[T]) Done() <-chan struct{} { return in.lane.stop.Done() }

// Context returns the context that the lane's steps run under. It outlives [Lane.Done] by
// the grace period or the timeout of a revocation.
func (in *Lane[T]) Context() context.Context { return in.lane.ctx }
