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

// Operator is an operator of your own, for one subscription. See [Operate].
// Its methods are called concurrently.
type Operator[T any] interface {
	// Push is called with each element, in order on its lane, which waits for it to return.
	// Sooner or later the operator must emit the element, or ack or nack it.
	Push(alo.Alo[T])
	// Flush is called when waiting for more elements may be in vain: a source has stopped, has
	// lost a lane, or can deliver nothing more until something is acked. The operator should
	// pass on what it holds, and must do so for the elements that [Stage.Ended] reports.
	Flush()
}

// OperatorFunc adapts a function to an [Operator] that holds nothing back.
type OperatorFunc[T any] func(alo.Alo[T])

// Push calls f.
func (f OperatorFunc[T]) Push(a alo.Alo[T]) { f(a) }

// Flush does nothing.
func (OperatorFunc[T]) Flush() {}

// Operate applies an operator of your own, which may keep state and work asynchronously.
// open is called for each subscription. What the operator runs through [Stage.Try] is a step,
// with the error modes and policies of any other. A panic elsewhere in it is emitted.
//
// Check an operator with streamtest.CheckLaws. If it can be composed of the built-in
// operators, a plain function from one Stream to another is simpler.
func Operate[T, U any](s Stream[T], open func(*Stage[U]) Operator[T], opts ...StepOption) Stream[U] {
	s, config := newStep(s, "Operate", open, opts)
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		stage := &Stage[U]{next: next, alarms: map[*engine.Alarm]struct{}{}}
		stage.call = engine.NewCall(config, e, func(ctx context.Context, a attempt) (struct{}, error) { return struct{}{}, a.f(ctx) })
		stage.call.Input = func(a attempt) any { return a.of.input() }
		stage.backlog.Next = e.Flush
		defer stage.close()
		op := open(stage)
		nudge := func() { stage.Go(op.Flush) }
		var holds syncx.Slab[operatorElement[T]]
		return s.subscribe(e.Holding(func() { nudge(); stage.backlog.Flush() }, nudge), func(seq *engine.Sequence, v T, el *engine.Element) {
			h, track := holds.Next(), engine.LocalOf(seq, stage, newOperatorSequence)
			track.pushed++
			h.value, h.at.el, h.at.track, h.at.number = v, el, track, track.pushed
			if err := e.Sub.Callback(config.Name, func() { op.Push(alo.Of(v, h)) }); err != nil {
				h.Settle(alo.Failed, err)
			}
		})
	})
}

// Stage is an operator's place in a stream. It is safe for concurrent use. Its methods take
// the elements given to [Operator.Push], and those made of them by [Join], [Split], or
// alo.Of(value, a.Handle()).
type Stage[U any] struct {
	call    *engine.Call[attempt, struct{}]
	next    engine.Sink[U]
	backlog engine.Backlog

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
	h, ok := s.admit(element, false)
	if !ok {
		return false
	}
	p := h.place()
	p.tried.Store(true)
	if _, ok = s.call.Run(p.track.work, attempt{f: f, of: h}, p.el); !ok {
		p.noteHalt()
	}
	return ok
}

// Emit passes an element on, and blocks while the later steps run. It continues the lane that
// the element came in on, in the order of the calls.
func (s *Stage[U]) Emit(a alo.Alo[U]) {
	h, ok := s.admit(a.Handle(), true)
	if !ok {
		return
	}
	p := h.place()
	p.track.turn <- struct{}{}
	defer p.track.turn.Release()
	engine.Forward(p.track.out, s.next, a.Value(), p.el)
}

// admit abandons an element that may not go on. Work that was begun may outlast a revocation.
func (s *Stage[U]) admit(element alo.Handle, finishing bool) (operatorHandle, bool) {
	h, ok := element.(operatorHandle)
	if !ok {
		s.call.Sub.Fail(engine.ConfigError("%s used an element that was not pushed to it; "+
			"derive elements with Join, Split or alo.Of(value, a.Handle())", s.call.Name))
		if element != nil {
			element.Settle(alo.Nacked, ErrConfig)
		}
		return nil, false
	}
	p := h.place()
	overtakes := p.track.work.Blocked(p.el) && p.number > p.track.haltedAt.Load()
	if overtakes || p.el.Lane.Gone() && (!finishing || !p.tried.Load()) {
		h.Settle(alo.Abandoned, nil)
		return nil, false
	}
	return h, true
}

// Ended reports whether the lane that the element came from will deliver nothing more.
func (s *Stage[U]) Ended(element alo.Handle) bool {
	h, ok := element.(operatorHandle)
	return !ok || h.place().el.Lane.Sealed.Load() || h.place().el.Lane.Interrupted()
}

// Go runs a finite piece of work on a goroutine that the stream waits for. The operator must
// bound how many it starts, by blocking in Push.
func (s *Stage[U]) Go(f func()) {
	s.backlog.Add()
	s.call.Sub.Spawn(func() {
		defer s.backlog.Done()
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
	*a = s.call.Sub.After(d, func() {
		s.backlog.Add()
		defer s.backlog.Done()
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

// operatorSequence is one lane's way through a custom operator.
type operatorSequence struct {
	work, out *engine.Sequence // where its steps fail, and where its elements go on
	turn      syncx.Turn
	pushed    int64
	haltedAt  atomic.Int64 // the number of the first element that was left unfinished
}

func newOperatorSequence[U any](_ *Stage[U], seq *engine.Sequence) *operatorSequence {
	t := &operatorSequence{work: seq.Child(), out: seq.Child(), turn: syncx.NewTurn()}
	t.haltedAt.Store(math.MaxInt64)
	return t
}
