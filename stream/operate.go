package stream

import (
	"context"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/lane"
)

// Operator is an operator of your own, for one subscription. See [Operate].
// Its methods are called concurrently.
//
// An operator that keeps state for each lane also implements [lane.Listener].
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
		stage := &Stage[U]{sub: e.Sub, next: next, mixed: s.facts.Mixed, alarms: map[*engine.Alarm]struct{}{}}
		stage.call = engine.NewCall(config, e, func(ctx context.Context, a attempt) (struct{}, error) { return struct{}{}, a.f(ctx) })
		stage.call.Input = func(a attempt) any { return a.of.input() }
		stage.reordered = s.facts.Reordered
		if stage.mixed {
			stage.generated = engine.NewSharedSequence()
		}
		defer stage.close()
		events := &operatorEvents[T, U]{stage: stage, ctx: e.Sub.WorkContext()}
		stage.buffer, e = engine.NewBuffer(e, events.flush)
		op := open(stage)
		events.op = op
		var elements syncx.Slab[operatorElement[T]]
		return s.subscribe(e.Listening(events).Covering(op).NotingState(&stage.afterState), func(seq *engine.Sequence, v T, el *engine.Element) {
			h, own := elements.Next(), engine.LocalOf(seq, stage, newOperatorSequence)
			own.pushed++
			h.value, h.at.el, h.at.seq, h.at.number = v, el, own, own.pushed
			if err := e.Sub.Callback(config.Name, func() { own.Push(func() { op.Push(alo.Of(v, h)) }) }); err != nil {
				h.Settle(alo.Failed, err)
			}
		})
	})
}

// operatorEvents passes the lanes' events on to an operator.
type operatorEvents[T, U any] struct {
	stage *Stage[U]
	op    Operator[T]
	ctx   context.Context
}

// flush is for a flush of all lanes, whose source does not wait.
func (o *operatorEvents[T, U]) flush(reason lane.Reason) {
	o.stage.Go(func() {
		if listener, ok := o.op.(lane.Listener); ok {
			if err := listener.HandleLaneEvent(o.ctx, lane.Flush{Reason: reason}); o.ctx.Err() == nil {
				o.stage.sub.Fail(err)
			}
		}
		o.op.Flush()
	})
}

func (o *operatorEvents[T, U]) HandleLaneEvent(ctx context.Context, event lane.Event) error {
	switch event.(type) {
	case lane.Flush, lane.Closed:
		// Flush may block in Emit behind another lane, which must not keep the later operators from the event.
		defer o.stage.Go(o.op.Flush)
	}
	if listener, ok := o.op.(lane.Listener); ok {
		return listener.HandleLaneEvent(ctx, event)
	}
	return nil
}
