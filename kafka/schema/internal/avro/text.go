package avro

import (
	"errors"
	"reflect"
	"sync"
	"unicode/utf8"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

var errEncoding = errors.New("a string has the wrong encoding: it is not UTF-8")

// texts says where the values of a Go type have strings, and is nil for a type that has none. The library
// reads and writes any bytes as a string. The check is of the Go value and not of the body, so that it
// passes a field that is skipped, or that the program takes as bytes.
type texts struct {
	kind reflect.Kind
	// key is for a map, and elem for a map, a list or a pointer.
	key, elem *texts
	fields    []textField
}

type textField struct {
	format.Field
	*texts
}

// textsByType has the *texts of each reflect.Type, since an interface may ask for every message.
var textsByType sync.Map

func textsOf(t reflect.Type) *texts {
	known, ok := textsByType.Load(t)
	if !ok {
		known, _ = textsByType.LoadOrStore(t, findTexts(t, map[reflect.Type]*texts{}))
	}
	return known.(*texts)
}

// findTexts notes each type in known before it looks inside, which ends a recursion.
func findTexts(t reflect.Type, known map[reflect.Type]*texts) *texts {
	if x, ok := known[t]; ok {
		return x
	}
	x := &texts{kind: t.Kind()}
	known[t] = x
	switch x.kind {
	case reflect.String, reflect.Interface:
		return x
	case reflect.Map:
		x.key, x.elem = findTexts(t.Key(), known), findTexts(t.Elem(), known)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		x.elem = findTexts(t.Elem(), known)
	case reflect.Struct:
		for _, f := range format.Fields(t, "avro") {
			if inner := findTexts(f.Type, known); inner != nil && !isText(t) {
				x.fields = append(x.fields, textField{f, inner})
			}
		}
	default:
	}
	if x.key == nil && x.elem == nil && x.fields == nil {
		known[t] = nil
	}
	return known[t]
}

// checkText fails if the value that pointer points to has a string that is not UTF-8, and names its field.
// x is for the value's type, and body is the value in Avro.
func (m *message) checkText(x *texts, pointer any, body []byte) error {
	path, found := x.invalid(reflect.ValueOf(pointer).Elem())
	if !found || m.unframed() {
		return nil
	}
	// A Go string may also hold Avro's bytes, which need not be text. In an any, only Avro's strings are strings.
	var plain any
	if _, err := m.compiled.Decode(body, &plain); err == nil {
		if _, found = textsOf(anyType).invalid(reflect.ValueOf(&plain).Elem()); !found {
			return nil
		}
	}
	return at(path, "%w", errEncoding)
}

func (x *texts) invalid(v reflect.Value) (path string, found bool) {
	if x == nil || !v.IsValid() {
		return "", false
	}
	switch x.kind {
	case reflect.String:
		found = !utf8.ValidString(v.String())
	case reflect.Pointer:
		return x.elem.invalid(v.Elem())
	case reflect.Interface:
		if !v.IsNil() {
			return textsOf(v.Elem().Type()).invalid(v.Elem())
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && !found; i++ {
			path, found = x.elem.invalid(v.Index(i))
		}
	case reflect.Map:
		return x.invalidEntry(v)
	default:
		return x.invalidField(v)
	}
	return path, found
}

func (x *texts) invalidEntry(v reflect.Value) (path string, found bool) {
	if v.Len() == 0 {
		return "", false
	}
	key, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	for entries := v.MapRange(); !found && entries.Next(); {
		key.SetIterKey(entries)
		item.SetIterValue(entries)
		if path, found = x.key.invalid(key); !found {
			path, found = x.elem.invalid(item)
		}
	}
	return path, found
}

func (x *texts) invalidField(v reflect.Value) (path string, found bool) {
	for i := range x.fields {
		f := &x.fields[i]
		value, _ := v.FieldByIndexErr(f.Index) // Behind a nil embedded pointer there is no value.
		if path, found = f.invalid(value); found && path == "" {
			return f.Name, true
		} else if found {
			return join(f.Name, path), true
		}
	}
	return "", false
}
