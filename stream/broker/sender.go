package broker

import (
	"context"

	"github.com/aloestream/aloe/internal/engine"
)

// ErrSharedRefusal marks the refusal of a message that travelled with others, any of which
// may have been the cause. The stream sends such messages again in smaller and smaller groups,
// and only the verdict on one that was sent alone counts.
var ErrSharedRefusal = engine.ErrSharedRefusal

// ErrUnsent is the error of a message that was kept back because its [Series] is broken. It
// matches [ErrSharedRefusal], so the message is sent again in its turn.
var ErrUnsent = engine.ErrUnsent

// Sender is a broker's side of stream.Send. It sends messages of type M, and its confirmations
// are of type R. It is used concurrently, and adds the headers of alo.Propagated.
//
// The error of a send counts as delegate.ErrUnavailable, unless the sender marks it otherwise.
// A sender that takes part in checkpoints also implements lane.Listener.
type Sender[M, R any] interface {
	// Check is called before anything is consumed. It fails if the broker cannot be reached.
	Check(ctx context.Context) error

	// Send starts sending m, and resolves the promise, from any goroutine, when the broker has
	// confirmed or refused it. Messages keep the order of the calls, and through failures too if
	// the sender heeds the promise's Series. Send may block while too much is in flight, until ctx ends.
	Send(ctx context.Context, m M, promise Promise[R])

	// SendAlone sends m and waits for a verdict that is about m alone, or until ctx ends.
	SendAlone(ctx context.Context, m M) (R, error)

	// Address says where m goes.
	Address(m M) Address
}

// DiscardReporter is a [Sender] whose broker can confirm a message and say that it has discarded it.
// Such a send succeeds, but the stream logs a warning, and its observers see a failed operation.
type DiscardReporter[M, R any] interface {
	// Discarded returns why the broker discarded the confirmed message m, or nil if it did not.
	Discarded(m M, result R) error
}

// Promise takes the broker's answer to one send. Its methods are:
//
//	Resolve(result R, err error) // gives the answer, and breaks the series if that is an error
//	Series() *Series             // nil if the send is in no series
//	In(*Series) Promise[R]       // the same promise, in the given series
//
// Resolve does not block. The stream counts only its first call, so a sender may answer for its own
// timeout and then pass on the broker's late answer too. A Promise is a small value, and costs no allocation.
type Promise[R any] = engine.Promise[R]

// Series stands for sends that must arrive in order, such as those of one lane. The first failure
// breaks it for good, and what is sent again goes in a new series. Its methods are:
//
//	Broken() bool // a send of the series has failed
//	Break()       // says so before that send's promise is resolved
//
// A sender keeps order through a failure by failing the unwritten messages of a broken series with
// [ErrUnsent]. The zero value is ready, a nil *Series never breaks, and both are safe for concurrent use.
type Series = engine.Series

// NewPromise returns a promise that calls f with each answer, for a sender that is built on another.
// Such a sender puts it in the series of the promise that it was given.
func NewPromise[R any](f func(R, error)) Promise[R] { return engine.NewPromise(f) }

// Address is where a message goes.
type Address = struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	// Server is the broker's host name as it was configured, for metrics and traces. It may be empty.
	Server string
	Topic  string
	// Key is set if the message supersedes earlier ones with the same topic and key.
	// It is nil if their order does not matter.
	Key []byte
	// Tombstone is set if the message has no value, and so deletes its key.
	Tombstone bool
}
