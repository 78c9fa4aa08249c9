package broker

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/ctxkey"
	"github.com/aloestream/aloe/internal/engine"
)

// ErrInDoubt is for the save of [Outlet.Checkpoint] to return if its lanes end before it knows how it has
// gone. The listeners then neither commit nor abort, and learn which it was from the next lane.Opened.
var ErrInDoubt = engine.ErrInDoubt

// SourceOption describes a source to stream.FromSource.
type SourceOption func(*engine.Facts)

// Transactional says that the source commits what the stream writes for a message together with
// that message. It makes [OnFailure] work in the steps after it. Such a source also sets Commits
// in what it gives to [Outlet.Start].
func Transactional() SourceOption { return func(f *engine.Facts) { f.Transactional = true } }

// Joiner is a [Sender] that can write inside a source's transactions. After an exactly-once source,
// any other is refused at the start, unless its step has stream.AtLeastOnce.
type Joiner interface {
	// Destination describes the sender's broker. It is called after Check.
	Destination() delegate.Destination
}

// Origins appends the origins of the messages behind the element that ctx belongs to. There are several
// for a batch, one may come more than once, and a message without an [Origin] counts as nil. So a sender
// can find out which transaction a write belongs in.
func Origins(ctx context.Context, origins []Origin) []Origin { return engine.Origins(ctx, origins) }

// PushFailed is [Lane.Push] for a message that goes to the policies with err, without running any step.
// It is for one that was evicted, or convicted of a crash, in a transaction that was then aborted.
func (l *Lane[T]) PushFailed(d *Delivery, origin Origin, err error) bool {
	return l.engine().PushFailed((*engine.Delivery)(d), origin, err)
}

// Repeatable reports whether the call that ctx belongs to is made again if its message is delivered
// again. An inbox's handler is not, so an aborted transaction would lose what that has written in it.
func Repeatable(ctx context.Context) bool { return ctx.Value(ctxkey.Once{}) == nil }

// OnFailure has undo called if the attempt that ctx belongs to fails, before the policies hear of that.
// An attempt is one call of a delegator, or of a step after a [Transactional] source. For any other
// context OnFailure does nothing.
func OnFailure(ctx context.Context, undo func()) { engine.OnFailure(ctx, undo) }
