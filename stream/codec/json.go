package codec

import (
	"encoding/json"
	"errors"
	"reflect"

	"github.com/aloestream/aloe/internal/fault"
)

var errNull = errors.New("the JSON is null")

// JSON returns a decoder on encoding/json. The JSON null is malformed, and not a zero T.
// The text of a malformed payload's error quotes none of it; errors.As finds the cause.
func JSON[T any]() Decoder[T] {
	decode := Unmarshal(func(payload []byte, v **T) error {
		switch err := json.Unmarshal(payload, v); {
		case err == nil && *v == nil:
			return errNull
		case err == nil || otherFault(err) != nil:
			return err
		default:
			return &redactedError{describeUnmarshal(err, reflect.TypeFor[T]()), err}
		}
	})
	return func(payload []byte) (v T, err error) {
		p, err := decode(payload)
		if err != nil {
			return v, err
		}
		return **p, nil
	}
}

// ToJSON is an [Encoder] on encoding/json. A value that JSON cannot hold, such as NaN, is bad
// data. The text of that error quotes none of the value; errors.As finds the cause.
func ToJSON[T any](v T) ([]byte, error) {
	payload, err := json.Marshal(v)
	if err == nil {
		return payload, nil
	}
	if other := otherFault(err); other != nil {
		return nil, other
	}
	redacted := &redactedError{describeMarshal(err), err}
	if _, ok := errors.AsType[*json.UnsupportedTypeError](err); ok {
		// A type such as a channel is the program's choice, and may fail for every message.
		return nil, redacted
	}
	return nil, fault.Mark(redacted, fault.BadData)
}
