package streamsql

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

// noResult is the result of a handler that has none.
type noResult struct{}

// decodeResult reads a stored result. text is empty if the message was recorded without one.
func decodeResult[U any](id, text string) (result U, err error) {
	// The cause is left out, because it may quote the result.
	if json.Unmarshal([]byte(text), &result) != nil {
		return result, configError("the result stored for message %s is missing, or does not fit %v; "+
			"keep the type able to read it, or correct the column result", id, reflect.TypeFor[U]())
	}
	return result, nil
}

// lostInJSON names a part of t that would not come back from JSON, or returns "" if there is none.
func lostInJSON(t reflect.Type, seen map[reflect.Type]bool) string {
	if seen[t] {
		return ""
	}
	if seen[t] = true; decodesItself(t) {
		return besideEmbeddedDecoder(t)
	}
	switch t.Kind() {
	case reflect.Map:
		if _, err := json.Marshal(reflect.MakeMap(t).Interface()); err != nil {
			return "the keys of " + t.String()
		}
		return lostInJSON(t.Elem(), seen)
	case reflect.Array, reflect.Pointer, reflect.Slice:
		return lostInJSON(t.Elem(), seen)
	case reflect.Chan, reflect.Complex64, reflect.Complex128, reflect.Func, reflect.Interface, reflect.UnsafePointer:
		return "the type " + t.String()
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Tag.Get("json") == "-" {
				continue
			}
			if !field.IsExported() && (!field.Anonymous || field.Type.Kind() != reflect.Struct) {
				return fmt.Sprintf("the unexported field %s of %v", field.Name, t)
			}
			if lost := lostInJSON(field.Type, seen); lost != "" {
				return lost
			}
		}
	default:
	}
	return ""
}

func decodesItself(t reflect.Type) bool {
	if t.Kind() != reflect.Pointer {
		t = reflect.PointerTo(t)
	}
	return t.Implements(reflect.TypeFor[json.Unmarshaler]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// besideEmbeddedDecoder names the fields of a struct that JSON may pass over, because the methods of
// an embedded one, such as a time.Time, stand for the whole.
func besideEmbeddedDecoder(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for field := range t.Fields() {
			if field.Anonymous && decodesItself(field.Type) {
				return fmt.Sprintf("the fields beside the embedded %s of %v", field.Name, t)
			}
		}
	}
	return ""
}
