package mqtt

import (
	"context"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Result is the broker's confirmation of a message.
type Result = struct {
	Topic string
	// NoSubscribers is set if an MQTT 5 broker said that no subscription matched the topic.
	// Not every broker says so. Unless the message is retained it is gone, which the log and the
	// metrics show. Add a Check step to treat it as a failure.
	NoSubscribers bool
}

// Publisher is what a pipeline needs of a [Sender]. A config field of this type takes a *Sender
// in production, and a streamtest.Sender[*Message] in a test. [Send] refuses any other.
type Publisher interface {
	SendMessage(ctx context.Context, m *Message) error
	Endpoint(topic string) delegate.Endpoint
}

// Send builds a message from each value and publishes it without waiting for the broker.
// The results come out in each lane's order, and an element is acked only after its own.
// Building and sending are both steps, whose failures go through the policies.
func Send[T any](s stream.Stream[T], sender Publisher, build func(T) (*Message, error), opts ...stream.StepOption) stream.Stream[Result] {
	if own, _ := sender.(*Sender); own != nil {
		p := pipeline{sender: own, route: new(session.Route)}
		if topic, ok := broker.DeclaredTopic(build); ok {
			p.route, p.invalid = own.session.Route(topic), checkFixedTopic("Encode", topic)
		}
		return stream.Send(s, p, build, opts...)
	}
	fake := broker.FakeSender(system, sender, func(_ *Message, to broker.Address) Result { return Result{Topic: to.Topic} })
	return stream.Send(s, fake, build, opts...)
}

// pipeline is a Sender as the stream package uses it.
type pipeline struct {
	sender  *Sender
	route   *session.Route
	invalid error // what is wrong with the topic that was given to Encode
}

func (p pipeline) Check(ctx context.Context) error {
	if p.invalid != nil {
		return p.invalid
	}
	return p.sender.session.Check(ctx)
}

func (p pipeline) Send(ctx context.Context, m *Message, done broker.Promise[Result]) {
	p.sender.send(ctx, propagated(ctx, m), &session.PendingSend{Route: p.route, Promise: done})
}

func (p pipeline) SendAlone(ctx context.Context, m *Message) (Result, error) {
	return p.sender.sendAlone(ctx, m, &session.PendingSend{Route: p.route})
}

// Discarded implements [broker.DiscardReporter].
func (pipeline) Discarded(m *Message, result Result) error {
	if result.NoSubscribers && !m.Retain {
		return ErrNoSubscribers
	}
	return nil
}

// Address gives every message a key, since order on a topic always matters.
func (p pipeline) Address(m *Message) broker.Address {
	if m == nil {
		return broker.Address{System: system}
	}
	return broker.Address{System: system, Server: p.sender.server.Host(), Topic: m.Topic, Key: []byte{}}
}
