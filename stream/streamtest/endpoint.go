package streamtest

import (
	"context"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// Endpoint is an in-memory [delegate.Endpoint]. It can be changed like a [Sender].
type Endpoint struct{ sender Sender[alo.Message] }

// NewEndpoint returns an endpoint for the given topic.
func NewEndpoint(topic string) *Endpoint { return &Endpoint{Sender[alo.Message]{topic: topic}} }

// Refuse has f give the verdict on each later message: an error refuses it. Nil accepts all.
// To play an outage, mark the error with [delegate.Unavailable].
func (e *Endpoint) Refuse(f func(alo.Message) error) { e.sender.Refuse(f) }

// FailCheck makes the start-up check fail with err, or pass again if err is nil.
func (e *Endpoint) FailCheck(err error) { e.sender.FailCheck(err) }

// Delay makes each later verdict take d. Verdicts keep the order of the sends.
func (e *Endpoint) Delay(d time.Duration) { e.sender.Delay(d) }

// Sent returns the messages that have been accepted, in order. Each has the position that it
// was read from.
func (e *Endpoint) Sent() []alo.Message { return e.sender.Sent() }

// Destination implements [delegate.Endpoint].
func (e *Endpoint) Destination() delegate.Destination {
	return delegate.Destination{System: system, Topic: e.sender.topic, Delays: true}
}

// Check implements [delegate.Endpoint]. Like a broker's endpoint, it refuses an empty topic.
func (e *Endpoint) Check(ctx context.Context) error {
	if e.sender.topic == "" {
		return broker.ConfigError(system, "an endpoint needs a topic")
	}
	return e.sender.Check(ctx)
}

// Send implements [delegate.Endpoint].
func (e *Endpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	e.sender.Send(ctx, m, broker.NewPromise(func(_ alo.Message, err error) { done(err) }))
}
