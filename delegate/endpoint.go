package delegate

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// Endpoint is somewhere that a source message can be moved to, on any broker. The senders
// of the kafka and mqtt packages make them.
type Endpoint interface {
	// Destination describes the endpoint, without blocking. Its Cluster may be empty until
	// Check has succeeded.
	Destination() Destination

	// Check is called before anything is consumed. It fails if the destination is missing
	// or cannot be reached.
	Check(ctx context.Context) error

	// Send starts sending the key, value and headers of m, and those of [alo.Propagated].
	// It calls done exactly once, from any goroutine, when the broker has confirmed or
	// refused them; done does not block. Messages keep the order of the calls. Send may
	// block while too much is in flight, until ctx ends.
	//
	// An error counts as [ErrUnavailable] unless it is marked otherwise, and the stream then
	// sends m again later. If m is too large, Send tries again with [Shrink] before it
	// gives up with [BadData].
	Send(ctx context.Context, m alo.Message, done func(error))
}

// Destination describes an [Endpoint], so that mistakes can be found at start-up.
type Destination struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	// Server is the broker's host name as it was configured, for metrics and traces. It may be empty.
	Server string
	// Cluster tells brokers of one system apart, in a form that is up to their adapter.
	Cluster string
	Topic   string
	// NoHeaders is set if a subscriber does not get the headers back, so that the count of
	// attempts cannot travel with a message.
	NoHeaders bool
	// Delays is set if a subscriber can wait until a message is due.
	Delays bool
	// AtLeastOnce is set by [AtLeastOnce].
	AtLeastOnce bool
}

// AtLeastOnce returns the endpoint for use in an exactly-once stream whose transactions it cannot
// join, because it is on another cluster or broker. Its letters may then be repeated.
func AtLeastOnce(e Endpoint) Endpoint {
	if e == nil {
		return nil // the policy reports it
	}
	return atLeastOnce{e}
}

type atLeastOnce struct{ Endpoint }

func (e atLeastOnce) Destination() Destination {
	to := e.Endpoint.Destination()
	to.AtLeastOnce = true
	return to
}

// Subscription describes what a stream consumes, so that mistakes can be found at start-up.
type Subscription struct {
	// Reads reports whether a message sent to the destination would come back to this
	// subscription. Nil means never.
	Reads func(Destination) bool
	// Waits reports whether the subscription waits for due times on a destination that it
	// reads. Nil means never.
	Waits func(Destination) bool
	// Commits is set for an exactly-once subscription. It reports whether what is sent to the
	// destination commits together with the message that it was sent for.
	Commits func(Destination) bool
	// Requeues is set if the broker takes a nacked message back, as [Requeue] needs.
	Requeues bool
	// NoHeaders is set if received messages have no headers.
	NoHeaders bool
}
