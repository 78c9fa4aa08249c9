package mqtt

import (
	"context"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// Endpoint returns a topic that messages from any broker can be moved to, at QoS 1 and not
// retained. It does no work until it is used.
//
// A topic stores nothing, so this is for a consumer that is running. Package dlq/directory keeps
// dead letters.
//
// On MQTT 5 the key and the headers travel as user properties, and a move to a topic that
// nobody subscribes to fails with [ErrNoSubscribers]. On MQTT 3.1.1 only the payload is sent, and
// the broker confirms it even if it discards it, so the endpoint needs [Config.AssumeSubscribers].
func (s *Sender) Endpoint(topic string) delegate.Endpoint {
	invalid := checkFixedTopic("Endpoint", topic)
	if invalid == nil && !s.mayMove {
		invalid = configError("a move to topic %q could be lost unseen, since MQTT 3.1.1 confirms a message that nobody gets; "+
			"move to a directory (package dlq/directory), or set Config.AssumeSubscribers (ALOE_MQTT_ASSUME_SUBSCRIBERS for the tool) if the topic always has a subscriber", topic)
	}
	return endpoint{sender: s, topic: topic, route: s.session.Route(topic), invalid: invalid}
}

// endpoint is not a broker.NewEndpoint, because the size limit is known only once there is a
// connection. So a letter shrinks in its place in the queue, where no later one can overtake it.
type endpoint struct {
	sender  *Sender
	topic   string
	route   *session.Route
	invalid error // why nothing can be moved to the topic
}

func (e endpoint) Destination() delegate.Destination {
	srv := e.sender.server
	return delegate.Destination{System: system, Server: srv.Host(), Cluster: clusterOf(srv), Topic: e.topic, NoHeaders: srv.V311}
}

func (e endpoint) Check(ctx context.Context) error {
	if e.invalid != nil {
		return e.invalid
	}
	return e.sender.session.Check(ctx)
}

func (e endpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	if e.invalid != nil {
		done(e.invalid)
		return
	}
	if headers := alo.Propagated(ctx); len(headers) > 0 {
		m = m.WithHeaders(headers...)
	}
	e.sender.send(ctx, fromSource(m, e.topic), &session.PendingSend{
		Route: e.route, NeedsSubscriber: true,
		Promise: broker.NewPromise(func(_ Result, err error) { done(err) }),
		Shrink: func() (p session.Encoded, ok bool) {
			if m, ok = delegate.Shrink(m); !ok {
				return p, false
			}
			p, err := fromSource(m, e.topic).encode(e.sender.server)
			return p, err == nil
		},
	})
}
