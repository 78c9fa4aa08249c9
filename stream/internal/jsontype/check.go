// Package jsontype finds out whether the values of a type would come back from JSON as they were.
package jsontype

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// Omitted says whether a type may have fields with the tag json:"-".
type Omitted int

// The values of [Omitted].
const (
	RefuseOmitted Omitted = iota
	AllowOmitted
)

// Traits says what a type is made of.
type Traits struct {
	Numeric bool // of numbers and booleans alone, so that a copy shares nothing
	Floats  bool // it has some, which may be NaN
}

// Check fails with the first part of t that JSON would lose. A type with its own methods is trusted.
func Check(t reflect.Type, omitted Omitted) (Traits, error) {
	s := survey{Traits: Traits{Numeric: true}, omitted: omitted, seen: map[reflect.Type]bool{}}
	err := s.check(t, true)
	return s.Traits, err
}

// survey finds out what JSON would make of a type.
type survey struct {
	Traits
	omitted Omitted
	seen    map[reflect.Type]bool
}

func implements[I any](t reflect.Type) bool { return t.Implements(reflect.TypeFor[I]()) }

func marshals(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

// check returns the first part of t that would be lost. addressable says that JSON can call the methods of its pointer.
func (s *survey) check(t reflect.Type, addressable bool) error {
	pointer := reflect.PointerTo(t)
	if unmarshals := implements[json.Unmarshaler](pointer) || implements[encoding.TextUnmarshaler](pointer); unmarshals || marshals(pointer) {
		s.Numeric = false
		return checkMarshaler(t, addressable)
	}
	switch kind := t.Kind(); {
	case kind == reflect.Float32 || kind == reflect.Float64:
		s.Floats = true
		return nil
	case kind <= reflect.Uintptr:
		return nil
	case kind == reflect.Array:
		return s.check(t.Elem(), addressable)
	case kind == reflect.Struct:
		return s.checkFields(t, addressable, map[string]bool{})
	}
	if s.Numeric = false; s.seen[t] {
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
func (s *survey) checkFields(t reflect.Type, addressable bool, names map[string]bool) error {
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
		case field.Name == "_", tag == "-" && s.omitted == AllowOmitted:
		case tag == "-":
			err = fmt.Errorf("the field %s of %v has the tag json:\"-\"", field.Name, t)
		case !field.IsExported() && (!embedded || inner != field.Type):
			err = fmt.Errorf("the field %s of %v is not exported", field.Name, t)
		case names[folded]:
			err = fmt.Errorf("the field %s of %v has the same name as another", field.Name, t)
		case embedded:
			names[folded], s.Numeric = true, s.Numeric && inner == field.Type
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
