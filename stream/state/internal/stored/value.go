package stored

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/internal/jsontype"
)

// LargestNumeric is the most bytes of a value that is kept as it is.
const LargestNumeric = 1 << 10

// Value is a value as a store keeps it. One that is made of numbers alone is kept as it is, since a copy of
// it shares nothing. Any other is kept encoded, so that neither a failed fold nor a later step can change it.
type Value[A any] struct {
	value   A
	encoded []byte
}

// Len returns the length of the value's JSON, or 0 if it is kept as it is.
func (h Value[A]) Len() int { return len(h.encoded) }

// Extra returns the bytes that the value takes outside itself.
func (h Value[A]) Extra() int { return cap(h.encoded) }

// Coder converts the values of one type.
type Coder[A any] struct {
	numeric, floats bool
	decoder         codec.Decoder[A]
}

// NewCoder fails if some value of A would not come back from its encoding.
func NewCoder[A any]() (*Coder[A], error) {
	t := reflect.TypeFor[A]()
	traits, err := jsontype.Check(t, jsontype.RefuseOmitted)
	c := &Coder[A]{numeric: traits.Numeric && t.Size() <= LargestNumeric, floats: traits.Floats, decoder: codec.JSON[A]()}
	if err == nil {
		var zero []byte
		if zero, err = c.encode(*new(A)); err == nil {
			_, err = c.decode(zero)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("its type %v would not survive being stored as JSON: %v", t, err) //nolint:errorlint // no record is at fault
	}
	return c, nil
}

var (
	replacement = []byte(`\ufffd`) // is what JSON makes of a byte that is not UTF-8
	errNotUTF8  = delegate.BadData(errors.New("the state has a string that is not UTF-8, which JSON would alter; use []byte"))
)

func (c *Coder[A]) encode(value A) ([]byte, error) {
	encoded, err := codec.ToJSON(&value)
	if err != nil || !bytes.Contains(encoded, replacement) {
		return encoded, err
	}
	// The character itself is written without an escape, so the second encoding differs only if it took the place of a byte.
	if value, err = c.decode(encoded); err == nil {
		if again, _ := codec.ToJSON(&value); !bytes.Equal(again, encoded) {
			err = errNotUTF8
		}
	}
	return encoded, err
}

func (c *Coder[A]) decode(encoded []byte) (value A, err error) {
	if string(encoded) == "null" {
		return value, nil
	}
	return c.decoder(encoded)
}

// Numeric reports whether values are kept as they are.
func (c *Coder[A]) Numeric() bool { return c.numeric }

// Hold fails for a value that cannot be stored, such as NaN.
func (c *Coder[A]) Hold(value A) (h Value[A], err error) {
	if !c.numeric {
		h.encoded, err = c.encode(value)
	} else if h.value = value; c.floats {
		_, err = c.encode(value)
	}
	return h, err
}

// Load returns a value from the changelog.
func (c *Coder[A]) Load(encoded []byte) (Value[A], error) {
	value, err := c.decode(encoded)
	if c.numeric {
		return Value[A]{value: value}, err
	}
	return Value[A]{encoded: bytes.Clone(encoded)}, err
}

// Open returns a value that shares nothing with h.
func (c *Coder[A]) Open(h Value[A]) (A, error) {
	if h.encoded == nil {
		return h.value, nil
	}
	return c.decode(h.encoded)
}

// JSON returns bytes that must not be written to.
func (c *Coder[A]) JSON(h Value[A]) []byte {
	if h.encoded == nil {
		h.encoded, _ = c.encode(h.value) // Hold has ruled out an error
	}
	return h.encoded
}
