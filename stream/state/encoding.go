package state

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/internal/jsontype"
)

// largestNumeric is the most bytes of a value that is kept as it is.
const largestNumeric = 1 << 10

// held is a value as a store keeps it. One that is made of numbers alone is kept as it is, since a copy of
// it shares nothing. Any other is kept encoded, so that neither a failed fold nor a later step can change it.
type held[A any] struct {
	value   A
	encoded []byte
}

// coder converts the values of one type.
type coder[A any] struct {
	numeric, floats bool
	decoder         codec.Decoder[A]
}

// newCoder fails if some value of A would not come back from its encoding.
func newCoder[A any]() (*coder[A], error) {
	t := reflect.TypeFor[A]()
	traits, err := jsontype.Check(t, jsontype.RefuseOmitted)
	c := &coder[A]{numeric: traits.Numeric && t.Size() <= largestNumeric, floats: traits.Floats, decoder: codec.JSON[A]()}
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

func (c *coder[A]) encode(value A) ([]byte, error) {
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

func (c *coder[A]) decode(encoded []byte) (value A, err error) {
	if string(encoded) == "null" {
		return value, nil
	}
	return c.decoder(encoded)
}

// hold fails for a value that cannot be stored, such as NaN.
func (c *coder[A]) hold(value A) (h held[A], err error) {
	if !c.numeric {
		h.encoded, err = c.encode(value)
	} else if h.value = value; c.floats {
		_, err = c.encode(value)
	}
	return h, err
}

// load returns a value from the changelog.
func (c *coder[A]) load(encoded []byte) (held[A], error) {
	value, err := c.decode(encoded)
	if c.numeric {
		return held[A]{value: value}, err
	}
	return held[A]{encoded: bytes.Clone(encoded)}, err
}

// open returns a value that shares nothing with h.
func (c *coder[A]) open(h held[A]) (A, error) {
	if h.encoded == nil {
		return h.value, nil
	}
	return c.decode(h.encoded)
}

// json returns bytes that must not be written to.
func (c *coder[A]) json(h held[A]) []byte {
	if h.encoded == nil {
		h.encoded, _ = c.encode(h.value) // hold has ruled out an error
	}
	return h.encoded
}
