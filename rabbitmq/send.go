package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/rabbitmq/internal/confirm"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

// Result is the broker's confirmation of a message.
type Result struct{ Exchange, RoutingKey, MessageID string }

// Publisher is what a pipeline needs of a [Sender]. A config field of this type takes a *Sender
// in production, and a streamtest.Sender[*Message] in a test. [Send] refuses any other.
type Publisher interface {
	SendMessage(ctx context.Context, m *Message) error
	Endpoint(queue string) delegate.Endpoint
}

// Send builds a message from each value and publishes it without waiting for the broker. The results come
// out in each lane's order, and an element is acked only after its own. Building and sending are both steps.
func Send[T any](s stream.Stream[T], sender Publisher, build func(T) (*Message, error), opts ...stream.StepOption) stream.Stream[Result] {
	if own, _ := sender.(*Sender); own != nil {
		target, _ := broker.DeclaredTopic(build)
		return stream.Send(s, pipeline{own.channels, own.server, target}, build, opts...)
	}
	fake := broker.FakeSender(system, sender, func(m *Message, _ broker.Address) Result {
		m = cmp.Or(m, &noMessage)
		return Result{m.Exchange, m.RoutingKey, m.MessageID}
	})
	return stream.Send(s, fake, build, opts...)
}

// Endpoint returns a queue that messages from any broker can be moved to. The queue must exist, and the
// login must be allowed to write to the default exchange. A letter that reaches no queue is never confirmed.
func (s *Sender) Endpoint(queue string) delegate.Endpoint {
	return broker.NewEndpoint(pipeline{s.channels, s.server, "queue " + queue}, func(m alo.Message) *Message { return fromSource(m, queue) },
		func() delegate.Destination { return s.server.destination(queue) })
}

func (s *server) destination(queue string) delegate.Destination {
	return delegate.Destination{System: system, Server: s.host(), Cluster: s.cluster, Topic: queue}
}

// pipeline is a Sender as the stream package uses it.
type pipeline struct {
	*confirm.Sender[*Message, Result]
	server *server
	target string // "queue NAME" or "exchange NAME", if that is known beforehand
}

func (p pipeline) Check(ctx context.Context) error {
	kind, name, known := strings.Cut(p.target, " ")
	switch {
	case p.Err() != nil:
		return p.Err()
	case known && name == "" || len(name) > maxName:
		return configError("the name of the %s is %.100q; it must have from 1 to %d bytes", kind, name, maxName)
	case kind == "exchange":
		return p.server.check(ctx, route{exchange: name})
	}
	return p.server.check(ctx, route{key: name})
}

// Address names the exchange, or with none the queue. Order matters among the messages with one routing key.
func (p pipeline) Address(m *Message) broker.Address {
	m = cmp.Or(m, &noMessage)
	return broker.Address{System: system, Server: p.server.host(), Topic: cmp.Or(m.Exchange, m.RoutingKey), Key: []byte(m.RoutingKey)}
}

// Decoded is a decoded body, with the message that it came from.
type Decoded[T any] struct {
	Value   T
	Message *Message
}

// Decode decodes each message's body. A failure goes through the policies like that of any step, and its
// dead letter is the original bytes. An empty body fails with [codec.ErrTombstone] unless the decoder is [codec.Nullable].
func Decode[T any](messages stream.Stream[*Message], decode codec.Decoder[T], opts ...stream.StepOption) stream.Stream[Decoded[T]] {
	step := broker.DecodeStep(decode, func(m *Message) []byte { return m.Body }, func(v T, m *Message) Decoded[T] { return Decoded[T]{v, m} })
	return stream.Map(messages, step, broker.DecodeOptions[T](opts)...)
}

// Encode returns a function for [Send] that makes a persistent message with a new ID out of each value.
// With no exchange, the routing key is the name of a queue. Send checks that the one or the other exists.
// Each of the further functions may then change the message, to set its headers or its own routing key.
func Encode[T any](exchange, routingKey string, encode codec.Encoder[T], edits ...func(T, *Message)) func(T) (*Message, error) {
	if encode == nil {
		return nil
	}
	target := "exchange " + exchange
	if exchange == "" {
		target = "queue " + routingKey
	}
	return broker.DeclareTopic(target, func(value T) (m *Message, err error) {
		m = &Message{Exchange: exchange, RoutingKey: routingKey, MessageID: rand.Text()}
		m.Body, err = encode(value)
		for _, edit := range edits {
			edit(value, m)
		}
		return m, err
	})
}
