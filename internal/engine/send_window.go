package engine

import (
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
)

const (
	// maxWindow bounds the unconfirmed or undelivered sends of one sequence.
	maxWindow = 1 << 15
	// sendBlock is how many pending sends lie side by side in memory, once a window is that deep.
	sendBlock = 64
)

// pendingSend is one message on its way to the broker. They are reused, a block at a time.
type pendingSend[T, M, R any] struct {
	answer[R] // comes first, for reportAndResolve
	sendData[T, M, R]
	reports atomic.Uint64 // counts the answers that were reported, over all uses
	next    *pendingSend[T, M, R]
	first   *pendingSend[T, M, R] // of the block, and set only in its last
}

type sendData[T, M, R any] struct {
	el      *Element
	value   T
	message M
	report  func(alo.Outcome, error)
	serial  uint64 // how many sends entered the window before it
	round   int    // of the recovery, when it was last sent
}

// sendWindow is the queue of one sequence's pending sends. A goroutine drains it, in order, whenever the
// first has its answer; the sender's own goroutine must never run a step or a policy.
//
// The queue always ends in a pending send that is not yet in use, which the drainer can await. The
// sequence, the sender and the drainer usually run on different cores, so each has its own part.
type sendWindow[T, M, R any] struct {
	op       *sending[T, M, R]
	out      *Sequence
	room     syncx.Signal
	start    func()      // drain, bound once
	resolver resolver[R] // and resolve
	reporter resolver[R] // and reportAndResolve, when the sequence first needs it

	_         [64]byte
	head      *pendingSend[T, M, R] // the drainer's, like the next two
	delivered uint64
	recovery  recovery

	_     [64]byte
	inbox answerInbox[R]

	_       [64]byte
	tail    *pendingSend[T, M, R] // the sequence's, like the next three
	entered uint64
	series  *Series      // of the sends that enter now
	first   Series       // is that series until a send fails
	size    atomic.Int64 // includes the pending sends being delivered
	failed  atomic.Bool  // a send has failed, so nothing enters until the window is empty. It changes under the inbox's mutex
}

func newWindow[T, M, R any](op *sending[T, M, R], seq *Sequence) *sendWindow[T, M, R] {
	w := &sendWindow[T, M, R]{op: op, out: seq.Child(), room: syncx.NewSignal(), tail: op.block(false)}
	w.start, w.resolver = w.drain, w.resolve
	w.head, w.series, w.inbox.awaited = w.tail, &w.first, &w.tail.answer
	return w
}

// block returns the first of some linked pending sends.
func (op *sending[T, M, R]) block(large bool) *pendingSend[T, M, R] {
	pool, size := &op.blocks[0], 1
	if large {
		pool, size = &op.blocks[1], sendBlock
	}
	if first, ok := pool.Get().(*pendingSend[T, M, R]); ok {
		return first
	}
	block := make([]pendingSend[T, M, R], size)
	for i := range size - 1 {
		block[i].next = &block[i+1]
	}
	block[size-1].first = &block[0]
	return &block[0]
}

// recycle clears a pending send that has been delivered, and returns the next.
func (op *sending[T, M, R]) recycle(p *pendingSend[T, M, R]) *pendingSend[T, M, R] {
	next := p.next
	p.sendData, p.answer = sendData[T, M, R]{}, answer[R]{}
	switch p.first {
	case nil:
	case p:
		op.blocks[0].Put(p)
	default:
		op.blocks[1].Put(p.first)
	}
	return next
}

// admit waits for room. It reports false if the element must not be sent.
func (w *sendWindow[T, M, R]) admit(seq *Sequence, el *Element) bool {
	for w.failed.Load() || w.size.Load() >= maxWindow {
		if !w.awaitRoom(seq, el) {
			return false
		}
	}
	return !seq.Blocks(el)
}

func (w *sendWindow[T, M, R]) awaitRoom(seq *Sequence, el *Element) (ok bool) {
	seq.park(func() {
		select {
		case <-w.room:
			ok = true
		case <-el.lane.queueing.Done():
			el.lane.noteLate(w.op.step.Before)
		}
	})
	return ok && !el.lost()
}

// enter returns the sequence's next pending send, which must then be answered.
func (w *sendWindow[T, M, R]) enter(el *Element) *pendingSend[T, M, R] {
	p, size := w.tail, w.size.Add(1)
	if size == 1 {
		w.op.buffer.Begin()
		// Every failure has been dealt with, but one may have halted the lane since el was admitted.
		if w.series.Broken() && !w.out.Blocks(el) {
			w.series = new(Series)
		}
	}
	if p.first != nil {
		p.next = w.op.block(size >= sendBlock)
	}
	p.serial, w.entered, w.tail = w.entered, w.entered+1, p.next
	return p
}

func (w *sendWindow[T, M, R]) drain() {
	for {
		if !w.head.answered {
			w.collect()
		}
		p, n := w.head, int64(0)
		for ; n < sendBlock && p.answered; n++ {
			w.deliver(p)
			p = w.op.recycle(p)
			w.delivered++
		}
		if w.head = p; n > 0 {
			w.leave(n)
		} else if w.rest() {
			return
		}
	}
}

// leave accounts for the pending sends just delivered.
func (w *sendWindow[T, M, R]) leave(n int64) {
	size := w.size.Add(-n)
	if size < maxWindow && size+n >= maxWindow {
		w.room.Raise()
	}
	if size == 0 {
		w.recovery = recovery{}
		w.op.buffer.End()
	}
}

func (w *sendWindow[T, M, R]) deliver(p *pendingSend[T, M, R]) {
	if (p.err != nil || w.recovery.rounds > 0) && !w.recover(p) {
		return
	}
	if p.queued && w.op.step.sub.all.queueing.Err() != nil {
		// Otherwise a stop would go on starting steps until the very end of its grace.
		p.el.lane.noteLate(Facts{Effects: true})
		w.out.Abandon(p.el)
		return
	}
	Forward(w.out, w.op.next, p.result, p.el)
}
