package lane

import "context"

// Listener is an operator or a sender that follows the lanes of the sources before it.
type Listener interface {
	// HandleLaneEvent is called on a goroutine of the stream's own, and ctx has the deadline of
	// whoever caused the event. The events of one lane come one at a time and in order, and those
	// of different lanes may come at once. The listeners nearest to the source are called first.
	//
	// An error aborts a checkpoint if the event is [Prepare]. Otherwise it ends the subscription.
	HandleLaneEvent(ctx context.Context, event Event) error
}

// Stateless is a [Listener] with nothing that a checkpoint must cover. A source that commits exactly
// once holds a lane back at each commit, until its elements have finished, only for the sake of
// operators and senders that listen and are not Stateless.
type Stateless interface {
	Listener
	// Stateless is never called.
	Stateless()
}

// Event is one of [Opened], [Flush], [Prepare], [Commit], [Abort], [Closed] and [Drained].
type Event interface{ event() }

// Opened says that a lane is ours. Its first element waits for the listeners, so that they can
// load their state. The other lanes flow meanwhile. The context of this event ends when the lane
// stops taking elements, so a listener may keep it to learn of that without polling.
type Opened struct {
	Lane Lane
	// Position is where the lane starts, as its Progress counts. It is 0 if the lane has no Progress.
	Position int64
}

// Flush asks an operator to pass on what it holds, without waiting for more.
type Flush struct {
	// Lanes are the lanes that are being revoked, lost or rewound. For any other reason Lanes is nil:
	// the flush is then about all lanes, and may come at the same time as any other event.
	Lanes  []Lane
	Reason Reason
}

// Prepare begins a checkpoint, at which outputs, state and position become durable together or
// not at all. Every element that has entered the lanes is finished, and no other enters until the
// checkpoint has ended. A listener writes its changes in such a way that [Abort] can undo them.
//
// Only a source that can commit in this way makes checkpoints.
type Prepare struct{ Lanes []Lane }

// Commit ends a checkpoint whose position the source has saved. What was prepared now counts, so
// this event alone is not cut short by the source's deadline.
type Commit struct{ Lanes []Lane }

// Abort ends a checkpoint that has failed, perhaps before this listener was asked to prepare.
// The lanes are then rewound to their last checkpoint.
type Abort struct {
	Lanes []Lane
	Err   error
}

// Closed says that the lanes are no longer ours. A listener drops what it holds of them,
// including any changes since their last checkpoint.
type Closed struct {
	Lanes  []Lane
	Reason Reason
}

func (Opened) event()  {}
func (Flush) event()   {}
func (Prepare) event() {}
func (Commit) event()  {}
func (Abort) event()   {}
func (Closed) event()  {}

// Reason says why lanes are flushed or closed.
type Reason string

// The reasons. The first two are only for a flush.
const (
	Starved    Reason = "starved"    // the source can deliver nothing more until some elements are settled
	Checkpoint Reason = "checkpoint" // a checkpoint is waiting for the elements to finish
	Revoked    Reason = "revoked"    // the lanes go to another owner, or their connection is lost
	Lost       Reason = "lost"       // the lanes may have another owner already, so their work is cancelled at once
	Rewound    Reason = "rewound"    // the lanes are about to be opened again
	Ended      Reason = "ended"      // the source has delivered all of its input
	Stopped    Reason = "stopped"    // the subscription is ending, by a shutdown or a failure
)
