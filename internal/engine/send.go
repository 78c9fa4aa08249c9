package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// These are published and explained by package broker, as are Sender and Address.
var (
	ErrSharedRefusal = errors.New("refused together with other messages")
	ErrUnsent        = fmt.Errorf("%w: it was not sent, so as not to overtake one that failed", ErrSharedRefusal)
)

// Sender is broker.Sender.
type Sender[M, R any] interface {
	Check(ctx context.Context) error
	Send(ctx context.Context, m M, promise Promise[R])
	SendAlone(ctx context.Context, m M) (R, error)
	Address(m M) address
}

// discardReporter is broker.DiscardReporter.
type discardReporter[M, R any] interface {
	Discarded(m M, result R) error
}

// sending is the Send operator of one subscription.
type sending[T, M, R any] struct {
	sender   Sender[M, R]
	discards discardReporter[M, R] // the sender, or nil
	build    *Call[T, M]
	step     *step
	next     Sink[R]
	buffer   *Buffer // counts the windows that are not empty

	blocks      [2]sync.Pool // of *pendingSend: the first of a single one, and of a block
	answerLists sync.Pool    // of *[]postedAnswer
}

// Send opens the two steps of stream.Send, and returns the env and the sink for the operators before them.
func Send[T, M, R any](config StepConfig, e Env, sender Sender[M, R], build func(T) (M, error), next Sink[R]) (Env, Sink[T]) {
	building := config
	building.Pure = true // the function has no context
	op := &sending[T, M, R]{
		sender: sender,
		build:  NewCall(building, e, func(_ context.Context, v T) (M, error) { return build(v) }),
		step:   config.open(e),
		next:   next,
	}
	op.answerLists.New = func() any { return new([]postedAnswer[R]) }
	op.discards, _ = sender.(discardReporter[M, R])
	if listener, ok := sender.(lane.Listener); ok {
		e = e.Listening(listener).Covering(sender)
	}
	op.buffer, e = NewBuffer(e, nil)
	return e.Checking(func(ctx context.Context, from delegate.Subscription) error {
		if err := sender.Check(ctx); err != nil {
			return err
		}
		return checkJoins(config, sender, from)
	}), op.push
}

func (op *sending[T, M, R]) push(seq *Sequence, v T, el *Element) {
	m, ok := op.build.Run(seq, v, el)
	if !ok {
		return
	}
	w := LocalOf(seq, op, newWindow)
	if !w.admit(seq, el) {
		seq.Abandon(el)
		return
	}
	p := w.enter(el)
	p.value, p.message, p.el = v, m, el
	promise := Promise[R]{to: w.resolver, series: w.series, slot: &p.answer, serial: p.serial}
	// While the step is held, the message waits in the window for its turn to probe.
	if w.series.Broken() || !op.step.clear(el) {
		promise.Resolve(*new(R), ErrUnsent)
		return
	}
	ctx := el.Context()
	if len(op.step.sub.run.Observers) > 0 {
		ctx, p.report = op.begin(ctx, m)
	}
	if p.report != nil || op.discards != nil {
		if w.reporter == nil {
			w.reporter = w.reportAndResolve
		}
		promise.to, promise.serial = w.reporter, p.reports.Load()
	}
	op.sender.Send(ctx, m, promise)
}

func (op *sending[T, M, R]) begin(ctx context.Context, m M) (context.Context, func(alo.Outcome, error)) {
	to := op.sender.Address(m)
	return op.step.beginSend(ctx, observe.OperationSend, &to)
}

func (op *sending[T, M, R]) sendAlone(ctx context.Context, p *pendingSend[T, M, R]) (err error) {
	ctx, report := op.begin(ctx, p.message)
	defer func() { op.reportAnswer(report, p.message, p.result, err) }()
	defer catch(&err)
	if p.result, err = op.sender.SendAlone(ctx, p.message); err != nil {
		return fault.FromAdapter(err)
	}
	return nil
}

// reportAnswer tells the observers, if there are any, how a send has ended. It also logs a message
// that the broker has confirmed and discarded.
func (op *sending[T, M, R]) reportAnswer(report func(alo.Outcome, error), m M, result R, err error) {
	if err == nil && op.discards != nil {
		if err = op.discards.Discarded(m, result); err != nil {
			op.logDiscarded(m, err)
		}
	}
	if report != nil {
		reportSent(report, err)
	}
}

func (op *sending[T, M, R]) logDiscarded(m M, why error) {
	r := op.step.sub.run
	r.log.Log(r.values, slog.LevelWarn, "the broker discarded a message that was sent", func() []slog.Attr {
		return []slog.Attr{slog.String("step", op.step.Name), slog.String("topic", op.sender.Address(m).Topic), slog.Any("error", why)}
	})
}
