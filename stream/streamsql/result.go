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
	p := reflect.PointerTo(t)
	if seen[t] || p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return ""
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Array, reflect.Map, reflect.Pointer, reflect.Slice:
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
