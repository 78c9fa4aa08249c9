package engine

import "sync/atomic"

// Crossing is one sequence's way through a custom operator, any of whose goroutines may run its
// steps and pass its elements on.
//
// If the sequence has a pool, the steps and the later operators each get another of the same size.
// Sharing one could deadlock, because a worker may be waiting for a lock of the operator's, whose
// holder is waiting for a worker. For the same reason, a worker that is lent while it is inside
// the operator is taken back only once it has left.
type Crossing struct {
	// Steps is where the operator's steps fail, and Out where its elements go on. Their callers use Enter.
	Steps, Out *Sequence

	in     *Sequence
	worker atomic.Int32
}

// Where the worker of a crossing's sequence is.
const (
	outside int32 = iota
	inside
	lent
)

// NewCrossing returns seq's way through the operator that has the given buffer.
func NewCrossing(seq *Sequence, operator *Buffer) *Crossing {
	c := &Crossing{Steps: seq.DetachedChild(), Out: seq.DetachedChild(), in: seq}
	if seq.pool != nil {
		c.Steps.pool, c.Steps.crossing = seq.pool.forCustom(customPool{operator, false}), c
		c.Out.pool, c.Out.crossing = seq.pool.forCustom(customPool{operator, true}), c
	}
	return c
}

// Push runs the call that gives the operator an element.
func (c *Crossing) Push(push func()) {
	if c.in.pool != nil {
		c.worker.Store(inside)
		defer func() {
			if c.worker.Swap(outside) == lent {
				c.in.pool.acquire(true)
			}
		}()
	}
	push()
}

// lend lets other keys use the workers that are inside this crossing and those before it.
func (c *Crossing) lend() {
	for ; c != nil && c.worker.CompareAndSwap(inside, lent); c = c.in.crossing {
		c.in.pool.release(true)
	}
}

// Enter waits until the caller may run a sequence of a crossing. It must then call Leave.
func (seq *Sequence) Enter() {
	if seq.pool != nil {
		seq.pool.acquire(false)
	}
}

// Leave ends what Enter began.
func (seq *Sequence) Leave() {
	if seq.pool != nil {
		seq.pool.release(false)
	}
}
