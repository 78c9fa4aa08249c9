package stream

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// Batch gathers the elements of each lane into slices of up to size. A batch is passed on
// when it is full, when wait has passed since its first element, or when the source stops or
// can deliver nothing more until something is acked. To batch across lanes, put
// [Stream.Sequential] first.
//
// A batch is one element from here on, and settles all of its members: Retry runs it again,
// Skip skips it, and MoveTo moves every member. To find the members at fault, use [ConsumeBatches].
func Batch[T any](s Stream[T], size int, wait time.Duration) Stream[[]T] {
	return batching(s, "Batch", size, wait, func(_ engine.Env, next engine.Sink[[]T]) func(*engine.Sequence, engine.Members[T]) {
		return func(seq *engine.Sequence, p engine.Members[T]) {
			engine.Forward(seq, next, p.Values, engine.Join(p.Elements))
		}
	})
}

func batching[T, U any](s Stream[T], name string, size int, wait time.Duration, open func(engine.Env, engine.Sink[U]) func(*engine.Sequence, engine.Members[T])) Stream[U] {
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		b := &batcher[T]{sub: e.Sub, size: size, wait: wait, emit: open(e, next), open: map[*bin[T]]struct{}{}}
		b.backlog.Next = e.Flush
		return s.subscribe(e.Holding(b.flush, b.sweep), b.push)
	}).require(size > 0, "%s: the size %d is not positive", name, size).
		require(wait > 0, "%s: the wait %v is not positive", name, wait)
}

// batcher is a batching operator of one subscription.
type batcher[T any] struct {
	sub     *engine.Subscription
	size    int
	wait    time.Duration
	emit    func(*engine.Sequence, engine.Members[T])
	backlog engine.Backlog // counts the batches that are open or being emitted

	mu   sync.Mutex // taken after a bin's
	open map[*bin[T]]struct{}
}

// bin is where one lane's next batch gathers. The lane's goroutine emits a full one, and a
// timer's a late one.
type bin[T any] struct {
	out  *engine.Sequence
	turn syncx.Turn // held from taking a batch until it has been emitted

	mu      sync.Mutex
	members engine.Members[T]
	isOpen  bool
	number  int // of the open batch, so that a late timer leaves its successor alone
	last    int // the size of the last batch, as a guess at the next
	alarm   engine.Alarm
}

func newBin[T any](_ *batcher[T], seq *engine.Sequence) *bin[T] {
	return &bin[T]{out: seq.Child(), turn: syncx.NewTurn()}
}

func (b *batcher[T]) push(seq *engine.Sequence, v T, el *engine.Element) {
	bin := engine.LocalOf(seq, b, newBin)
	bin.mu.Lock()
	// Checked under the lock, so that a sweep either finds the element or is seen here.
	if el.Lane.Gone() {
		bin.mu.Unlock()
		seq.Abandon(el)
		return
	}
	if !bin.isOpen {
		b.begin(bin)
	}
	bin.members.Add(v, el)
	full, number := len(bin.members.Elements) >= b.size, bin.number
	bin.mu.Unlock()
	if full {
		b.close(bin, number, seq.Worker)
	}
}

func (b *batcher[T]) begin(bin *bin[T]) {
	bin.isOpen = true
	bin.number++
	bin.members = engine.Members[T]{Values: make([]T, 0, bin.last), Elements: make([]*engine.Element, 0, bin.last)}
	number := bin.number
	b.backlog.Add()
	bin.alarm = b.sub.After(b.wait, func() { b.close(bin, number, nil) })
	b.mu.Lock()
	b.open[bin] = struct{}{}
	b.mu.Unlock()
}

// close emits the batch with the given number, unless that has been done.
func (b *batcher[T]) close(bin *bin[T], number int, w *engine.Worker) {
	select {
	case bin.turn <- struct{}{}:
	default:
		w.Idly(func() { bin.turn <- struct{}{} })
	}
	defer bin.turn.Release()
	bin.out.Worker = w
	bin.mu.Lock()
	if !bin.isOpen || bin.number != number {
		bin.mu.Unlock()
		return
	}
	p := b.end(bin)
	bin.mu.Unlock()
	if p.KeepAdmitted(bin.out) {
		b.emit(bin.out, p)
	}
	b.backlog.Done()
}

func (b *batcher[T]) end(bin *bin[T]) engine.Members[T] {
	p := bin.members
	bin.members, bin.isOpen, bin.last = engine.Members[T]{}, false, len(p.Elements)
	bin.alarm.Cancel()
	b.mu.Lock()
	delete(b.open, bin)
	b.mu.Unlock()
	return p
}

func (b *batcher[T]) bins() []*bin[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.open))
}

func (b *batcher[T]) flush() {
	for _, bin := range b.bins() {
		bin.mu.Lock()
		bin.alarm.Ring()
		bin.mu.Unlock()
	}
	b.backlog.Flush()
}

func (b *batcher[T]) sweep() {
	for _, bin := range b.bins() {
		bin.mu.Lock()
		removed := bin.members.Remove(engine.IsGone)
		emptied := bin.isOpen && len(bin.members.Elements) == 0
		if emptied {
			b.end(bin)
		}
		bin.mu.Unlock()
		engine.AbandonAll(removed)
		if emptied {
			b.backlog.Done()
		}
	}
}
