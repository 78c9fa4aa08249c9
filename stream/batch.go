package stream

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
)

// Batch gathers the elements of each lane into slices of up to size. A batch is passed on
// when it is full, when wait has passed since its first element, or when the source stops or
// can deliver nothing more until something is acked. To batch across lanes, put
// [Stream.Sequential] first.
//
// A batch is one element from here on, and settles all of its members: Retry runs it again,
// Skip skips it, and MoveTo moves every member. To find the members at fault, use [ConsumeBatches].
func Batch[T any](s Stream[T], size int, wait time.Duration) Stream[[]T] {
	return batching(s, "Batch", size, wait, func(_ env, next sink[[]T]) func(*sequence, members[T]) {
		return func(seq *sequence, p members[T]) { forward(seq, next, p.values, join(p.elements)) }
	})
}

func batching[T, U any](s Stream[T], name string, size int, wait time.Duration, open func(env, sink[U]) func(*sequence, members[T])) Stream[U] {
	return derive(s, func(e env, next sink[U]) error {
		b := &batcher[T]{sub: e.sub, size: size, wait: wait, emit: open(e, next), open: map[*bin[T]]struct{}{}}
		b.backlog.next = e.flush
		return s.subscribe(e.holding(b.flush, b.sweep), b.push)
	}).require(size > 0, "%s: the size %d is not positive", name, size).
		require(wait > 0, "%s: the wait %v is not positive", name, wait)
}

// members is several elements, with their values apart from their states.
type members[T any] struct {
	values   []T
	elements []*element
}

func (p *members[T]) add(v T, el *element) {
	p.values, p.elements = append(p.values, v), append(p.elements, el)
}

// remove takes the unwanted elements out of the pile, and returns their states.
func (p *members[T]) remove(unwanted func(*element) bool) (removed []*element) {
	if !slices.ContainsFunc(p.elements, unwanted) {
		return nil
	}
	var kept members[T]
	for i, el := range p.elements {
		if unwanted(el) {
			removed = append(removed, el)
		} else {
			kept.add(p.values[i], el)
		}
	}
	*p = kept
	return removed
}

// keepAdmitted abandons the elements that may no longer start on l, and reports whether any is left.
func (p *members[T]) keepAdmitted(seq *sequence) bool {
	abandonAll(p.remove(func(el *element) bool { return el.lane.gone() || seq.blocked(el) }))
	return len(p.elements) > 0
}

func isGone(el *element) bool { return el.lane.gone() }

func abandonAll(states []*element) {
	for _, el := range states {
		el.Settle(alo.Abandoned, nil)
	}
}

// batcher is a batching operator of one subscription.
type batcher[T any] struct {
	sub     *subscription
	size    int
	wait    time.Duration
	emit    func(*sequence, members[T])
	backlog backlog // counts the batches that are open or being emitted

	mu   sync.Mutex // taken after a bin's
	open map[*bin[T]]struct{}
}

// bin is where one lane's next batch gathers. The lane's goroutine emits a full one, and a
// timer's a late one.
type bin[T any] struct {
	out  *sequence
	turn turn // held from taking a batch until it has been emitted

	mu      sync.Mutex
	members members[T]
	isOpen  bool
	number  int // of the open batch, so that a late timer leaves its successor alone
	last    int // the size of the last batch, as a guess at the next
	alarm   alarm
}

func newBin[T any](_ *batcher[T], seq *sequence) *bin[T] {
	return &bin[T]{out: seq.child(), turn: newTurn()}
}

func (b *batcher[T]) push(seq *sequence, v T, el *element) {
	bin := localOf(seq, b, newBin)
	bin.mu.Lock()
	// Checked under the lock, so that a sweep either finds the element or is seen here.
	if el.lane.gone() {
		bin.mu.Unlock()
		seq.abandon(el)
		return
	}
	if !bin.isOpen {
		b.begin(bin)
	}
	bin.members.add(v, el)
	full, number := len(bin.members.elements) >= b.size, bin.number
	bin.mu.Unlock()
	if full {
		b.close(bin, number, seq.worker)
	}
}

func (b *batcher[T]) begin(bin *bin[T]) {
	bin.isOpen = true
	bin.number++
	bin.members = members[T]{values: make([]T, 0, bin.last), elements: make([]*element, 0, bin.last)}
	number := bin.number
	b.backlog.add()
	bin.alarm = b.sub.after(b.wait, func() { b.close(bin, number, nil) })
	b.mu.Lock()
	b.open[bin] = struct{}{}
	b.mu.Unlock()
}

// close emits the batch with the given number, unless that has been done.
func (b *batcher[T]) close(bin *bin[T], number int, w *worker) {
	select {
	case bin.turn <- struct{}{}:
	default:
		w.idly(func() { bin.turn <- struct{}{} })
	}
	defer bin.turn.release()
	bin.out.worker = w
	bin.mu.Lock()
	if !bin.isOpen || bin.number != number {
		bin.mu.Unlock()
		return
	}
	p := b.end(bin)
	bin.mu.Unlock()
	if p.keepAdmitted(bin.out) {
		b.emit(bin.out, p)
	}
	b.backlog.done()
}

func (b *batcher[T]) end(bin *bin[T]) members[T] {
	p := bin.members
	bin.members, bin.isOpen, bin.last = members[T]{}, false, len(p.elements)
	bin.alarm.cancel()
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
		bin.alarm.ring()
		bin.mu.Unlock()
	}
	b.backlog.flush()
}

func (b *batcher[T]) sweep() {
	for _, bin := range b.bins() {
		bin.mu.Lock()
		removed := bin.members.remove(isGone)
		emptied := bin.isOpen && len(bin.members.elements) == 0
		if emptied {
			b.end(bin)
		}
		bin.mu.Unlock()
		abandonAll(removed)
		if emptied {
			b.backlog.done()
		}
	}
}
