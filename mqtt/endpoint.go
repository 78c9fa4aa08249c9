package mqtt

import (
	"context"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// Endpoint returns a topic that messages from any broker can be moved to, at QoS 1 and not
// retained. It does no work until it is used.
//
// On MQTT 5 the key and the headers travel as user properties, and a move to a topic that
// nobody subscribes to fails with [ErrNoSubscribers]; see [CreateSession]. On MQTT 3.1.1 only
// the payload is sent, and the broker confirms it even if it discards it.
func (s *Sender) Endpoint(topic string) delegate.Endpoint {
	return endpoint{sender: s, topic: topic, route: s.outbox.route(topic), invalid: checkFixedTopic("Endpoint", topic)}
}

type endpoint struct {
	sender  *Sender
	topic   string
	route   *route
	invalid error // what is wrong with the topic
}

func (e endpoint) Destination() delegate.Destination {
	srv := e.sender.server
	return delegate.Destination{System: system, Cluster: srv.cluster(), Topic: e.topic, NoHeaders: srv.Version == V311}
}

func (e endpoint) Check(ctx context.Context) error {
	if e.invalid != nil {
		return e.invalid
	}
	return e.sender.check(ctx)
}

func (e endpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	if e.invalid != nil {
		done(e.invalid)
		return
	}
	if headers := alo.Propagated(ctx); len(headers) > 0 {
		m = m.WithHeaders(headers...)
	}
	e.sender.send(ctx, fromSource(m, e.topic), &flight{
		route: e.route, needsSubscriber: true,
		done: broker.NewPromise(func(_ Result, err error) { done(err) }),
		shrink: func() (p publication, ok bool) {
			if m, ok = delegate.Shrink(m); !ok {
				return p, false
			}
			p, err := encodePublish(e.sender.server.dialect, fromSource(m, e.topic))
			return p, err == nil
		},
	})
}
