package jsonschema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

type pairing struct {
	schema *validator.Schema
	in     reflect.Type
}

// checkFit finds the plain reasons why no value of a Go type could pass a schema: a property that
// it lacks, one that it must not have, or one of another type. Each value is still checked in full.
func checkFit(s *validator.Schema, t reflect.Type, path string, seen map[pairing]bool) error {
	t = format.Deref(t)
	if seen[pairing{s, t}] || t.Kind() == reflect.Interface || writesItself(t) {
		return nil
	}
	if seen[pairing{s, t}] = true; s.Ref != nil {
		return checkFit(s.Ref, t, path, seen)
	}
	if s.Types != nil && !slices.ContainsFunc(s.Types.ToStrings(), func(name string) bool { return writesAs(t, name) }) {
		return fmt.Errorf("%q must be of type %s, and is a %v", "/"+strings.TrimSuffix(path, "/"), strings.Join(s.Types.ToStrings(), " or "), t)
	}
	if items, ok := s.Items.(*validator.Schema); ok && t.Kind() == reflect.Slice {
		return checkFit(items, t.Elem(), path, seen)
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	fields := format.Fields(t, "json")
	for _, name := range s.Required {
		if _, ok := format.Find(fields, name); !ok {
			return fmt.Errorf("the property %q is required, and %v lacks it", path+name, t)
		}
	}
	for _, f := range fields {
		switch property := s.Properties[f.Name]; {
		case property == nil && s.AdditionalProperties == false && s.PatternProperties == nil:
			return fmt.Errorf("the schema does not allow the property %q", path+f.Name)
		case property != nil && !slices.Contains(strings.Split(f.Options, ","), "string"):
			if err := checkFit(property, f.Type, path+f.Name+"/", seen); err != nil {
				return err
			}
		}
	}
	return nil
}

func writesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return t == reflect.TypeFor[json.Number]() || p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// writesAs reports whether a Go type can be written as the JSON type with the given name.
func writesAs(t reflect.Type, name string) bool {
	zero, kind := reflect.Zero(t), t.Kind()
	switch name {
	case "boolean":
		return kind == reflect.Bool
	case "integer", "number":
		return zero.CanInt() || zero.CanUint() || zero.CanFloat()
	case "string":
		return kind == reflect.String || kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	case "array":
		return kind == reflect.Slice || kind == reflect.Array
	case "object":
		return kind == reflect.Struct || kind == reflect.Map
	}
	return false
}
