package stream

import (
	"context"
	"errors"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

// ErrSharedRefusal marks the refusal of a message that travelled with others, any of which
// may have been the cause. [Send] then sends it alone, and only that verdict counts.
var ErrSharedRefusal = errors.New("refused together with other messages")

// ErrSenderClosed is the error of a send through a sender that has been closed. It wraps [ErrConfig].
var ErrSenderClosed = configError("the sender is closed")

// Sender is a broker's side of [Send]. It sends messages of type M, and its confirmations
// are of type R. It is used concurrently, and adds the headers of [alo.Propagated].
//
// The error of a send counts as [delegate.ErrUnavailable], unless the sender marks it otherwise.
type Sender[M, R any] interface {
	// Check is called before anything is consumed. It fails if the broker cannot be reached.
	Check(ctx context.Context) error

	// Send starts sending m. It calls done exactly once, from any goroutine, when the broker
	// has confirmed or refused it; done does not block. Messages keep the order of the calls.
	// Send may block while too much is in flight, until ctx ends.
	Send(ctx context.Context, m M, done func(R, error))

	// SendAlone sends m and waits for a verdict that is about m alone, or until ctx ends.
	SendAlone(ctx context.Context, m M) (R, error)

	// Address says where m goes.
	Address(m M) Address
}

// Address is where a message goes.
type Address struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	Topic  string
	// Key is set if the message supersedes earlier ones with the same topic and key.
	// It is nil if their order does not matter.
	Key []byte
}

// Send builds a message from each value and sends it without waiting for the broker. The
// confirmations come out in each lane's order, and an element is acked only after its own.
// Programs use it through kafka.Send and mqtt.Send.
//
// Building and sending are both steps. When a send is refused, its lane takes nothing more
// until the policies have dealt with it. If a retry succeeds after later messages with the
// same key have got through, those are sent again, so that the key ends on its newest message.
func Send[T, M, R any](s Stream[T], sender Sender[M, R], build func(T) (M, error), opts ...StepOption) Stream[R] {
	s, config := newPlainStep(s, "Send", build, opts)
	return derive(s, func(e env, next sink[R]) error {
		op := &sending[T, M, R]{
			sender: sender,
			build:  newCall(config, e, func(_ context.Context, v T) (M, error) { return build(v) }),
			step:   config.open(e),
			next:   next,
		}
		op.backlog.next = e.flush
		e = e.holding(op.backlog.flush, nil).checking(func(ctx context.Context, _ delegate.Subscription) error {
			return sender.Check(ctx)
		})
		return s.subscribe(e, op.push)
	}).with(facts{worked: true, effects: true}).require(sender != nil, "Send was given a nil sender")
}

// sending is the Send operator of one subscription.
type sending[T, M, R any] struct {
	sender  Sender[M, R]
	build   *call[T, M]
	step    *step
	next    sink[R]
	backlog backlog      // counts the windows that are not empty
	blocks  [2]sync.Pool // of *flight: the first of a single one, and of a block
}

func (op *sending[T, M, R]) push(seq *sequence, v T, el *element) {
	m, ok := op.build.run(seq, v, el)
	if !ok {
		return
	}
	w := localOf(seq, op, newWindow)
	if !w.admit(seq, el) {
		seq.abandon(el)
		return
	}
	p := w.enter()
	p.value, p.message, p.el = v, m, el
	// While the step is held, the message waits in the window for its turn to probe.
	if !op.step.clear(el) {
		p.resolve(*new(R), errUnsent)
	} else {
		op.start(p, p.done)
	}
}

// start sends a flight's message without waiting. done is called with the answer.
func (op *sending[T, M, R]) start(p *pendingSend[T, M, R], done func(R, error)) {
	ctx := p.el.Context()
	if len(op.step.sub.run.observers) > 0 {
		ctx, p.report = op.begin(ctx, p.message)
	}
	op.sender.Send(ctx, p.message, done)
}

func (op *sending[T, M, R]) begin(ctx context.Context, m M) (context.Context, func(alo.Outcome, error)) {
	to := op.sender.Address(m)
	return op.step.sub.run.begin(ctx, Operation{Kind: OperationSend, Step: op.step.name, System: to.System, Topic: to.Topic})
}

func (op *sending[T, M, R]) sendAlone(ctx context.Context, p *pendingSend[T, M, R]) (err error) {
	ctx, report := op.begin(ctx, p.message)
	if report != nil {
		defer func() { reportSent(report, err) }()
	}
	defer catch(&err)
	if p.result, err = op.sender.SendAlone(ctx, p.message); err != nil {
		return fault.FromAdapter(err)
	}
	return nil
}
