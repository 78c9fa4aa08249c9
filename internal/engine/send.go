package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/observe"
)

// ErrSharedRefusal is published and explained by package broker, as are Sender and Address.
var ErrSharedRefusal = errors.New("refused together with other messages")

// Sender is broker.Sender.
type Sender[M, R any] interface {
	Send(ctx context.Context, m M, done func(R, error))
	SendAlone(ctx context.Context, m M) (R, error)
	Address(m M) struct {
		System, Topic string
		Key           []byte
	}
}

// Sending is the Send operator of one subscription.
type Sending[T, M, R any] struct {
	Sender  Sender[M, R]
	Build   *Call[T, M]
	Step    *step
	Next    Sink[R]
	Backlog Backlog      // counts the windows that are not empty
	blocks  [2]sync.Pool // of *flight: the first of a single one, and of a block
}

func (op *Sending[T, M, R]) Push(seq *Sequence, v T, el *Element) {
	m, ok := op.Build.Run(seq, v, el)
	if !ok {
		return
	}
	w := LocalOf(seq, op, newWindow)
	if !w.admit(seq, el) {
		seq.Abandon(el)
		return
	}
	p := w.enter()
	p.value, p.message, p.el = v, m, el
	// While the step is held, the message waits in the window for its turn to probe.
	if !op.Step.clear(el) {
		p.resolve(*new(R), errUnsent)
	} else {
		op.start(p, p.done)
	}
}

// start sends a flight's message without waiting. done is called with the answer.
func (op *Sending[T, M, R]) start(p *pendingSend[T, M, R], done func(R, error)) {
	ctx := p.el.Context()
	if len(op.Step.Sub.Run.Observers) > 0 {
		ctx, p.report = op.begin(ctx, p.message)
	}
	op.Sender.Send(ctx, p.message, done)
}

func (op *Sending[T, M, R]) begin(ctx context.Context, m M) (context.Context, func(alo.Outcome, error)) {
	to := op.Sender.Address(m)
	return op.Step.Sub.Run.begin(ctx, observe.Operation{Kind: observe.OperationSend, Step: op.Step.Name, System: to.System, Topic: to.Topic})
}

func (op *Sending[T, M, R]) sendAlone(ctx context.Context, p *pendingSend[T, M, R]) (err error) {
	ctx, report := op.begin(ctx, p.message)
	if report != nil {
		defer func() { reportSent(report, err) }()
	}
	defer catch(&err)
	if p.result, err = op.Sender.SendAlone(ctx, p.message); err != nil {
		return fault.FromAdapter(err)
	}
	return nil
}
