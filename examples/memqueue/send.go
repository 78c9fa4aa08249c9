package memqueue

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Send builds a message from each value and adds it to the queue. It yields the messages' IDs.
func Send[T any](s stream.Stream[T], q *Queue, build func(T) (alo.Message, error), opts ...stream.StepOption) stream.Stream[string] {
	return stream.Send(s, sender{q}, build, opts...)
}

// Endpoint returns the queue as a destination for delegate.MoveTo.
func (q *Queue) Endpoint() delegate.Endpoint {
	return broker.NewEndpoint(sender{q}, func(m alo.Message) alo.Message { return m }, q.destination)
}

func (q *Queue) destination() delegate.Destination {
	return delegate.Destination{System: system, Cluster: fmt.Sprintf("%p", q), Topic: q.name}
}

type sender struct{ queue *Queue }

func (s sender) Check(context.Context) error { return s.queue.ping() }

func (s sender) Send(ctx context.Context, m alo.Message, promise broker.Promise[string]) {
	promise.Resolve(s.queue.publish(m.WithHeaders(alo.Propagated(ctx)...)))
}

func (s sender) SendAlone(ctx context.Context, m alo.Message) (string, error) {
	return broker.SendAndWait(ctx, func(promise broker.Promise[string]) { s.Send(ctx, m, promise) })
}

func (s sender) Address(m alo.Message) broker.Address {
	return broker.Address{System: system, Topic: s.queue.name, Key: m.Key}
}
