// Package inbox keeps the messages that a broker has pushed, until it is told about them.
// It does not link the client, so its tests run in virtual time.
package inbox

import (
	"cmp"
	"context"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// Queue is a whole source for a queue broker that pushes messages down a connection, and takes
// back the unanswered ones when that ends. D is the client library's type of message.
//
// Each connection is one lane. The queue feeds it through the crash guard, rewinds it from memory,
// waits out the delays of nacks, and flushes the operators when the window is full. No answer
// ever goes to a later connection, where the message's number would mean a different one.
type Queue[T, D any] struct {
	// Info describes the lanes. The queue sets its Progress.
	Info lane.Info
	// Window is how many unanswered messages the broker lets a consumer have.
	Window int
	OnNack broker.NackMode
	// CrashNotes is where the crash guard keeps its notes. If it is nil, that is the stream's dead-letter directory.
	CrashNotes broker.Files
	// Connect starts a consumer on a new connection. After the first, it is called until it succeeds.
	Connect func(context.Context) (Consumer[T, D], error)
}

// Consumer is one connection of a [Queue]. Its methods are called one at a time.
type Consumer[T, D any] interface {
	// Deliveries returns the channel of the messages, which closes when the consumer is lost.
	Deliveries() <-chan D
	// Lost then says why.
	Lost() error
	// Take returns the adapter's record of a delivery.
	Take(D) Message[T]
	// Tell sends an answer, without blocking. With andEarlier, an ack also stands for all earlier
	// messages that have had no answer.
	Tell(m Message[T], a Answer, andEarlier bool)
	// Close waits until the broker has the answers, and disconnects.
	Close()
}

// Message is an adapter's record of a message of a [Queue].
type Message[T any] interface {
	// Value returns what the steps get, in memory that they may write to.
	Value() T
	// Message returns the message as it was received.
	Message() alo.Message
	// Worn reports whether the message is so near the broker's limit of deliveries that it must be renewed, and not run.
	Worn() bool
	// Renew replaces a worn message with a copy whose count starts afresh. It is called for one message at a time,
	// in their order, and calls answer once, from any goroutine. After None the message runs after all.
	Renew(answer func(Answer))
	// Requeue is called when the delay of a nack is over. It calls answer once, from any goroutine.
	Requeue(answer func(Answer))
}

// Answer is what the broker is told about a message of a [Queue].
type Answer uint8

// The answers.
const (
	None    Answer = iota // nothing yet
	Ack                   // it is finished
	Requeue               // deliver it again
	Reject                // dead-letter or discard it
)

// Consume is the body of the [broker.Source]. The stream's checks come before the first connection, since
// a prefetch would cost its messages a delivery.
func (q Queue[T, D]) Consume(ctx context.Context, out *broker.Outlet[T], reads func(delegate.Destination) bool) error {
	var c Consumer[T, D]
	connect := func() (err error) { c, err = q.Connect(ctx); return err }
	notes, err := out.StartQueue(ctx, delegate.Subscription{Reads: reads}, q.CrashNotes)
	if q.CrashNotes = notes; err == nil {
		err = connect()
	}
	for backoff := new(broker.Backoff); err == nil; {
		lost := q.serve(ctx, out, c)
		if err = ctx.Err(); err == nil {
			err = out.Reconnect(ctx, backoff, delegate.Unavailable(lost), connect)
		}
	}
	return cmp.Or(ctx.Err(), err)
}

// serve runs the lane of one connection until ctx has ended and the lane is drained, or until the
// connection is lost. It closes the connection.
func (q Queue[T, D]) serve(ctx context.Context, out *broker.Outlet[T], c Consumer[T, D]) (lost error) {
	defer c.Close()
	in := openInbox(out, q.Info, q.Window, q.OnNack, q.CrashNotes)
	defer in.tellAnswers(c.Tell) // a consumer that the broker has cancelled may still answer too
	defer in.close()
	go in.renewWorn(ctx)
	drained := make(chan struct{})
	defer context.AfterFunc(ctx, func() { out.Drain(); close(drained) })()
	for deliveries, tell := c.Deliveries(), c.Tell; ; {
		select {
		case d, open := <-deliveries:
			if !open {
				out.Lose(in.lane)
				return c.Lost()
			}
			in.add(c.Take(d))
		case <-in.answerable:
			in.tellAnswers(tell)
		case <-drained:
			return nil
		}
	}
}
