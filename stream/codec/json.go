package codec

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/internal/fault"
)

var (
	errNull   = errors.New("the JSON is null")
	errTime   = errors.New("a time is not a JSON string")
	errUTF16  = errors.New("the text has the wrong encoding: it looks like UTF-16, and must be UTF-8")
	errGzip   = errors.New("it looks like gzip, and not like JSON")
	errFramed = errors.New("it begins like a payload of a schema registry: read it with package kafka/schema")
)

// JSON returns a decoder that gives the values of encoding/json, and for most types is faster. A
// byte order mark is ignored. Text that is not UTF-8 is malformed, and so is the JSON null, which
// is never a zero T. The text of a malformed payload's error quotes none of it; errors.As finds the cause.
func JSON[T any]() Decoder[T] {
	target := reflect.TypeFor[T]()
	unmarshal := unmarshalerFor(target)
	reuse, spare := !hasPart(target, mayKeepAddress, map[reflect.Type]bool{}), sync.Pool{New: func() any { return new(T) }}
	take := func() *T { return spare.Get().(*T) }
	read := func(payload []byte, into *T) error { return readJSON(payload, into, unmarshal) }
	return func(payload []byte) (v T, err error) {
		into, err := decodeInto(payload, take, read)
		if err != nil {
			return v, err
		}
		if v = *into; reuse {
			*into = *new(T)
			spare.Put(into)
		}
		return v, nil
	}
}

// mayKeepAddress matches a type that decodes itself, whose method could keep a pointer into what it was called on.
func mayKeepAddress(t reflect.Type, _ reflect.StructTag) bool {
	pointer := reflect.PointerTo(t)
	return t != reflect.TypeFor[time.Time]() &&
		(pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()))
}

// readJSON checks the text and decodes it into a pointer to a zero value. Its errors quote none of the payload.
func readJSON(payload []byte, into any, unmarshal func([]byte, any) error) error {
	if !utf8.Valid(payload) {
		return cmp.Or(otherFormat(payload), notUTF8(payload))
	}
	payload = bytes.TrimPrefix(payload, []byte("\ufeff"))
	if string(bytes.Trim(payload, " \t\r\n")) == "null" {
		return errNull
	}
	err := unmarshal(payload, into)
	if err == nil || otherFault(err) != nil {
		return err
	}
	if err.Error() == timeNotString {
		return errTime
	}
	return cmp.Or[error](otherFormat(payload), &redactedError{describeUnmarshal(err, reflect.TypeOf(into).Elem()), err})
}

// timeNotString is the error of time.Time for a number, such as the milliseconds that Java's producers write.
const timeNotString = "Time.UnmarshalJSON: input is not a JSON string"

// otherFormat says what a producer seems to have sent in place of JSON, or returns nil. No JSON begins in these ways.
func otherFormat(payload []byte) error {
	begins := func(prefix string) bool { return bytes.HasPrefix(payload, []byte(prefix)) }
	switch {
	case begins("\xff\xfe"), begins("\xfe\xff"), begins("{\x00"), begins("[\x00"), begins("\x00{"), begins("\x00["):
		return errUTF16
	case begins("\x1f\x8b"):
		return errGzip
	case begins("\x00\x00") && len(payload) >= 5: // a zero byte, and an ID below 16 million
		return errFramed
	}
	return nil
}

// notUTF8 names the first byte that is not UTF-8, counting from 1 as encoding/json does.
func notUTF8(payload []byte) error {
	for at := 0; ; {
		r, size := utf8.DecodeRune(payload[at:])
		if r == utf8.RuneError && size <= 1 {
			return fmt.Errorf("the text has the wrong encoding: byte %d is not UTF-8", at+1)
		}
		at += size
	}
}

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
