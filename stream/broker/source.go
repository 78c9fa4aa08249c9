package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/lane"
)

// Source connects to a broker for one subscription. It goes through these stages:
//
//  1. Connect, and call [Outlet.Start].
//  2. Open lanes, and push into each from its [Lane.Feed], until ctx ends or the input does.
//     On an error, call [Outlet.Fail], which ends ctx.
//  3. Call [Outlet.Drain].
//  4. Commit what was acked, disconnect, and return.
//
// The function must not push on its own goroutine: a step may never return, and the last
// stage has to happen anyway. A source that ctx has stopped returns ctx.Err(); one that has
// reached its end returns nil.
type Source[T any] func(ctx context.Context, out *Outlet[T]) error

// Invalid returns the arguments of stream.FromSource for a stream whose Run reports err before anything is consumed.
// It is for a source or an operator that has been given wrong arguments, so err should match stream.ErrConfig.
func Invalid[T any](err error) (open func() Source[T], invalid SourceOption) {
	if err == nil {
		err = engine.ConfigError("Invalid was given a nil error")
	}
	source := func(context.Context, *Outlet[T]) error { return err }
	return func() Source[T] { return source }, func(f *engine.Facts) { f.Err = err }
}

// Outlet is a source's side of one subscription. It is safe for concurrent use.
type Outlet[T any] engine.Outlet[T]

func (o *Outlet[T]) engine() *engine.Outlet[T] { return (*engine.Outlet[T])(o) }

// MarkFinite says that the source has an end, so that stopping before it is an error. Such a
// source calls it first of all, since it may be stopped before it has connected.
func (o *Outlet[T]) MarkFinite() { o.engine().MarkFinite() }

// Start checks the stream's policies and senders against what the source reads. A source calls
// it once it is connected and before it consumes anything, and returns the error if there is one.
func (o *Outlet[T]) Start(ctx context.Context, reads delegate.Subscription) error {
	return o.engine().Start(ctx, reads)
}

// StartQueue is Start for a broker that takes messages back. It returns the place for the notes of
// [Lane.GuardQueue]: the one that it is given, or if that is nil, the first that [SeekFiles] finds.
func (o *Outlet[T]) StartQueue(ctx context.Context, reads delegate.Subscription, notes Files) (Files, error) {
	reads.Requeues = true
	err := o.Start(SeekFiles(ctx, func(found Files) {
		if notes == nil {
			notes = found
		}
	}), reads)
	return notes, err
}

// Open returns a new lane, which lasts until it is revoked or the source is drained. Its Progress
// should by then give the position that it starts from. Open does not block.
func (o *Outlet[T]) Open(info lane.Info) *Lane[T] { return (*Lane[T])(o.engine().Open(info)) }

// Go runs f on a goroutine that may push, and that [Outlet.Drain] waits for. f must return once
// the source's context has ended. A lane that is pushed to in this way cannot be rewound.
func (o *Outlet[T]) Go(f func()) { o.engine().Go(f) }

// Flush asks the operators to pass on what they hold, such as open batches. A source calls
// it when it can deliver nothing more until some elements are settled. It does not block.
func (o *Outlet[T]) Flush() { o.engine().Flush() }

// Suspend keeps every step of the run from starting, queued elements included, until resume is
// called. Steps that have started go on. A source calls it when it cannot tell whether it still
// owns its lanes. If it turns out not to, it revokes them before it resumes.
func (o *Outlet[T]) Suspend() (resume func()) { return o.engine().Suspend() }

// Revoke ends lanes that the source no longer owns. Nothing more of theirs starts, their
// backoffs end, and their started work has up to timeout to finish. Then their contexts are
// cancelled, and whatever is settled later counts as abandoned. After Revoke, commit what was acked.
//
// No code of the user's runs on the calling goroutine, and none can keep Revoke for more than
// 100 ms past the timeout. It reports whether elements were still unfinished at the timeout, so
// that their sends may be unconfirmed.
func (o *Outlet[T]) Revoke(timeout time.Duration, lanes ...*Lane[T]) (cancelled bool) {
	return o.engine().Revoke(timeout, inlets(lanes)...)
}

// Lose is [Outlet.Revoke] with no time to finish, for lanes that may have another owner already. The
// listeners are given the reason [lane.Lost]. After Lose, commit nothing.
func (o *Outlet[T]) Lose(lanes ...*Lane[T]) { o.engine().Lose(inlets(lanes)...) }

// Checkpoint makes the outputs, the state and the position of some lanes durable together, or not
// at all. It holds back their intake, flushes the operators and waits until their elements have
// finished. Then the listeners prepare, save makes the position durable, and the listeners commit.
//
// If ctx ends before the elements have finished, nothing has happened and the lanes go on. After
// any later failure the listeners abort, and the lanes are rewound. For a source that makes
// checkpoints, a message is finished only once a checkpoint has covered its ack.
func (o *Outlet[T]) Checkpoint(ctx context.Context, save func(context.Context) error, lanes ...*Lane[T]) error {
	return o.engine().Checkpoint(ctx, save, inlets(lanes)...)
}

