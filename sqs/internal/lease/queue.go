// Package lease consumes a queue that is polled, and keeps each message hidden until it is finished.
// It makes no request itself, so its tests run in virtual time.
package lease

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs/internal/batch"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// Queue is a queue that is polled, and that hides each message it hands out until a lease ends or
// the message is deleted. These fields describe the protocol, and [Queue.Consume]
// is then the rest of its [broker.Source]. All fields are required unless they say otherwise.
type Queue[T any] struct {
	// Info describes the lanes. Consume adds their Progress.
	Info lane.Info
	// Lanes is how many groups of messages are pushed at once. It is 1 unless the queue is Ordered.
	Lanes int
	// Ordered is set if the broker keeps the order of each [Message.Group], and hands out no more of a
	// group while some of it is leased.
	Ordered bool
	// Lease is how long Receive and each renewal hide a message. It is renewed after a third of that.
	Lease time.Duration
	// PerPoll is the most messages that one Receive asks for, and PerRequest the most entries of a Delete or
	// an Extend. Requests is how many calls of each of the three may be in flight.
	PerPoll, PerRequest, Requests int
	// MaxMessages and MaxBytes bound the messages that have been received and are not yet deleted.
	// Each counts as twice its size, since the steps get a copy, plus 2 KiB.
	MaxMessages, MaxBytes int
	// OnNack is broker.NackEmit or broker.NackRequeue.
	OnNack broker.NackMode
	// CrashNotes is where the crash guard keeps its notes. If it is nil, that is the stream's dead-letter directory.
	CrashNotes broker.Files

	// Receive returns up to n messages, and may wait a short while for the first. It needs a timeout of
	// its own: a stop waits for it, since a poll that is given up could still take messages.
	Receive func(ctx context.Context, n int) ([]Message[T], error)
	// Delete removes messages by their receipts. An answer of bad data says that its receipt is no longer valid.
	Delete batch.Request[string, struct{}]
	// Extend sets when leases end, and answers as Delete does.
	Extend batch.Request[Extension, struct{}]
	// Backlog, if set, returns about how many messages the broker has that are not leased. It is called every 15 s.
	Backlog func(context.Context) (int64, error)
	// Replace, if set, is offered each message that is going back to the broker through no fault of its own.
	// If the broker is close to giving the message up, it sends a copy whose count of deliveries starts
	// afresh, calls done with the outcome, and returns true. The message is then deleted.
	Replace func(ctx context.Context, m T, done func(error)) bool

	// Clone returns a copy of a received value, which a step may write to.
	Clone func(T) T
	// Source returns a received value as [broker.Origin] does, with an ID that is the same at each delivery.
	Source func(T) alo.Message
}

// Message is a message that a [Queue] has handed out.
type Message[T any] struct {
	Value T
	// Receipt names this delivery.
	Receipt string
	// Group is what the message keeps its order in. It counts only if the queue is Ordered.
	Group string
}

// Extension asks for a lease to end after the given time from now. Zero hands the message back.
type Extension struct {
	Receipt string
	For     time.Duration
}

// requestTimeout is how long a delete or an extension is tried before its failure is shown.
const requestTimeout = 15 * time.Second

// consumer is one subscription to a leased queue.
type consumer[T any] struct {
	*Queue[T]
	out        *broker.Outlet[T]
	lanes      []*leaseLane[T]
	deletes    *batch.Batcher[string, struct{}]
	extensions *batch.Batcher[Extension, struct{}]
	changed    broker.Signal // wakes the loop that polls
	backlog    atomic.Int64  // -1 if it is not known

	mu       sync.Mutex // comes before a batcher's
	leases   map[string]*lease[T]
	groups   map[string]*group[T] // those that have waiting messages or a lane
	ready    []*group[T]          // those that have waiting messages and no lane, oldest first
	received int64                // counts the messages, and so numbers them
	prefetch broker.Prefetch
	// These count the leases by their stage, and the bytes of all.
	waiting, finished, bytes int
	// pushes counts the pushes that have returned.
	pushes int64
	polls  pollState
	// deleteErr is set from a delete that failed until one gets an answer. Nothing is polled meanwhile.
	deleteErr error
}

// Consume runs the start-up checks, and then pushes the queue's messages until ctx ends.
//
// It renews the lease of every message that it has, so a slow step, a retry or a hold costs no delivery.
// Nor does a rewind, which is served from memory. It reads ahead only as far as a [broker.Prefetch] allows, and
// hands back what is unfinished at the end.
func (q *Queue[T]) Consume(ctx context.Context, out *broker.Outlet[T], reads delegate.Subscription) error {
	files, err := out.StartQueue(ctx, reads, q.CrashNotes)
	if err != nil {
		return err
	}
	limits := batch.Limits{Entries: q.PerRequest, Bytes: 1, Requests: q.Requests, Timeout: requestTimeout}
	c := &consumer[T]{
		Queue: q, out: out, deletes: batch.New(limits, q.Delete), extensions: batch.New(limits, q.Extend),
		changed: broker.NewSignal(), leases: map[string]*lease[T]{}, groups: map[string]*group[T]{},
	}
	c.backlog.Store(-1)
	c.openLanes(files)

	var upkeep, polls sync.WaitGroup
	drained := make(chan struct{})
	upkeep.Go(func() { c.renewLeases(drained) })
	upkeep.Go(func() { c.watchBacklog(ctx) })
	polls.Go(func() { c.keepPolling(ctx) })
	<-ctx.Done()
	out.Drain()
	for _, l := range c.lanes {
		l.guard.Close()
	}
	polls.Wait() // A poll that is still open would take what is handed back.
	close(drained)
	upkeep.Wait()
	if err := c.handBackAll(context.WithoutCancel(ctx)); err != nil {
		return delegate.Unavailable(fmt.Errorf("%s: the last acks did not reach %q, so their messages will be delivered again: %w",
			q.Info.System, q.Info.Topic, err))
	}
	return ctx.Err()
}

// watchBacklog samples the queue's length for the stream's status.
func (c *consumer[T]) watchBacklog(ctx context.Context) {
	const every = 15 * time.Second
	for again := c.Backlog != nil; again; again = broker.Sleep(ctx.Done(), every) {
		n, err := c.Backlog(ctx)
		if err != nil || c.Ordered { // An ordered queue counts the groups that nobody can receive.
			n = -1
		}
		c.backlog.Store(n)
	}
}
