package engine

import (
	"sync"

	"github.com/aloestream/aloe/internal/syncx"
)

// maxParked is how many goroutines may wait in a backoff or a hold before a pool starts no more
// of its operator's work.
const maxParked = 1 << 10

// Pool runs an operator's work, and all that later operators do on the same sequences, on at most
// size goroutines at once. A goroutine that has to wait long parks: it gives up its permit, and
// takes one again afterwards.
//
// The later operators' work, such as passing on a late batch or a confirmed send, comes first,
// because it finishes elements. A parked goroutine may be waiting for such work, so each step of
// depth has room for more of them than the one before can fill.
//
// A pool shares the lock of its operator's bin, which must be held for the exported methods but Close.
type Pool struct {
	bin   *Bin
	size  int
	work  func() // does one piece of the operator's work, and releases the lock meanwhile
	freed func() // is told when a goroutine gives up its permit

	pending  int                   // pieces of the operator's work that nobody has taken
	later    []syncx.Queue[func()] // the later operators' work, by depth
	permits  int                   // goroutines that are working, or on their way to
	arriving int                   // goroutines on their way
	idle     int
	woken    int // idle goroutines that have been given a permit, and have yet to wake
	parked   int
	resuming int // parked goroutines that want a permit back
	maxIdle  int
	closed   bool
	custom   map[customPool]*Pool
	wake     sync.Cond
	permit   sync.Cond
}

// NewPool returns a pool that starts its goroutines as they are needed. It calls work and freed
// with the bin locked.
func NewPool(bin *Bin, size int, work, freed func()) *Pool {
	p := &Pool{bin: bin, size: size, maxIdle: size, work: work, freed: freed}
	p.wake.L, p.permit.L = bin, bin
	return p
}

// Adopt makes seq, which must be new, run only on the pool's workers.
func (p *Pool) Adopt(seq *Sequence) { seq.pool = p }

// Add announces one more piece of the operator's work, and finds a worker for it.
func (p *Pool) Add() {
	p.pending++
	p.dispatch()
}

// PutBack announces a piece of work from within work, whose own goroutine is about to look for more.
func (p *Pool) PutBack() { p.pending++ }

// Busy reports whether every permit is in use.
func (p *Pool) Busy() bool { return p.permits >= p.size }

// ShouldYield reports whether more urgent work is waiting for the caller's permit.
func (p *Pool) ShouldYield() bool { return p.permitAwaited() || p.deepest() != nil }

func (p *Pool) permitAwaited() bool { return p.permits+p.resuming > p.size }

// Close ends the idle goroutines. Work that is still to come is done all the same.
func (p *Pool) Close() {
	p.bin.Lock()
	defer p.bin.Unlock()
	p.closed, p.idle = true, 0
	p.wake.Broadcast()
	p.permit.Broadcast()
}

// forCustom returns a pool of the same size for a custom operator's steps, or for the operators
// after it. It has no work of its own and keeps no idle goroutines, so it need not be closed.
func (p *Pool) forCustom(key customPool) *Pool {
	p.bin.Lock()
	defer p.bin.Unlock()
	if p.custom[key] == nil {
		if p.custom == nil {
			p.custom = map[customPool]*Pool{}
		}
		p.custom[key] = NewPool(&Bin{buffer: key.operator}, p.size, nil, func() {})
		p.custom[key].maxIdle = 0
	}
	return p.custom[key]
}

type customPool struct {
	operator *Buffer
	after    bool
}

func (p *Pool) submit(depth int, f func()) {
	p.bin.Lock()
	defer p.bin.Unlock()
	for len(p.later) <= depth {
		p.later = append(p.later, syncx.Queue[func()]{})
	}
	p.later[depth].Push(f)
	p.dispatch()
}

func (p *Pool) hasRoomAt(depth int) bool { return p.parked < maxParked+depth*(maxParked+p.size) }

// deepest returns the queue of the later work that is to start next, or nil.
func (p *Pool) deepest() *syncx.Queue[func()] {
	for depth := len(p.later) - 1; depth > 0 && p.hasRoomAt(depth); depth-- {
		if p.later[depth].Len() > 0 {
			return &p.later[depth]
		}
	}
	return nil
}

// startable counts the pieces of work that could start now.
func (p *Pool) startable() (n int) {
	for depth := len(p.later) - 1; depth > 0 && p.hasRoomAt(depth); depth-- {
		n += p.later[depth].Len()
	}
	if p.hasRoomAt(0) {
		n += p.pending
	}
	return n
}

// dispatch hands out the free permits, first to parked goroutines.
func (p *Pool) dispatch() {
	if p.resuming > 0 && !p.Busy() {
		p.permit.Signal()
	}
	for p.permits+p.resuming < p.size && p.arriving < p.startable() {
		p.permits++
		p.arriving++
		if p.idle > 0 {
			p.idle, p.woken = p.idle-1, p.woken+1
			p.wake.Signal()
		} else {
			p.bin.buffer.sub.Go(p.serve)
		}
	}
}

// serve is a worker. It starts with a permit.
func (p *Pool) serve() {
	p.bin.Lock()
	for {
		p.arriving--
		for !p.permitAwaited() && p.startable() > 0 {
			if queue := p.deepest(); queue != nil {
				f := queue.Pop()
				p.bin.Unlock()
				f()
				p.bin.Lock()
			} else {
				p.pending--
				p.work()
			}
		}
		p.yield()
		if p.closed || p.idle >= p.maxIdle {
			break
		}
		p.idle++
		if p.wake.Wait(); p.woken == 0 { // woken by Close
			break
		}
		p.woken--
	}
	p.bin.Unlock()
}

func (p *Pool) yield() {
	p.permits--
	p.dispatch()
	p.freed()
}

// release gives up the caller's permit: for good, or until it stops being parked.
func (p *Pool) release(park bool) {
	p.bin.Lock()
	defer p.bin.Unlock()
	if park {
		p.parked++
	}
	p.yield()
}

// acquire waits for a permit.
func (p *Pool) acquire(parked bool) {
	p.bin.Lock()
	defer p.bin.Unlock()
	p.resuming++
	for p.Busy() && !p.closed {
		p.permit.Wait()
	}
	if parked {
		p.parked--
	}
	p.resuming--
	p.permits++
	p.dispatch()
}
