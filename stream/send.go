package stream

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/broker"
)

// Send builds a message from each value and sends it without waiting for the broker. The
// confirmations come out in each lane's order, and an element is acked only after its own.
// Programs use it through kafka.Send and mqtt.Send.
//
// Building and sending are both steps. When a send is refused, its lane takes nothing more
// until the policies have dealt with it. If a retry succeeds after later messages with the
// same key have got through, those are sent again, so that the key ends on its newest message.
func Send[T, M, R any](s Stream[T], sender broker.Sender[M, R], build func(T) (M, error), opts ...StepOption) Stream[R] {
	s, config := newPlainStep(s, "Send", build, opts)
	return derive(s, func(e engine.Env, next engine.Sink[R]) error {
		op := &engine.Sending[T, M, R]{
			Sender: sender,
			Build:  engine.NewCall(config, e, func(_ context.Context, v T) (M, error) { return build(v) }),
			Step:   config.Open(e),
			Next:   next,
		}
		op.Backlog.Next = e.Flush
		e = e.Holding(op.Backlog.Flush, nil).Checking(func(ctx context.Context, _ delegate.Subscription) error {
			return sender.Check(ctx)
		})
		return s.subscribe(e, op.Push)
	}).with(engine.Facts{Worked: true, Effects: true}).require(sender != nil, "Send was given a nil sender")
}
