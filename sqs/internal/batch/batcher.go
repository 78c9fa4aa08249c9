// Package batch gathers messages, or acks, into requests that take several at a time.
package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Limits are the limits of a [Batcher]. All must be positive.
type Limits struct {
	// Entries and Bytes bound one request. An entry that is larger than Bytes goes alone.
	Entries, Bytes int
	// Requests is how many may be in flight at once.
	Requests int
	// Timeout is how long an entry is tried, and one request may take a third of that. Then the entry
	// fails with [broker.ErrUnconfirmed].
	Timeout time.Duration
}

// Request makes one request. It returns an error if the request fails as a whole. Otherwise it calls
// answer with the index of each entry and what the broker has said to that, before it returns.
type Request[M, R any] func(ctx context.Context, entries []M, answer func(index int, result R, err error)) error

// answer is what a broker has said to one entry.
type answer[R any] struct {
	result R
	err    error
}

var errLeftOut = errors.New("the broker's answer to a request leaves out one of its entries")

// Batcher gathers messages, or acks, into the requests of a broker that takes several at a time and
// answers for each. It is safe for concurrent use, and has goroutines only while requests are in flight.
//
// An entry leaves at once if nothing is in flight. Otherwise it waits until a request is full or the
// others have ended, so there is no timer. Entries with the same key are never in two requests at once.
//
// What fails as unavailable is tried again until the timeout. If a whole request is refused as bad
// data, each of its entries is tried alone. So no entry is blamed for another.
type Batcher[M, R any] struct {
	limits  Limits
	request Request[M, R]
	ctx     context.Context // ends when Close has run out of time
	cancel  context.CancelFunc
	pending broker.Budget // has the weights of the entries that have no answer
	workers sync.WaitGroup

	mu       sync.Mutex
	queue    []entry[M, R]
	inFlight int
	busy     map[string]bool // the keys that are in flight
	closed   bool
}

type entry[M, R any] struct {
	value    M
	key      string
	size     int
	once     bool  // see SendOnce
	weight   int64 // its share of pending
	deadline time.Time
	promise  broker.Promise[R]
}

// New returns a batcher, which must be closed.
func New[M, R any](limits Limits, request Request[M, R]) *Batcher[M, R] {
	b := &Batcher[M, R]{limits: limits, request: request, busy: map[string]bool{}}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Send adds an entry of the given size, and resolves the promise with its answer. key is "" if its order
// does not matter. Send blocks while twice as many entries are pending as can be in flight, until ctx ends.
func (b *Batcher[M, R]) Send(ctx context.Context, m M, key string, size int, promise broker.Promise[R]) {
	b.awaitRoom(ctx, entry[M, R]{value: m, key: key, size: size, promise: promise})
}

// SendOnce is Send for an entry whose second copy the broker would drop as a duplicate. If it overtook an entry
// that failed, sending it again could not mend the order. So it shares no request with an earlier entry of its key.
func (b *Batcher[M, R]) SendOnce(ctx context.Context, m M, key string, size int, promise broker.Promise[R]) {
	b.awaitRoom(ctx, entry[M, R]{value: m, key: key, size: size, once: key != "", promise: promise})
}

func (b *Batcher[M, R]) awaitRoom(ctx context.Context, e entry[M, R]) {
	if err := b.pending.WaitBelow(ctx, int64(2*b.limits.Requests*b.limits.Entries)); err != nil {
		e.promise.Resolve(*new(R), delegate.Unavailable(err))
		return
	}
	b.enqueue(e)
}

// Add is Send for a caller that has its own bound, and must not block.
func (b *Batcher[M, R]) Add(m M, key string, promise broker.Promise[R]) {
	b.enqueue(entry[M, R]{value: m, key: key, promise: promise})
}

func (b *Batcher[M, R]) enqueue(e entry[M, R]) {
	e.deadline = time.Now().Add(b.limits.Timeout)
	b.mu.Lock()
	closed := b.closed
	if !closed {
		// One that needs a request of its own counts as a full one, or more would wait than can leave within the timeout.
		sameKey := func(other entry[M, R]) bool { return other.key == e.key }
		if e.weight = 1; e.once && (b.busy[e.key] || slices.ContainsFunc(b.queue, sameKey)) {
			e.weight = int64(b.limits.Entries)
		}
		b.pending.Take(e.weight)
		b.queue = append(b.queue, e)
		b.dispatch()
	}
	b.mu.Unlock()
	if closed {
		e.promise.Resolve(*new(R), stream.ErrSenderClosed)
	}
}

// Close refuses further entries, and waits up to [broker.CloseTimeout] for the pending ones. What is left
// fails with stream.ErrSenderClosed. It may be called more than once.
func (b *Batcher[M, R]) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	defer b.cancel()
	defer time.AfterFunc(broker.CloseTimeout, b.cancel).Stop()
	b.workers.Wait()
}

// dispatch starts the requests that are due. The mutex is held.
func (b *Batcher[M, R]) dispatch() {
	for batch := b.take(); batch != nil; batch = b.take() {
		b.workers.Go(func() { b.work(batch) })
	}
}

