package stream

import (
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/fault"
)

const (
	// maxWindow bounds the unconfirmed or undelivered sends of one lane.
	maxWindow = 1 << 15
	// flightBlock is how many flights lie side by side in memory, once a window is that deep.
	flightBlock = 64
)

// The stages of a flight.
const (
	flying  uint32 = iota // or not yet in use
	awaited               // it is the window's first, and whoever lands it starts the drainer
	landed
)

// flight is one message on its way to the broker. Flights are reused, a block at a time.
type flight[T, M, R any] struct {
	stage atomic.Uint32
	trip[T, M, R]
	window *window[T, M, R]
	next   *flight[T, M, R]
	first  *flight[T, M, R] // of the block, and set only in its last
	done   func(R, error)   // land, bound once
}

type trip[T, M, R any] struct {
	value   T
	message M
	st      *state
	report  func(alo.Outcome, error)
	result  R
	err     error
	counted bool // among the window's troubles
	round   int  // of the recovery, when it was last sent
}

// window is the queue of one lane's flights. A goroutine drains it, in order, whenever the
// first has landed; the sender's own goroutine must never run a step or a policy.
//
// The lane, the sender and the drainer usually run on different cores, so they share no lock.
// The queue always ends in a flight that is not yet in use, which the drainer can await.
type window[T, M, R any] struct {
	op    *sending[T, M, R]
	out   *lane
	room  signal
	start func() // drain, bound once

	head     *flight[T, M, R] // the drainer's, like the next two
	mended   int64            // of the troubles
	recovery recovery

	_        [64]byte
	tail     *flight[T, M, R] // the lane's
	size     atomic.Int64     // includes the flights being delivered
	troubles atomic.Int64     // flights that have failed; nothing enters until the window is empty
}

func newWindow[T, M, R any](op *sending[T, M, R], l *lane) *window[T, M, R] {
	w := &window[T, M, R]{op: op, out: l.child(), room: newSignal(), tail: op.block(false)}
	w.start, w.head = w.drain, w.tail
	w.head.stage.Store(awaited)
	return w
}

// block returns the first of some linked flights.
func (op *sending[T, M, R]) block(large bool) *flight[T, M, R] {
	pool, size := &op.flights[0], 1
	if large {
		pool, size = &op.flights[1], flightBlock
	}
	if first, ok := pool.Get().(*flight[T, M, R]); ok {
		return first
	}
	block := make([]flight[T, M, R], size)
	for i := range block {
		if block[i].done = block[i].land; i > 0 {
			block[i-1].next = &block[i]
		}
	}
	block[size-1].first = &block[0]
	return &block[0]
}

// recycle clears a flight that has been delivered, and returns the next.
func (op *sending[T, M, R]) recycle(f *flight[T, M, R]) *flight[T, M, R] {
	next := f.next
	f.trip, f.window = trip[T, M, R]{}, nil
	f.stage.Store(flying)
	switch f.first {
	case nil:
	case f:
		op.flights[0].Put(f)
	default:
		op.flights[1].Put(f.first)
	}
	return next
}

// admit waits for room. It reports false if the element must not be sent.
func (w *window[T, M, R]) admit(l *lane, st *state) bool {
	for w.troubles.Load() > 0 || w.size.Load() >= maxWindow {
		if !w.awaitRoom(l, st) {
			return false
		}
	}
	return !l.blocked(st)
}

func (w *window[T, M, R]) awaitRoom(l *lane, st *state) (ok bool) {
	l.worker.idly(func() {
		select {
		case <-w.room:
			ok = true
		case <-st.scope.late.Done():
			st.scope.noteLate(w.op.step.before)
		}
	})
	return ok && !st.scope.gone()
}

// enter returns the lane's next flight, which must then land.
func (w *window[T, M, R]) enter() *flight[T, M, R] {
	f, size := w.tail, w.size.Add(1)
	if size == 1 {
		w.op.backlog.add()
	}
	if f.first != nil {
		f.next = w.op.block(size >= flightBlock)
	}
	f.window, w.tail = w, f.next
	return f
}

// answer records the broker's answer.
func (f *flight[T, M, R]) answer(result R, err error) {
	if err != nil {
		err = fault.FromAdapter(err)
	}
	if f.report != nil {
		reportSent(f.report, err)
	}
	f.result, f.err = result, err
}

func (f *flight[T, M, R]) land(result R, err error) {
	w := f.window
	if f.answer(result, err); err != nil {
		f.counted = true
		w.troubles.Add(1)
	}
	if f.stage.Swap(landed) == awaited {
		w.op.step.sub.spawn(w.start)
	}
}

func (w *window[T, M, R]) drain() {
	for {
		f, n := w.head, int64(0)
		for ; n < flightBlock && f.stage.Load() == landed; n++ {
			if f.counted {
				w.mended++
			}
			w.deliver(f)
			f = w.op.recycle(f)
		}
		if w.head = f; n > 0 {
			w.leave(n)
		} else if f.stage.CompareAndSwap(flying, awaited) {
			return
		}
	}
}

// leave accounts for the flights just delivered.
func (w *window[T, M, R]) leave(n int64) {
	size := w.size.Add(-n)
	if size == 0 && w.mended > 0 {
		w.troubles.Add(-w.mended)
		w.mended, w.recovery = 0, recovery{}
		w.room.raise()
	}
	if size < maxWindow && size+n >= maxWindow {
		w.room.raise()
	}
	if size == 0 {
		w.op.backlog.done()
	}
}

func (w *window[T, M, R]) deliver(f *flight[T, M, R]) {
	if (f.err != nil || w.recovery.rounds > 0) && !w.mend(f) {
		return
	}
	forward(w.out, w.op.next, f.result, f.st)
}
