package codec

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// redactedError gives a cause a text that is safe to log. That text is built only from what the
// program itself defines, and from offsets, because any cause may quote its input.
type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }

const truncatedJSON = "unexpected end of JSON input"

// describeUnmarshal returns the text for an error of json.Unmarshal into the target type.
func describeUnmarshal(err error, target reflect.Type) string {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return describeMismatch(e, target)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		if e.Error() == truncatedJSON {
			return truncatedJSON
		}
		return fmt.Sprintf("invalid JSON at byte %d", e.Offset)
	}
	if e, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Sprintf("a time does not fit the layout %q", e.Layout)
	}
	if e, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return fmt.Sprintf("a string is not base64 at its byte %d", int64(e))
	}
	if strings.HasPrefix(err.Error(), "json: invalid use of ,string struct tag") {
		return `a field with the ",string" option does not hold a quoted value of its type`
	}
	return "a value was refused with " + describeOpaque(err)
}

func describeMismatch(e *json.UnmarshalTypeError, target reflect.Type) string {
	kind, _, _ := strings.Cut(e.Value, " ") // as in "number 300"
	if !slices.Contains([]string{"array", "bool", "null", "number", "object", "string"}, kind) {
		kind = "value"
	}
	if e.Field != "" {
		kind += fmt.Sprintf(" in field %q", declaredPath(e.Field, target))
	}
	return fmt.Sprintf("the JSON %s does not fit %v, near byte %d", kind, e.Type, e.Offset)
}

// declaredPath returns a dotted path with "*" for each part that names no field within t. Such
// a part may be the key of a map, which comes from the payload.
func declaredPath(path string, t reflect.Type) string {
	parts := strings.Split(path, ".")
	for i, part := range parts {
		if !declares(t, part, map[reflect.Type]bool{}) {
			parts[i] = "*"
		}
	}
	return strings.Join(parts, ".")
}

// declares reports whether t, or a type within it, has a field of the given Go or JSON name.
func declares(t reflect.Type, name string, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Array, reflect.Map, reflect.Pointer, reflect.Slice:
		return declares(t.Elem(), name, seen)
	case reflect.Struct:
		for field := range t.Fields() {
			tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if strings.EqualFold(name, field.Name) || slices.Contains(strings.Split(tag, "."), name) || declares(field.Type, name, seen) {
				return true
			}
		}
	default:
	}
	return false
}

// describeMarshal returns the text for an error of json.Marshal.
func describeMarshal(err error) string {
	if e, ok := errors.AsType[*json.UnsupportedTypeError](err); ok {
		return fmt.Sprintf("JSON cannot hold the type %v", e.Type)
	}
	if _, ok := errors.AsType[*json.UnsupportedValueError](err); ok {
		return "JSON cannot hold a value that is NaN, infinite or cyclic"
	}
	if e, ok := errors.AsType[*json.MarshalerError](err); ok {
		return fmt.Sprintf("encoding a %v as JSON failed with %s", e.Type, describeOpaque(e.Err))
	}
	return "encoding as JSON failed with " + describeOpaque(err)
}

func describeOpaque(err error) string {
	return fmt.Sprintf("an error of type %T, whose text is left out because it may quote the value", err)
}
