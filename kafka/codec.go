package kafka

import (
	"context"
	"slices"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

// Decoded is a typed value with the record that it came in.
type Decoded[T any] struct {
	Value  T
	Record *Record
}

// Key returns the key of the record that a value came in. It orders work by that key, as in
//
//	stream.ConcurrentByKey(payments, 64, kafka.Key)
//
// Records without a key share the empty one, and so run one at a time.
func Key[T any](d Decoded[T]) string { return string(d.Record.Key) }

// Decode decodes the value of each record. A failure is an ordinary step failure, and its
// dead letter is the original bytes.
func Decode[T any](records stream.Stream[*Record], decode codec.Decoder[T], opts ...stream.StepOption) stream.Stream[Decoded[T]] {
	var step func(context.Context, *Record) (Decoded[T], error) // Map refuses it if it stays nil
	if decode != nil {
		step = func(_ context.Context, r *Record) (Decoded[T], error) {
			value, err := decode(r.Value)
			return Decoded[T]{Value: value, Record: r}, err
		}
	}
	return stream.Map(records, step, broker.DecodeOptions[T](opts)...)
}

// Encode returns a function for [Send] that makes a record for the topic out of each value.
// key may be nil, for records without one. A record has the headers that each of the further
// functions returns, in order. Send checks the topic before anything is consumed.
func Encode[T any](topic string, encode codec.Encoder[T], key func(T) []byte, headers ...func(T) []Header) func(T) (*Record, error) {
	if encode == nil || slices.ContainsFunc(headers, func(f func(T) []Header) bool { return f == nil }) {
		return nil // Send refuses it
	}
	return broker.DeclareTopic(topic, func(v T) (*Record, error) {
		value, err := encode(v)
		if err != nil {
			return nil, err
		}
		r := &Record{Topic: topic, Value: value}
		if key != nil {
			r.Key = key(v)
		}
		for _, of := range headers {
			r.Headers = append(r.Headers, of(v)...)
		}
		return r, nil
	})
}
