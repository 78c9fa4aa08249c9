package engine

import (
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/syncx"
)

// generation is what a lane knows of its generated elements.
type generation struct {
	suspension syncx.Suspension // keeps them out, for the Opened event or a checkpoint
	generators atomic.Int32     // those that are at work
	inFlight   atomic.Int64
	settled    atomic.Int64
	flushEnded func() // for the last generator to finish after the end of the input
}

// atWork reports whether a generator may pass on more.
func (g *generation) atWork() bool { return g.generators.Load() > 0 }

// Generator passes on the elements that an operator makes of its state, for one lane. They are roots, which
// no message of the source stands behind. A checkpoint can come between any two of them.
type Generator[T any] struct {
	Lane   *Lane
	Buffer *Buffer
	Out    *SharedSequence
	Sink   Sink[T]
	// Next is called once the element counts as in flight, so never during a checkpoint.
	Next func() (_ T, message func() alo.Message, ok bool)

	mu             sync.Mutex
	running, again bool
}

// SharedSequence is a sequence that goroutines take turns to run.
type SharedSequence struct {
	seq  Sequence
	turn syncx.Turn
}

// NewSharedSequence returns one that has no parent.
func NewSharedSequence() *SharedSequence { return &SharedSequence{turn: syncx.NewTurn()} }

// Wake has Next called until it returns false. Until then the source's messages wait, so that they cannot
// add to the state faster than the later steps take from it.
func (g *Generator[T]) Wake() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.again = g.running; g.running {
		return
	}
	l := g.Lane
	g.running = true
	l.generation.generators.Add(1)
	g.Buffer.Begin()
	resume := l.intake.Suspend()
	l.sub.Go(func() {
		for more := true; more; more = g.wokenAgain() {
			for g.generate() { //nolint:revive // until there is no more
			}
		}
		resume()
		if l.generation.generators.Add(-1) == 0 && l.sealed.Load() && !l.stopping() {
			l.generation.flushEnded()
		}
		g.Buffer.End()
		l.idle.Raise()
	})
}

func (g *Generator[T]) wokenAgain() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running, g.again = g.again, false
	return g.running
}

// generate passes on one element, and reports whether there may be another.
func (g *Generator[T]) generate() bool {
	l := g.Lane
	if !l.admit(&l.generation.inFlight, &l.generation.suspension, true) {
		return false
	}
	value, message, ok := g.Next()
	if !ok {
		l.leave(&l.generation.inFlight)
		return false
	}
	made := &generated{sub: l.sub, message: message}
	el := &made.element
	el.lane, el.origin, el.root, el.generated = l, made, true, true
	if storage := l.info.Storage; storage != nil {
		var adopted Origin
		if adopted, ok = storage.Adopt(l.stop.Done(), made); ok {
			el.origin = adopted
		}
	}
	if !ok || !g.Out.turn.Take(l.ctx) {
		el.Settle(alo.Abandoned, nil)
		return false
	}
	defer g.Out.turn.Release()
	Forward(&g.Out.seq, g.Sink, value, el)
	return true
}

// generated is the origin of a generated element.
type generated struct {
	element Element
	sub     *Subscription
	message func() alo.Message
}

func (g *generated) Message() (alo.Message, bool) {
	if g.message == nil {
		return alo.Message{}, false
	}
	return g.message(), true
}

func (g *generated) Settled(o alo.Outcome, err error) {
	if o == alo.Nacked {
		g.sub.Fail(err)
	}
}

// settleGenerated counts a generated element among the lane's messages only if it has failed.
func (l *Lane) settleGenerated(o alo.Outcome) {
	if o > alo.Processed {
		l.pushed.Add(1)
		l.counts[o].Add(1)
	}
	l.generation.settled.Add(1)
	l.leave(&l.generation.inFlight)
}
