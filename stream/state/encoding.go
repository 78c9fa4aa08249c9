package state

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/codec"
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
	t, survey := reflect.TypeFor[A](), typeSurvey{seen: map[reflect.Type]bool{}, numeric: true}
	err := survey.check(t, true)
	c := &coder[A]{numeric: survey.numeric && t.Size() <= largestNumeric, floats: survey.floats, decoder: codec.JSON[A]()}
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

// typeSurvey finds out what JSON would make of a type.
type typeSurvey struct {
	seen            map[reflect.Type]bool
	numeric, floats bool
}

func implements[I any](t reflect.Type) bool { return t.Implements(reflect.TypeFor[I]()) }

func marshals(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

// check returns the first part of t that would be lost. addressable says that JSON can call the methods of its pointer.
func (s *typeSurvey) check(t reflect.Type, addressable bool) error {
	pointer := reflect.PointerTo(t)
	if unmarshals := implements[json.Unmarshaler](pointer) || implements[encoding.TextUnmarshaler](pointer); unmarshals || marshals(pointer) {
		s.numeric = false
		return checkMarshaler(t, addressable)
	}
	switch kind := t.Kind(); {
	case kind == reflect.Float32 || kind == reflect.Float64:
		s.floats = true
		return nil
	case kind <= reflect.Uintptr:
		return nil
	case kind == reflect.Array:
		return s.check(t.Elem(), addressable)
	case kind == reflect.Struct:
		return s.checkFields(t, addressable, map[string]bool{})
	}
	if s.numeric = false; s.seen[t] {
		return nil
	}
	switch s.seen[t] = true; t.Kind() {
	case reflect.String:
		return nil
	case reflect.Pointer, reflect.Slice:
		return s.check(t.Elem(), true)
	case reflect.Map:
		key := t.Key()
		plain := !marshals(key) && (key.Kind() == reflect.String || reflect.Int <= key.Kind() && key.Kind() <= reflect.Uintptr)
		if !plain && (!implements[encoding.TextMarshaler](key) || !implements[encoding.TextUnmarshaler](reflect.PointerTo(key))) {
			return fmt.Errorf("the keys of %v are neither strings nor integers", t)
		}
		return s.check(t.Elem(), false)
	case reflect.Interface:
		return fmt.Errorf("%v is an interface, whose value would come back with another type", t)
	default:
		return fmt.Errorf("JSON cannot hold %v", t)
	}
}

func checkMarshaler(t reflect.Type, addressable bool) error {
	p := reflect.PointerTo(t)
	switch {
	case implements[json.Marshaler](p) && !implements[json.Unmarshaler](p),
		implements[encoding.TextMarshaler](p) && !implements[json.Unmarshaler](p) && !implements[encoding.TextUnmarshaler](p):
		return fmt.Errorf("%v has a method to marshal it, and none to unmarshal it", t)
	case !marshals(p):
		return fmt.Errorf("%v has a method to unmarshal it, and none to marshal it", t)
	case !addressable && !marshals(t):
		return fmt.Errorf("only a pointer to %v can be marshaled, so put pointers in the map", t)
	case t.Kind() == reflect.Struct && t.NumField() > 1:
		for field := range t.Fields() {
			if field.Anonymous && (marshals(field.Type) || marshals(reflect.PointerTo(field.Type))) {
				return fmt.Errorf("%v embeds %v, whose method would marshal that field alone; give the field a name", t, field.Type)
			}
		}
	}
	return nil
}

// checkFields adds the names of the fields to those of the struct that embeds t, if there is one.
func (s *typeSurvey) checkFields(t reflect.Type, addressable bool, names map[string]bool) error {
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		inner, folded := field.Type, strings.ToLower(cmp.Or(name, field.Name))
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embedded := field.Anonymous && name == "" && inner.Kind() == reflect.Struct
		var err error
		switch {
		case field.Name == "_":
		case tag == "-":
			err = fmt.Errorf("the field %s of %v has the tag json:\"-\"", field.Name, t)
		case !field.IsExported() && (!embedded || inner != field.Type):
			err = fmt.Errorf("the field %s of %v is not exported", field.Name, t)
		case names[folded]:
			err = fmt.Errorf("the field %s of %v has the same name as another", field.Name, t)
		case embedded:
			names[folded], s.numeric = true, s.numeric && inner == field.Type
			err = s.checkFields(inner, addressable || inner != field.Type, names)
		default:
			names[folded] = true
			err = s.check(field.Type, addressable)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
