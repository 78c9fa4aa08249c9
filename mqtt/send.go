package mqtt

import (
	"context"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Result is the broker's confirmation of a message.
type Result struct {
	Topic string
	// NoSubscribers is set if an MQTT 5 broker said that no subscription matched the topic.
	// Not every broker says so. Add a Check step to treat it as a failure.
	NoSubscribers bool
}

// Send builds a message from each value and publishes it without waiting for the broker.
// The results come out in each lane's order, and an element is acked only after its own.
// Building and sending are both steps, whose failures go through the policies.
func Send[T any](s stream.Stream[T], sender *Sender, build func(T) (*Message, error), opts ...stream.StepOption) stream.Stream[Result] {
	var to broker.Sender[*Message, Result]
	if sender != nil {
		p := pipeline{sender: sender, route: new(route)}
		if topic, ok := broker.DeclaredTopic(build); ok {
			p.route, p.invalid = sender.outbox.route(topic), checkFixedTopic("Encode", topic)
		}
		to = p
	}
	return stream.Send(s, to, build, opts...)
}

// pipeline is a Sender as the stream package uses it.
type pipeline struct {
	sender  *Sender
	route   *route
	invalid error // what is wrong with the topic that was given to Encode
}

func (p pipeline) Check(ctx context.Context) error {
	if p.invalid != nil {
		return p.invalid
	}
	return p.sender.check(ctx)
}

func (p pipeline) Send(ctx context.Context, m *Message, done broker.Promise[Result]) {
	p.sender.send(ctx, propagated(ctx, m), &flight{route: p.route, done: done})
}

func (p pipeline) SendAlone(ctx context.Context, m *Message) (Result, error) {
	return p.sender.sendAlone(ctx, m, &flight{route: p.route})
}

// Address gives every message a key, since order on a topic always matters.
func (pipeline) Address(m *Message) broker.Address {
	if m == nil {
		return broker.Address{System: system}
	}
	return broker.Address{System: system, Topic: m.Topic, Key: []byte{}}
}
