package broker

import (
	"context"

	"github.com/aloestream/aloe/internal/crash"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/lane"
)

// CrashStore is an adapter's side of a [CrashGuard]. Positions are as the lane's Progress counts them.
// Only Save may block.
type CrashStore struct {
	// Save makes the notes durable, so that the lane's next owner gets them. Calls do not overlap.
	// If it is nil, the guard blames nothing, and only keeps its lane still while another's suspect runs.
	Save func(context.Context, CrashNotes) error
	// Committed returns the position before which no message will be delivered again.
	Committed func() int64
	// FirstNew returns the position from which no earlier owner can have had the messages, or
	// math.MaxInt64 while that is not known. A log knows it from its end, and MQTT from the
	// first message that has not been delivered before.
	FirstNew func() int64
}

// CrashGuard finds the message that kills the process, and has it fail with stream.ErrCrashed. It
// decides everything, and its source only stores and loads the notes. See docs/crashes.md.
type CrashGuard[T any] struct {
	guard *crash.Guard
	lane  *Lane[T]
}

// GuardCrashes returns the guard of a lane that has a Progress, given the notes of its last owner.
// The guard outlasts rewinds, and must be closed.
func (l *Lane[T]) GuardCrashes(notes CrashNotes, store CrashStore) *CrashGuard[T] {
	return &CrashGuard[T]{l.process(store.Save != nil).NewGuard(l.engine(), notes, crash.Store(store)), l}
}

// process returns the process that the lane's guard belongs to.
func (l *Lane[T]) process(keepsNotes bool) *crash.Process {
	ctx := l.Context()
	if _, nested := lane.Of(ctx); nested && !keepsNotes { // a step is running this stream, and waits for it
		ctx = crash.Apart(ctx)
	}
	return crash.Of(ctx)
}

// Active reports whether messages must go through the guard's Push. Once it is false it stays
// so, which in health is after the first message. A source need only ask once for each slab.
func (g *CrashGuard[T]) Active() bool { return g.guard.Active() }

// Push is [Lane.Push] for the message at position. id must be the same at each delivery of the
// message, and for each of its parts if a later operator joins them.
func (g *CrashGuard[T]) Push(value T, d *Delivery, origin Origin, position int64, id uint64) bool {
	return g.guard.Push(crash.Message{Position: position, ID: id}, (*engine.Delivery)(d), origin,
		func() bool { return g.lane.Push(value, d, origin) })
}

// Release returns the notes to store once the lane has ended, which say that this process has not
// died in it. Save is not called any more.
func (g *CrashGuard[T]) Release() CrashNotes { return g.guard.Release() }

// Close ends the guard, after the last notes have been stored or if they cannot be. It may be called again.
func (g *CrashGuard[T]) Close() { g.guard.Close() }
