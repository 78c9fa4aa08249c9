package sqs

import (
	"cmp"
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Result is SQS's confirmation of a message. Only a FIFO queue gives a SequenceNumber.
type Result struct{ Queue, ID, SequenceNumber string }

// Publisher is what a pipeline needs of a [Sender]. A config field of this type takes a *Sender
// in production, and a streamtest.Sender[*Message] in a test. [Send] refuses any other.
type Publisher interface {
	SendMessage(ctx context.Context, m *Message) error
	Endpoint(queue string) delegate.Endpoint
}

// Send builds a message from each value and sends it without waiting for SQS. The results come out in each
// lane's order, and an element is acked only after its own. Building and sending are both steps, whose
// failures go through the policies.
func Send[T any](s stream.Stream[T], sender Publisher, build func(T) (*Message, error), opts ...stream.StepOption) stream.Stream[Result] {
	if own, _ := sender.(*Sender); own != nil {
		queue, _ := broker.DeclaredTopic(build)
		return stream.Send(s, route{sender: own, queue: queue}, build, opts...)
	}
	fake := broker.FakeSender(system, sender, func(_ *Message, to broker.Address) Result { return Result{Queue: to.Topic} })
	return stream.Send(s, fake, build, opts...)
}

// route is a Sender as the stream package uses it.
type route struct {
	sender *Sender
	queue  string // where the messages go, if that is known at the start
	moves  bool
}

func (r route) Check(ctx context.Context) (err error) {
	if r.queue == "" && !r.moves {
		return r.sender.client.checkCredentials(ctx)
	}
	_, err = r.sender.outboxes.check(ctx, r.queue)
	return err
}

func (r route) Send(ctx context.Context, m *Message, promise broker.Promise[Result]) {
	if m == nil {
		promise.Resolve(Result{}, refusal(ErrRefused, "the message is nil"))
	} else if o, err := r.sender.outboxes.get(ctx, m.Queue); err != nil {
		promise.Resolve(Result{}, err)
	} else {
		o.send(ctx, m, r.moves, promise)
	}
}

func (r route) SendAlone(ctx context.Context, m *Message) (Result, error) {
	return broker.SendAndWait(ctx, func(promise broker.Promise[Result]) { r.Send(ctx, m, promise) })
}

// Address gives a key only on a FIFO queue, since no other keeps an order.
func (r route) Address(m *Message) broker.Address {
	m = cmp.Or(m, new(Message))
	to := broker.Address{System: system, Server: r.sender.client.server, Topic: nameOf(m.Queue)}
	if group := m.fifoGroup(); group != "" {
		to.Key = []byte(group)
	}
	return to
}
