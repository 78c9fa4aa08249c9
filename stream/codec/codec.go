// Package codec turns payloads into typed values and back, for any broker and any format.
// Give a [Decoder] to kafka.Decode or mqtt.Decode, and an [Encoder] to kafka.Encode or
// mqtt.Encode. A failure to decode is an ordinary step failure, and its dead letter is the
// original bytes.
//
// An error from a function that you give to a codec is blamed on the message, with two
// exceptions. An error that matches delegate.ErrUnavailable or delegate.ErrConfig is passed on
// as it is. An unmarked connection error or context error is marked as unavailable, since it
// means that a dependency such as a schema registry is down.
package codec

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloestream/aloe/internal/fault"
)

// These errors all match delegate.ErrBadData.
var (
	// ErrMalformed marks a payload that could not be decoded.
	ErrMalformed = fault.Mark(errors.New("malformed payload"), fault.BadData)
	// ErrInvalid marks a decoded value that failed its validation.
	ErrInvalid = fault.Mark(errors.New("invalid value"), fault.BadData)
	// ErrTombstone marks a message without a payload, which on a compacted topic deletes its
	// key. See [Nullable].
	ErrTombstone = fault.Mark(errors.New("the message is a tombstone: it has no payload"), fault.BadData)
)

// IsBadData matches any error that is the message's own fault, such as those of this package
// and of delegate.BadData. Trying such a message again cannot help.
func IsBadData(err error) bool { return fault.Of(err) == fault.BadData }

// Decoder makes a value of a payload. It must not write to the payload.
type Decoder[T any] func(payload []byte) (T, error)

// Encoder makes a payload of a value. proto.Marshal and the like fit in a one-line function.
type Encoder[T any] func(T) ([]byte, error)

// Unmarshal returns a decoder that calls unmarshal on a new T, as in
//
//	codec.Unmarshal(func(b []byte, o *pb.Order) error { return proto.Unmarshal(b, o) })
//
// A nil payload fails with [ErrTombstone], and unmarshal's error wraps [ErrMalformed]
// unless it is the fault of a dependency or of the set-up.
func Unmarshal[T any](unmarshal func([]byte, *T) error) Decoder[*T] {
	return func(payload []byte) (*T, error) {
		return decodeInto(payload, func() *T { return new(T) }, unmarshal)
	}
}

// decodeInto calls unmarshal on the zero value that target returns, and gives the errors of [Unmarshal].
func decodeInto[T any](payload []byte, target func() *T, unmarshal func([]byte, *T) error) (*T, error) {
	if payload == nil {
		return nil, ErrTombstone
	}
	v := target()
	if err := unmarshal(payload, v); err != nil {
		return nil, blame(ErrMalformed, err)
	}
	return v, nil
}

// Validate returns a decoder that also checks each value. check's error wraps [ErrInvalid]
// unless it is the fault of a dependency or of the set-up.
func (d Decoder[T]) Validate(check func(T) error) Decoder[T] {
	return func(payload []byte) (T, error) {
		v, err := d(payload)
		if err != nil {
			return v, err
		}
		if err := check(v); err != nil {
			return v, blame(ErrInvalid, err)
		}
		return v, nil
	}
}

// Nullable returns a decoder that gives nil for a tombstone, in place of failing.
func Nullable[T any](d Decoder[T]) Decoder[*T] {
	return func(payload []byte) (*T, error) {
		if payload == nil {
			return nil, nil
		}
		v, err := d(payload)
		if err != nil {
			return nil, err
		}
		return &v, nil
	}
}

// blame wraps err in the given sentinel, unless the message is not at fault.
func blame(sentinel, err error) error {
	if other := otherFault(err); other != nil {
		return other
	}
	return fmt.Errorf("%w: %w", sentinel, err)
}

// otherFault returns err with its mark if it is the fault of a dependency or of the set-up.
// Otherwise it returns nil.
func otherFault(err error) error {
	switch kind := fault.Of(err); {
	case kind.Innocent():
		return err
	case kind == fault.BadData:
		return nil
	case fault.IsConnection(err), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return fault.Mark(err, fault.Unavailable)
	}
	return nil
}
