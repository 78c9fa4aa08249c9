package mqtt

import (
	"slices"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

// Decoded is a decoded payload, with the message that it came from.
type Decoded[T any] struct {
	Value   T
	Message *Message
}

// Decode decodes each message's payload. A failure goes through the policies like that of any
// step, and its dead letter is the original bytes.
//
// An empty payload, which in MQTT clears a retained message, is a tombstone: it fails with
// [codec.ErrTombstone] unless the decoder is [codec.Nullable].
func Decode[T any](messages stream.Stream[*Message], decode codec.Decoder[T], opts ...stream.StepOption) stream.Stream[Decoded[T]] {
	step := broker.DecodeStep(decode, func(m *Message) []byte { return m.Payload }, func(v T, m *Message) Decoded[T] { return Decoded[T]{v, m} })
	return stream.Map(messages, step, broker.DecodeOptions[T](opts)...)
}

// Encode returns a function for [Send] that makes a message to the topic out of each value.
// subtopic may be nil; otherwise its result is added to the topic after a slash. A message has the
// user properties that each of the further functions returns, in order.
//
// An invalid topic is a configuration error, which Send reports before anything is consumed.
// An invalid subtopic is the fault of its message.
func Encode[T any](topic string, encode codec.Encoder[T], subtopic func(T) string, properties ...func(T) []UserProperty) func(T) (*Message, error) {
	if encode == nil || slices.ContainsFunc(properties, func(f func(T) []UserProperty) bool { return f == nil }) {
		return nil
	}
	if subtopic != nil {
		topic += "/"
	}
	invalid := checkFixedTopic("Encode", topic)
	return broker.DeclareTopic(topic, func(value T) (m *Message, err error) {
		if invalid != nil {
			return nil, invalid
		}
		m = &Message{Topic: topic}
		if subtopic != nil {
			m.Topic += subtopic(value)
		}
		for _, of := range properties {
			m.UserProperties = append(m.UserProperties, of(value)...)
		}
		m.Payload, err = encode(value)
		return m, err
	})
}
