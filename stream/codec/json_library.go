package codec

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	fast "github.com/goccy/go-json"
)

// This file chooses between encoding/json and the faster go-json. The fuzz tests compare the two, and
// the types on which they have differed are left to encoding/json. So is whatever go-json fails on,
// because programs match the types of encoding/json's errors.

// unmarshalerFor returns a function that decodes into a pointer to a zero value of type t.
func unmarshalerFor(t reflect.Type) func(payload []byte, v any) error {
	if hasPart(t, decodesDifferently, map[reflect.Type]bool{}) {
		return json.Unmarshal
	}
	clears := clearsSlice(t)
	return func(payload []byte, v any) error {
		if clears(payload) {
			return json.Unmarshal(payload, v)
		}
		if err := fast.Unmarshal(payload, v); err == nil || otherFault(err) != nil {
			return err
		}
		reflect.ValueOf(v).Elem().SetZero()
		return json.Unmarshal(payload, v)
	}
}

// decodesDifferently also matches a field with the option "string", for which go-json takes "NaN" and "+1".
func decodesDifferently(t reflect.Type, tag reflect.StructTag) bool {
	return hasOtherMethods(t) || slices.Contains(strings.Split(tag.Get("json"), ",")[1:], "string")
}

// hasOtherMethods matches a type with methods for JSON that only one of the two libraries may call.
func hasOtherMethods(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	_, decodes := pointer.MethodByName("UnmarshalJSONFrom")
	_, encodes := pointer.MethodByName("MarshalJSONTo")
	return decodes || encodes || pointer.Implements(reflect.TypeFor[fast.UnmarshalerContext]()) || pointer.Implements(reflect.TypeFor[fast.MarshalerContext]())
}

var encodesFast sync.Map // reflect.Type to bool

func marshal[T any](v T) ([]byte, error) {
	t := reflect.TypeOf(v)
	ok, known := encodesFast.Load(t)
	if !known {
		ok = t != nil && !hasPart(t, encodesDifferently, map[reflect.Type]bool{})
		encodesFast.Store(t, ok)
	}
	if ok.(bool) {
		if payload, err := fast.MarshalOf(v); err == nil || otherFault(err) != nil {
			return payload, err
		}
	}
	return json.Marshal(v)
}

func encodesDifferently(t reflect.Type, _ reflect.StructTag) bool {
	if hasOtherMethods(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Pointer: // go-json can crash on a pointer to a pointer to a marshaler
		return t.Elem().Kind() == reflect.Pointer
	case reflect.Array: // it calls the methods of a pointer on elements that have no address
		return t.Elem().Kind() == reflect.Struct || reflect.PointerTo(t.Elem()).NumMethod() > 0
	default: // an interface can hold either
		return t.Kind() == reflect.Interface
	}
}

// hasPart reports whether t, or a type within it that JSON reaches, matches. A field's type comes with its tag.
func hasPart(t reflect.Type, match func(reflect.Type, reflect.StructTag) bool, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Array, reflect.Map, reflect.Pointer, reflect.Slice:
		if hasPart(t.Elem(), match, seen) || t.Kind() == reflect.Map && hasPart(t.Key(), match, seen) {
			return true
		}
	case reflect.Struct:
		for field := range t.Fields() {
			if (field.IsExported() || field.Anonymous) && (match(field.Type, field.Tag) || hasPart(field.Type, match, seen)) {
				return true
			}
		}
	default:
	}
	return match(t, "")
}