// NeedsCheckpoints reports whether a listener has state that a checkpoint must cover. If none has, a
// source may commit any messages that are finished, without holding back their lanes.
func (o *Outlet[T]) NeedsCheckpoints() bool { return o.engine().NeedsCheckpoints() }

// KeepStores returns the stores of the operators that are a [lane.Keeper]. A source that calls it, before
// [Outlet.Start], gives each lane a [lane.Storage] for them, and makes checkpoints if there are any.
func (o *Outlet[T]) KeepStores() []lane.Store { return o.engine().KeepStores() }

// Finish is the first part of [Outlet.Drain], and leaves the lanes open for a last checkpoint. If
// that is aborted, the lanes are rewound, and Finish may be called again. Calls of the two must not overlap.
func (o *Outlet[T]) Finish() { o.engine().Finish() }

// Drain waits until nothing more is pushed, flushes the operators, and waits until every element
// is settled or the grace period is over. After it, no element is acked. It reports whether the
// grace period ran out, so that sends may still be unconfirmed.
func (o *Outlet[T]) Drain() (expired bool) { return o.engine().Drain() }

// Fail ends the subscription with err. This is how a broker's nack emits. A nil error does nothing.
func (o *Outlet[T]) Fail(err error) { o.engine().Fail(err) }

// Report says that the source cannot work at present, because of err, and is trying again.
// The error is logged and shown in the stream's status. A nil error withdraws it.
func (o *Outlet[T]) Report(err error) { o.engine().Report(err) }

// Log writes to the stream's logger. Lines are rate-limited by message, which must be a constant.
func (o *Outlet[T]) Log(level slog.Level, message string, attrs ...slog.Attr) {
	o.engine().Log(level, message, attrs...)
}

// Lane is a source's side of an ordered sequence of messages. See [Outlet.Open].
type Lane[T any] engine.Inlet[T]

func (l *Lane[T]) engine() *engine.Inlet[T] { return (*engine.Inlet[T])(l) }

func inlets[T any](lanes []*Lane[T]) []*engine.Inlet[T] {
	all := make([]*engine.Inlet[T], len(lanes))
	for i, l := range lanes {
		all[i] = l.engine()
	}
	return all
}

// Feed runs feed on a goroutine that [Outlet.Drain] waits for. feed pushes the lane's messages,
// from the first unfinished one on, and returns when Push returns false, [Lane.Done] closes or
// the input ends.
//
// After a rewind feed is called again, even during Drain. By then its last call has returned,
// every message that it pushed is settled, and Done and Context are new.
func (l *Lane[T]) Feed(feed func()) { l.engine().Feed(feed) }

// Rewind is the Rewind of [lane.Lane], for the source's own use.
func (l *Lane[T]) Rewind() { l.engine().Rewind() }

// Stall counts the lane as kept from receiving until resume is called. A source calls it while it
// holds back messages that the broker has, as for lack of memory. The time in Push, and the time
// of a problem given to [Outlet.Report], are counted anyway.
func (l *Lane[T]) Stall() (resume func()) { return l.engine().Stall() }

// Push runs an element through the stream on the calling goroutine, and blocks for as long
// as the steps do, or the stream is paused. Calls on one lane must not overlap.
//
// It returns false if the lane takes no more elements. This one was then not started, and
// its origin is not called.
func (l *Lane[T]) Push(value T, d *Delivery, origin Origin) bool {
	return (*engine.Inlet[T])(l).Push(value, (*engine.Delivery)(d), origin)
}

// Done returns a channel that closes when the lane takes no more elements.
func (l *Lane[T]) Done() <-chan struct{} { return l.engine().Done() }

// Context returns the context that the lane's steps run under. It outlives [Lane.Done] by
// the grace period or the timeout of a revocation.
func (l *Lane[T]) Context() context.Context { return l.engine().Context() }

// Origin is a source's record of one message.
type Origin = interface {
	// Settled is called exactly once, from any goroutine, with what became of the message.
	// Only an outcome that is Acked may be committed. [alo.Nacked] asks for the broker's own
	// nack: a log calls [Outlet.Fail], and a queue does what [NackMode.For] says.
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

// RelayedOrigin is an [Origin] whose message is an element of another stream. Its lineage and its
// transaction are then that element's.
type RelayedOrigin interface {
	Origin
	// Outer returns that element, or nil if there is none.
	Outer() alo.Handle
}

// Delivery is room for the stream's state of one element. A source embeds it in its
// [Origin], and allocates those by the slab. The zero value is ready; it must not be reused.
type Delivery engine.Delivery
