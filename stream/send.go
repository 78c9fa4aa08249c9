package stream

import (
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/stream/broker"
)

// Sender is what [Send] sends through: a broker's sender, or a fake one from package streamtest.
type Sender[M, R any] = broker.Sender[M, R]

// Address is where a [Sender] sends a message.
type Address = broker.Address

// Send builds a message from each value and sends it without waiting for the broker. The
// confirmations come out in each lane's order, and an element is acked only after its own.
// Programs use it through an adapter's Send, such as kafka.Send.
//
// Building and sending are both steps. When a send is refused, its lane takes nothing more
// until the policies have dealt with it, and the sender keeps the later messages back. If some
// with the same key have got through all the same and a retry succeeds, those are sent again,
// so that the key ends on its newest message.
func Send[T, M, R any](s Stream[T], sender Sender[M, R], build func(T) (M, error), opts ...StepOption) Stream[R] {
	if topic, ok := broker.DeclaredTopic(build); ok {
		opts = append([]StepOption{Named("Send(" + topic + ")")}, opts...)
	}
	s, config := newPlainStep(s, "Send", build, opts)
	return derive(s, func(e engine.Env, next engine.Sink[R]) error {
		return s.subscribe(engine.Send(config, e, sender, build, next))
	}).with(engine.Facts{Worked: true, Effects: true, Reordered: true}).require(sender != nil, "Send was given a nil sender")
}
