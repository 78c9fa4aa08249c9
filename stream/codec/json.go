package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/aloestream/aloe/internal/fault"
)

var errNull = errors.New("the JSON is null")

// JSON returns a decoder that gives the values of encoding/json, and for most types is faster. A
// byte order mark is ignored. Text that is not UTF-8 is malformed, and so is the JSON null, which
// is never a zero T. The text of a malformed payload's error quotes none of it; errors.As finds the cause.
func JSON[T any]() Decoder[T] {
	target := reflect.TypeFor[T]()
	unmarshal := unmarshalerFor(target)
	decode := Unmarshal(func(payload []byte, v *T) error {
		if !utf8.Valid(payload) {
			return newUTF8Error(payload)
		}
		payload = bytes.TrimPrefix(payload, []byte("\ufeff"))
		if string(bytes.Trim(payload, " \t\r\n")) == "null" {
			return errNull
		}
		err := unmarshal(payload, v)
		if err == nil || otherFault(err) != nil {
			return err
		}
		return &redactedError{describeUnmarshal(err, target), err}
	})
	return func(payload []byte) (v T, err error) {
		p, err := decode(payload)
		if err != nil {
			return v, err
		}
		return *p, nil
	}
}

// invalidUTF8Error has the offset of the first byte that is not UTF-8.
type invalidUTF8Error int

func newUTF8Error(payload []byte) invalidUTF8Error {
	for at := 0; ; {
		r, size := utf8.DecodeRune(payload[at:])
		if r == utf8.RuneError && size <= 1 {
			return invalidUTF8Error(at)
		}
		at += size
	}
}

func (e invalidUTF8Error) Error() string { return fmt.Sprintf("invalid UTF-8 after %d bytes", int(e)) }

// ToJSON is an [Encoder] that gives the bytes of encoding/json, and for most types is faster. A value
// that JSON cannot hold, such as NaN, is bad data. The text of that error quotes none of the value;
// errors.As finds the cause.
func ToJSON[T any](v T) ([]byte, error) {
	payload, err := marshal(v)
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
