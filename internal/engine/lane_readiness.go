package engine

import "sync/atomic"

// readiness is what decides, besides the count of its elements, whether a lane is ready for a checkpoint.
type readiness struct {
	opening    atomic.Bool  // the listeners are handling its Opened event
	aside      atomic.Int64 // the elements in flight that a checkpoint does not wait for
	stuckAside atomic.Bool  // one should have been set aside, and could not be
}

// readyForCheckpoint reports whether the lane has opened, and has nothing in flight but what is set aside.
func (l *Lane) readyForCheckpoint() bool {
	// In this order, an element that takes the others back is still counted.
	return !l.readiness.opening.Load() && l.inFlight() <= l.readiness.aside.Load()
}

// SetAside counts an element as one that checkpoints do not wait for, until takeBack is called.
// afterState says that it has passed an operator with state.
func SetAside(el *Element, afterState bool) (takeBack func()) {
	l := el.lane
	if from := el.lineage(); afterState || from.Joins > 0 || from.Children != nil {
		l.readiness.stuckAside.Store(true)
		return func() {}
	}
	l.readiness.aside.Add(1)
	l.idle.Raise()
	return func() { l.readiness.aside.Add(-1) }
}

var errStuckAside = ConfigError("an operator that waits for later messages, such as JoinChunks, comes after one that keeps state, " +
	"joins or splits, so that no checkpoint could be made; put it directly after the source")
