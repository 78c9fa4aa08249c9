package stream

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// Stage is an operator's place in a stream. It is safe for concurrent use. Its methods take
// the elements given to [Operator.Push], and those made of them by [Join], [Split], or
// alo.Of(value, a.Handle()).
type Stage[U any] struct {
	sub    *engine.Subscription
	call   *engine.Call[attempt, struct{}]
	next   engine.Sink[U]
	buffer *engine.Buffer
	layers operatorLayers
	mixed  bool

	generated  *engine.SharedSequence // of all lanes, if they are mixed
	afterState atomic.Bool
	reordered  bool

	mu     sync.Mutex
	closed bool
	alarms map[*engine.Alarm]struct{}
}

type attempt struct {
	f  func(context.Context) error
	of operatorHandle
}

// Try runs f as a step of the element with the given handle, and again if a policy says so.
// It reports whether f succeeded. If not, the stream has dealt with the element, which the
// operator must now forget.
func (s *Stage[U]) Try(element alo.Handle, f func(context.Context) error) bool {
	h, el, ok := s.admit(element, false)
	if !ok {
		return false
	}
	p := h.position()
	p.tried.Store(true)
	p.seq.Steps.Enter()
	defer p.seq.Steps.Leave()
	if _, ok = s.call.Run(p.seq.Steps, attempt{f: f, of: h}, el); !ok {
		p.noteHalt()
	} else if el.Evicting() {
		el.Settle(alo.Dropped, nil) // for the layers above its root, which the eviction settles
		return false
	}
	return ok
}

// Emit passes an element on, and blocks while the later steps run. It continues the lane that
// the element came in on, in the order of the calls.
func (s *Stage[U]) Emit(a alo.Alo[U]) {
	h, el, ok := s.admit(a.Handle(), true)
	if !ok {
		return
	}
	seq := h.position().seq
	seq.turn <- struct{}{}
	defer seq.turn.Release()
	seq.Out.Enter()
	defer seq.Out.Leave()
	engine.Forward(seq.Out, s.next, a.Value(), el)
}

// Skip logs an element with its cause and acks it as skipped, without asking the policies.
// During a shutdown or a revocation it leaves the element to be delivered again instead.
func (s *Stage[U]) Skip(element alo.Handle, cause error) {
	if h, el, ok := s.admit(element, false); ok {
		s.call.Skip(h.position().seq.Steps, el, h.input(), cause)
		h.position().noteHalt()
	}
}

// admit abandons an element that may not go on. Work that was begun may outlast a revocation.
func (s *Stage[U]) admit(element alo.Handle, finishing bool) (operatorHandle, *engine.Element, bool) {
	h, el, ok := unwrap(element)
	if !ok {
		s.sub.Fail(engine.ConfigError("%s used an element that was not pushed to it; "+
			"derive elements with Join, Split or alo.Of(value, a.Handle())", s.call.Name))
		if element != nil {
			element.Settle(alo.Nacked, ErrConfig)
		}
		return nil, nil, false
	}
	p := h.position()
	overtakes := p.number > p.seq.haltedAt.Load() && p.seq.Steps.Blocks(el)
	if overtakes || (!finishing || !p.tried.Load()) && !s.buffer.Keeps(el) {
		h.Settle(alo.Abandoned, nil)
		return nil, nil, false
	}
	return h, el, true
}

// Ended reports whether the lane that the element came from will deliver nothing more.
func (s *Stage[U]) Ended(element alo.Handle) bool {
	_, el, ok := unwrap(element)
	return !ok || el.InputEnded()
}

// MixesLanes reports whether the operator comes after ConcurrentByKey, Concurrent or Sequential.
// A Push that waits for an element of another lane may then wait for ever.
func (s *Stage[U]) MixesLanes() bool { return s.mixed }

// InOrder reports whether the elements of a lane are sure to arrive in their order. They are not if
// [Stage.MixesLanes], nor after Tee, Route, Deduplicate, Send, MapBatches or ConsumeBatches.
func (s *Stage[U]) InOrder() bool { return !s.mixed && !s.reordered }

// Go runs a finite piece of work on a goroutine that the stream waits for. The operator must
// bound how many it starts, by blocking in Push.
func (s *Stage[U]) Go(f func()) {
	s.buffer.Begin()
	s.sub.Go(func() {
		defer s.buffer.End()
		f()
	})
}

// After runs f on a goroutine that the stream waits for, once d has passed, unless cancel is
// called or the subscription ends first.
func (s *Stage[U]) After(d time.Duration, f func()) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return func() {}
	}
	a := new(engine.Alarm)
	cancel = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		a.Cancel()
		delete(s.alarms, a)
	}
	*a = s.sub.After(d, func() {
		s.buffer.Begin()
		defer s.buffer.End()
		cancel()
		f()
	})
	s.alarms[a] = struct{}{}
	return cancel
}

func (s *Stage[U]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for a := range s.alarms {
		a.Cancel()
	}
}

// operatorSequence is one sequence's way through a custom operator.
type operatorSequence struct {
	*engine.Crossing
	turn syncx.Turn
	*operatorLayers
	pushed   int64
	haltedAt atomic.Int64 // the number of the first element that was left unfinished
}

type operatorLayers struct {
	families engine.Families
	values   engine.ValueLayers
}

func newOperatorSequence[U any](s *Stage[U], seq *engine.Sequence) *operatorSequence {
	t := &operatorSequence{operatorLayers: &s.layers, Crossing: engine.NewCrossing(seq, s.buffer), turn: syncx.NewTurn()}
	t.haltedAt.Store(math.MaxInt64)
	return t
}
