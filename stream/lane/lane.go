// Package lane is the protocol in which sources, operators and senders speak about the life of a
// lane: an ordered sequence of a source's messages, such as one assignment of a Kafka partition
// or one MQTT connection.
//
// An operator that keeps state for each lane implements [Listener], and learns from [Of] which
// lane an element is on. Most programs do not need this package.
package lane

import (
	"context"
	"time"

	"github.com/aloestream/aloe/internal/ctxkey"
	"github.com/aloestream/aloe/stream/observe"
)

// Lane is one lane, from its [Opened] event to its [Closed] event. It can be a map key. When a
// partition is assigned again or rewound, it is a new Lane with the same [Info].
type Lane interface {
	// Info describes the lane.
	Info() Info

	// Stalled is a clock that runs while the lane is kept from receiving: by a pause, a hold,
	// a slow step or an outage of its source. A timeout can leave that time out by subtracting
	// two readings. The clock starts with the first call.
	Stalled() time.Duration

	// Rewind has the source deliver the lane again from its first unfinished message, without
	// leaving its group. It does not block: the lane takes nothing more, its queued elements are
	// given up, and it closes once its started work has finished. If the source cannot rewind,
	// the subscription ends with an error.
	Rewind()
}

// Of returns the lane of the element that ctx belongs to. It returns false outside a stream, and
// for an element that was made of those of several lanes.
func Of(ctx context.Context) (Lane, bool) {
	l, ok := ctx.Value(ctxkey.Lane{}).(Lane)
	return l, ok
}

// Info is what a source says about a lane that it opens.
type Info struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	// Server is the broker's host name as it was configured, for metrics and traces. It may be empty.
	Server string
	// Topic is what the lane reads, and Group the consumer group, if there is one.
	Topic, Group string
	// Partition is -1 on a broker that has none.
	Partition int32
	// Progress, if set, is called from any goroutine to learn how far the lane has come.
	Progress func() observe.Progress
	// KeepsNacked is set if a nacked message stays unfinished in the lane, as in a log. A queue
	// takes it back instead.
	KeepsNacked bool
	// Irreplaceable, if set, reports whether the source has unfinished messages that its broker will not
	// deliver again. While it has, a stop finishes the lane's queued elements and lets more be pushed,
	// until halfway through the grace period. It is called from any goroutine, and must not block.
	Irreplaceable func() bool
	// DeliveryLimit is set if a queue broker destroys a message after so many deliveries. No policy
	// then requeues a message on its last.
	DeliveryLimit int
	// Storage, if set, keeps the stores of the operators that are a [Keeper].
	Storage Storage
}
