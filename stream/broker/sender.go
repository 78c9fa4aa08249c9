package broker

import (
	"context"

	"github.com/aloestream/aloe/internal/engine"
)

// ErrSharedRefusal marks the refusal of a message that travelled with others, any of which
// may have been the cause. The stream sends such messages again in smaller and smaller groups,
// and only the verdict on one that was sent alone counts.
var ErrSharedRefusal = engine.ErrSharedRefusal

// Sender is a broker's side of stream.Send. It sends messages of type M, and its confirmations
// are of type R. It is used concurrently, and adds the headers of alo.Propagated.
//
// The error of a send counts as delegate.ErrUnavailable, unless the sender marks it otherwise.
type Sender[M, R any] interface {
	// Check is called before anything is consumed. It fails if the broker cannot be reached.
	Check(ctx context.Context) error

	// Send starts sending m. It calls done exactly once, from any goroutine, when the broker
	// has confirmed or refused it; done does not block. Messages keep the order of the calls.
	// Send may block while too much is in flight, until ctx ends.
	Send(ctx context.Context, m M, done func(R, error))

	// SendAlone sends m and waits for a verdict that is about m alone, or until ctx ends.
	SendAlone(ctx context.Context, m M) (R, error)

	// Address says where m goes.
	Address(m M) Address
}

// Address is where a message goes.
type Address = struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	Topic  string
	// Key is set if the message supersedes earlier ones with the same topic and key.
	// It is nil if their order does not matter.
	Key []byte
}
