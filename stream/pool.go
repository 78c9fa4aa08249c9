package stream

import "sync"

// maxParked bounds the goroutines that wait in a backoff without counting as workers.
const maxParked = 1 << 10

// workerPool lets up to size goroutines work at once, and starts them as they are needed.
// It shares its user's mutex, which must be held for every method but park, resume and close.
type workerPool struct {
	size  int
	start func() // starts a goroutine that calls await in a loop
	freed func() // is told when a goroutine gives up its permit

	mu       *sync.Mutex
	pending  int // pieces of work that nobody has taken
	permits  int // goroutines that are working, or on their way to
	arriving int // goroutines on their way
	idle     int
	parked   int
	resuming int // parked goroutines that want a permit back
	closed   bool
	wake     sync.Cond
	permit   sync.Cond
}

func (p *workerPool) init(mu *sync.Mutex, size int, start, freed func()) {
	p.mu, p.size, p.start, p.freed = mu, size, start, freed
	p.wake.L, p.permit.L = mu, mu
}

// demand announces n more pieces of work, and finds workers for what is pending.
func (p *workerPool) demand(n int) {
	p.pending += n
	if p.resuming > 0 && p.permits < p.size {
		p.permit.Signal()
	}
	for p.arriving < p.pending && p.permits+p.resuming < p.size {
		p.permits++
		p.arriving++
		if p.idle > 0 {
			p.idle--
			p.wake.Signal()
		} else {
			p.start()
		}
	}
}

// arrive is a new goroutine's first call.
func (p *workerPool) arrive() { p.arriving-- }

// await takes a piece of work. It returns false when the goroutine should end.
func (p *workerPool) await() bool {
	for p.pending == 0 || p.wanted() {
		p.yield()
		if p.closed || p.idle >= p.size {
			return false
		}
		p.idle++
		p.wake.Wait()
		if p.closed {
			return false
		}
		p.arrive()
	}
	p.pending--
	return true
}

// wanted reports whether a worker should give up its permit to one that has finished waiting.
func (p *workerPool) wanted() bool { return p.permits+p.resuming > p.size }

func (p *workerPool) yield() {
	p.permits--
	p.demand(0)
	p.freed()
}

func (p *workerPool) park() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.parked >= maxParked {
		return false
	}
	p.parked++
	p.yield()
	return true
}

// resume takes a permit again. An urgent goroutine takes one beyond the size if it must.
func (p *workerPool) resume(urgent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resuming++
	for p.permits >= p.size && !p.closed && !urgent {
		p.permit.Wait()
	}
	p.resuming--
	p.parked--
	p.permits++
	p.demand(0)
}

func (p *workerPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.idle = true, 0
	p.wake.Broadcast()
	p.permit.Broadcast()
}

// worker is a lane's claim on a pool, for as long as one of the pool's goroutines runs it.
type worker struct{ pool *workerPool }

// idly runs a long wait, during which another key may use the worker. w may be nil.
func (w *worker) idly(wait func()) { w.lend(func() bool { wait(); return false }) }

// lend is idly for a wait that may end in a probe. The other workers may all be waiting for
// the result of that probe, so then it must not wait for them.
func (w *worker) lend(wait func() (probe bool)) {
	var probe bool
	if w != nil && w.pool.park() {
		defer func() { w.pool.resume(probe) }()
	}
	probe = wait()
}

// queue is a first-in, first-out ring.
type queue[T any] struct {
	items      []T // its length is 0 or a power of two
	head, size int
}

func (q *queue[T]) len() int { return q.size }

func (q *queue[T]) peek() T { return q.items[q.head] }

func (q *queue[T]) push(item T) {
	if q.size == len(q.items) {
		grown := make([]T, max(1, 2*q.size))
		copy(grown[copy(grown, q.items[q.head:]):], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	q.items[(q.head+q.size)&(len(q.items)-1)] = item
	q.size++
}

func (q *queue[T]) pop() (item T) {
	item, q.items[q.head] = q.items[q.head], item
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.size--
	return item
}

// shrink lets go of an empty queue's memory, unless that is little.
func (q *queue[T]) shrink() {
	if len(q.items) > 16 {
		*q = queue[T]{}
	}
}