// work makes requests for as long as one is due. That saves growing a new stack for each.
func (b *Batcher[M, R]) work(batch []entry[M, R]) {
	for batch != nil {
		b.complete(slices.Clone(batch))
		b.mu.Lock()
		for _, e := range batch {
			delete(b.busy, e.key)
		}
		b.inFlight--
		batch = b.take()
		b.dispatch()
		b.mu.Unlock()
	}
}

// take removes the entries of the next request from the queue, or returns nil if none is due.
func (b *Batcher[M, R]) take() []entry[M, R] {
	if b.inFlight >= b.limits.Requests {
		return nil
	}
	due := b.due(make([]int, 0, 16))
	if len(due) == 0 {
		return nil
	}
	batch := make([]entry[M, R], len(due))
	kept, end := 0, due[len(due)-1]+1
	for i, e := range b.queue[:end] {
		if taken := i - kept; due[taken] == i {
			batch[taken] = e
		} else {
			b.queue[kept], kept = e, kept+1
		}
	}
	b.queue = slices.Delete(b.queue, kept, end)
	for _, e := range batch {
		if e.key != "" {
			b.busy[e.key] = true
		}
	}
	b.inFlight++
	return batch
}

// due appends the places in the queue of the next request's entries. It returns nil if they are to wait for more.
func (b *Batcher[M, R]) due(places []int) []int {
	var ended []string // the keys of which the request takes no more
	size := 0
	for i := range b.queue {
		switch e := &b.queue[i]; {
		case b.busy[e.key] || slices.Contains(ended, e.key):
		case e.once && slices.ContainsFunc(places, func(j int) bool { return b.queue[j].key == e.key }):
			ended = append(ended, e.key)
		case len(places) > 0 && size+e.size > b.limits.Bytes:
			return places
		default:
			if places, size = append(places, i), size+e.size; len(places) == b.limits.Entries {
				return places
			}
		}
	}
	if b.inFlight > 0 {
		return nil
	}
	return places
}

// complete gives every entry of the batch its answer.
func (b *Batcher[M, R]) complete(batch []entry[M, R]) {
	ctx, cancel := context.WithDeadline(b.ctx, batch[len(batch)-1].deadline)
	defer cancel()
	backoff, cause := broker.Backoff{First: 50 * time.Millisecond, Longest: time.Second}, context.DeadlineExceeded
	for ctx.Err() == nil {
		var err error
		if batch, err = b.attempt(ctx, batch); len(batch) == 0 {
			return
		}
		if ctx.Err() == nil {
			cause = err
		}
		broker.Sleep(ctx.Done(), backoff.Next())
	}
	err := delegate.Unavailable(fmt.Errorf("%w within %v: %w", broker.ErrUnconfirmed, b.limits.Timeout, cause))
	if b.ctx.Err() != nil {
		err = stream.ErrSenderClosed
	}
	for _, e := range batch {
		b.resolve(e, answer[R]{err: err})
	}
}

// attempt makes one request. It returns the entries that are to be tried again, and why.
func (b *Batcher[M, R]) attempt(ctx context.Context, batch []entry[M, R]) (again []entry[M, R], cause error) {
	values := make([]M, 0, len(batch))
	batch = slices.DeleteFunc(batch, func(e entry[M, R]) bool {
		if e.promise.Series().Broken() {
			b.resolve(e, answer[R]{err: broker.ErrUnsent})
			return true
		}
		values = append(values, e.value)
		return false
	})
	if len(batch) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, b.limits.Timeout/3)
	defer cancel()
	answers := slices.Repeat([]answer[R]{{err: errLeftOut}}, len(batch))
	err := b.request(ctx, values, func(i int, result R, err error) {
		if i >= 0 && i < len(answers) {
			answers[i] = answer[R]{result, err}
		}
	})
	if errors.Is(err, delegate.ErrBadData) && len(batch) > 1 {
		for i := range batch {
			b.complete(batch[i : i+1])
		}
		return nil, nil
	}
	if err != nil {
		answers = slices.Repeat([]answer[R]{{err: err}}, len(batch))
	}
	for i, e := range batch {
		switch a := answers[i]; {
		case a.err == nil || errors.Is(a.err, delegate.ErrBadData) || errors.Is(a.err, delegate.ErrConfig):
			b.resolve(e, a)
		case e.overtakenIn(batch[i+1:], answers[i+1:]):
			// Only the stream can mend the order, by sending the later ones again after this one.
			b.resolve(e, answer[R]{err: fmt.Errorf("%w: %w", broker.ErrSharedRefusal, a.err)})
		default:
			again, cause = append(again, e), a.err
		}
	}
	return again, cause
}

// overtakenIn reports whether the broker has taken one of the later entries that had to stay behind e.
func (e entry[M, R]) overtakenIn(later []entry[M, R], answers []answer[R]) bool {
	series := e.promise.Series()
	for i, other := range later {
		if e.key != "" && series != nil && other.key == e.key && other.promise.Series() == series && answers[i].err == nil {
			return true
		}
	}
	return false
}

func (b *Batcher[M, R]) resolve(e entry[M, R], a answer[R]) {
	e.promise.Resolve(a.result, a.err)
	b.pending.Release(e.weight)
}
