package sqs

import (
	"context"
	"slices"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

// Decoded is a decoded body, with the message that it came from.
type Decoded[T any] struct {
	Value   T
	Message *Message
}

// Decode decodes each message's body. A failure goes through the policies like that of any step, and its
// dead letter is the original bytes.
func Decode[T any](messages stream.Stream[*Message], decode codec.Decoder[T], opts ...stream.StepOption) stream.Stream[Decoded[T]] {
	var step func(context.Context, *Message) (Decoded[T], error)
	if decode != nil {
		step = func(_ context.Context, m *Message) (Decoded[T], error) {
			value, err := decode(m.Body)
			return Decoded[T]{Value: value, Message: m}, err
		}
	}
	return stream.Map(messages, step, broker.DecodeOptions[T](opts)...)
}

// Encode returns a function for [Send] that makes a message to the queue out of each value. Send checks the
// queue before anything is consumed. key may be nil, and gives [Message.Key]. A message has the attributes
// that each of the further functions returns.
func Encode[T any](queue string, encode codec.Encoder[T], key func(T) string, attributes ...func(T) []Attribute) func(T) (*Message, error) {
	if encode == nil || slices.ContainsFunc(attributes, func(f func(T) []Attribute) bool { return f == nil }) {
		return nil
	}
	return broker.DeclareTopic(queue, func(value T) (m *Message, err error) {
		m = &Message{Queue: queue}
		if key != nil {
			m.Key = []byte(key(value))
		}
		for _, of := range attributes {
			m.Attributes = append(m.Attributes, of(value)...)
		}
		m.Body, err = encode(value)
		return m, err
	})
}
