package engine

import "sync"

// maxParked bounds the goroutines that wait in a backoff without counting as workers.
const maxParked = 1 << 10

// WorkerPool lets up to size goroutines work at once, and starts them as they are needed.
// It shares its user's mutex, which must be held for every method but park, resume and close.
type WorkerPool struct {
	Size  int
	start func() // starts a goroutine that calls await in a loop
	freed func() // is told when a goroutine gives up its permit

	mu       *sync.Mutex
	Pending  int // pieces of work that nobody has taken
	Permits  int // goroutines that are working, or on their way to
	arriving int // goroutines on their way
	idle     int
	parked   int
	resuming int // parked goroutines that want a permit back
	closed   bool
	wake     sync.Cond
	permit   sync.Cond
}

func (p *WorkerPool) Init(mu *sync.Mutex, size int, start, freed func()) {
	p.mu, p.Size, p.start, p.freed = mu, size, start, freed
	p.wake.L, p.permit.L = mu, mu
}

// Demand announces n more pieces of work, and finds workers for what is pending.
func (p *WorkerPool) Demand(n int) {
	p.Pending += n
	if p.resuming > 0 && p.Permits < p.Size {
		p.permit.Signal()
	}
	for p.arriving < p.Pending && p.Permits+p.resuming < p.Size {
		p.Permits++
		p.arriving++
		if p.idle > 0 {
			p.idle--
			p.wake.Signal()
		} else {
			p.start()
		}
	}
}

// Arrive is a new goroutine's first call.
func (p *WorkerPool) Arrive() { p.arriving-- }

// Await takes a piece of work. It returns false when the goroutine should end.
func (p *WorkerPool) Await() bool {
	for p.Pending == 0 || p.Wanted() {
		p.yield()
		if p.closed || p.idle >= p.Size {
			return false
		}
		p.idle++
		p.wake.Wait()
		if p.closed {
			return false
		}
		p.Arrive()
	}
	p.Pending--
	return true
}

// Wanted reports whether a worker should give up its permit to one that has finished waiting.
func (p *WorkerPool) Wanted() bool { return p.Permits+p.resuming > p.Size }

func (p *WorkerPool) yield() {
	p.Permits--
	p.Demand(0)
	p.freed()
}

func (p *WorkerPool) park() bool {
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
func (p *WorkerPool) resume(urgent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resuming++
	for p.Permits >= p.Size && !p.closed && !urgent {
		p.permit.Wait()
	}
	p.resuming--
	p.parked--
	p.Permits++
	p.Demand(0)
}

func (p *WorkerPool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.idle = true, 0
	p.wake.Broadcast()
	p.permit.Broadcast()
}

// Worker is a lane's claim on a pool, for as long as one of the pool's goroutines runs it.
type Worker struct{ Pool *WorkerPool }

// Idly runs a long wait, during which another key may use the worker. w may be nil.
func (w *Worker) Idly(wait func()) { w.lend(func() bool { wait(); return false }) }

// lend is idly for a wait that may end in a probe. The other workers may all be waiting for
// the result of that probe, so then it must not wait for them.
func (w *Worker) lend(wait func() (probe bool)) {
	var probe bool
	if w != nil && w.Pool.park() {
		defer func() { w.Pool.resume(probe) }()
	}
	probe = wait()
}
