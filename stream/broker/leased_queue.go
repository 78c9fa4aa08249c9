package broker

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/lane"
)

// LeasedQueue is a queue that is polled, and that hides each message it hands out until a lease ends or
// the message is deleted. An adapter describes the protocol in these fields, and [LeasedQueue.Consume]
// is then the rest of its [Source]. All fields are required unless they say otherwise.
type LeasedQueue[T any] struct {
	// Info describes the lanes. Consume adds their Progress.
	Info lane.Info
	// Lanes is how many groups of messages are pushed at once. It is 1 unless the queue is Ordered.
	Lanes int
	// Ordered is set if the broker keeps the order of each [Leased.Group], and hands out no more of a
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
	// OnNack is NackEmit or NackRequeue.
	OnNack NackMode
	// CrashNotes is where the crash guard keeps its notes. If it is nil, that is the stream's dead-letter directory.
	CrashNotes Files

	// Receive returns up to n messages, and may wait a short while for the first. It needs a timeout of
	// its own: a stop waits for it, since a poll that is given up could still take messages.
	Receive func(ctx context.Context, n int) ([]Leased[T], error)
	// Delete removes messages by their receipts. An answer of bad data says that its receipt is no longer valid.
	Delete BatchRequest[string, struct{}]
	// Extend sets when leases end, and answers as Delete does.
	Extend BatchRequest[Extension, struct{}]
	// Backlog, if set, returns about how many messages the broker has that are not leased. It is called every 15 s.
	Backlog func(context.Context) (int64, error)
	// Replace, if set, is offered each message that is going back to the broker through no fault of its own.
	// If the broker is close to giving the message up, it sends a copy whose count of deliveries starts
	// afresh, calls done with the outcome, and returns true. The message is then deleted.
	Replace func(ctx context.Context, m T, done func(error)) bool

	// Clone returns a copy of a received value, which a step may write to.
	Clone func(T) T
	// Source returns a received value as [Origin] does, with an ID that is the same at each delivery.
	Source func(T) alo.Message
}

// Leased is a message that a [LeasedQueue] has handed out.
type Leased[T any] struct {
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

// leaseRequestTimeout is how long a delete or an extension is tried before its failure is shown.
const leaseRequestTimeout = 15 * time.Second

// leaseConsumer is one subscription to a leased queue.
type leaseConsumer[T any] struct {
	*LeasedQueue[T]
	out        *Outlet[T]
	lanes      []*leaseLane[T]
	deletes    *Batcher[string, struct{}]
	extensions *Batcher[Extension, struct{}]
	changed    Signal       // wakes the loop that polls
	backlog    atomic.Int64 // -1 if it is not known

	mu       sync.Mutex // comes before a batcher's
	leases   map[string]*lease[T]
	groups   map[string]*leaseGroup[T] // those that have waiting messages or a lane
	ready    []*leaseGroup[T]          // those that have waiting messages and no lane, oldest first
	received int64                     // counts the messages, and so numbers them
	prefetch Prefetch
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
// Nor does a rewind, which is served from memory. It reads ahead only as far as a [Prefetch] allows, and
// hands back what is unfinished at the end.
func (q *LeasedQueue[T]) Consume(ctx context.Context, out *Outlet[T], reads delegate.Subscription) error {
	files := q.CrashNotes
	if err := out.startQueue(ctx, reads, &files); err != nil {
		return err
	}
	limits := BatchLimits{Entries: q.PerRequest, Bytes: 1, Requests: q.Requests, Timeout: leaseRequestTimeout}
	c := &leaseConsumer[T]{
		LeasedQueue: q, out: out, deletes: NewBatcher(limits, q.Delete), extensions: NewBatcher(limits, q.Extend),
		changed: NewSignal(), leases: map[string]*lease[T]{}, groups: map[string]*leaseGroup[T]{},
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
		return fault.Mark(fmt.Errorf("%s: the last acks did not reach %q, so their messages will be delivered again: %w",
			q.Info.System, q.Info.Topic, err), fault.Unavailable)
	}
	return ctx.Err()
}

// watchBacklog samples the queue's length for the stream's status.
func (c *leaseConsumer[T]) watchBacklog(ctx context.Context) {
	const every = 15 * time.Second
	for again := c.Backlog != nil; again; again = Sleep(ctx.Done(), every) {
		n, err := c.Backlog(ctx)
		if err != nil || c.Ordered { // An ordered queue counts the groups that nobody can receive.
			n = -1
		}
		c.backlog.Store(n)
	}
}
