package broker

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
)

// TypedHeaders is for a broker whose headers have types. It turns them into bytes and back, so that
// other brokers can carry them. A field is nil, a scalar, a []any of fields, or a Table of fields.
type TypedHeaders[Table ~map[string]any] struct {
	// Scalars has a value of each type of scalar, under the name that describes it. []byte must be "bytes".
	Scalars map[string]any
	// MaxName is the most bytes that a name in a table may have.
	MaxName int
}

// Clone returns a copy that shares no memory with the table.
func (h TypedHeaders[Table]) Clone(table Table) Table {
	if table == nil {
		return nil
	}
	return h.mapField(table, cloneScalar).(Table)
}

// Encode returns each field as bytes: a string or bytes as they are, and anything else as JSON. It
// also returns a JSON object with the types of all but the strings, or nil if there are only strings.
func (h TypedHeaders[Table]) Encode(table Table) (flat map[string][]byte, types []byte) {
	flat, described := make(map[string][]byte, len(table)), map[string]any{}
	for name, field := range table {
		var of any
		if flat[name], of = h.encodeField(field); of != nil {
			described[name] = of
		}
	}
	if len(described) > 0 {
		types, _ = json.Marshal(described) // it has only strings, slices and maps
	}
	return flat, types
}

// Decode is the inverse of Encode. Text that does not fit its type, as after an edit, becomes a string.
func (h TypedHeaders[Table]) Decode(flat map[string][]byte, types []byte) Table {
	var described map[string]any
	if types != nil {
		_ = json.Unmarshal(types, &described) // without types, all are strings
	}
	table := make(Table, len(flat))
	for name, text := range flat {
		table[name] = h.decodeField(text, described[name])
	}
	return table
}

// Measure returns at least as many bytes as a field takes, given the most that one takes besides its
// text. It reports false if a name is longer than MaxName.
func (h TypedHeaders[Table]) Measure(field any, overhead int) (size int, ok bool) {
	ok = true
	add := func(name string, item any) {
		n, fits := h.Measure(item, overhead)
		size, ok = size+len(name)+n, ok && fits && len(name) <= h.MaxName
	}
	switch field := field.(type) {
	case string:
		size = len(field)
	case []byte:
		size = len(field)
	case []any:
		for _, item := range field {
			add("", item)
		}
	case Table:
		for name, item := range field {
			add(name, item)
		}
	}
	return size + overhead, ok
}

// mapField returns a field with the same tables and arrays, in which f has replaced each scalar.
func (h TypedHeaders[Table]) mapField(field any, f func(any) any) any {
	switch field := field.(type) {
	case []any:
		items := make([]any, len(field))
		for i, item := range field {
			items[i] = h.mapField(item, f)
		}
		return items
	case Table:
		table := make(Table, len(field))
		for name, item := range field {
			table[name] = h.mapField(item, f)
		}
		return table
	}
	return f(field)
}

func cloneScalar(field any) any {
	if b, ok := field.([]byte); ok {
		return bytes.Clone(b)
	}
	return field
}

func (h TypedHeaders[Table]) typeName(field any) any {
	for name, sample := range h.Scalars {
		if reflect.TypeOf(sample) == reflect.TypeOf(field) {
			return name
		}
	}
	return nil
}

// encodeField returns a header's value as bytes, and unless it is a string, its type. What is no text becomes JSON.
func (h TypedHeaders[Table]) encodeField(field any) (text []byte, types any) {
	switch field := field.(type) {
	case nil:
		return nil, nil
	case string:
		return []byte(field), nil
	case []byte:
		return append([]byte{}, field...), "bytes"
	}
	text, err := json.Marshal(field)
	if err != nil { // such as NaN
		return fmt.Append(nil, field), nil
	}
	return text, h.mapField(field, h.typeName)
}

// decodeField is the inverse of encodeField.
func (h TypedHeaders[Table]) decodeField(text []byte, types any) any {
	switch {
	case text == nil:
		return nil
	case types == "bytes":
		return text
	case types == nil:
	default:
		if field, ok := h.decodeJSON(text, types); ok {
			return field
		}
	}
	return string(text)
}

func (h TypedHeaders[Table]) decodeJSON(text []byte, types any) (_ any, ok bool) {
	switch types := types.(type) {
	case []any:
		var items []json.RawMessage
		ok = json.Unmarshal(text, &items) == nil && len(items) == len(types)
		array := make([]any, len(items))
		for i := 0; ok && i < len(items); i++ {
			array[i], ok = h.decodeJSON(items[i], types[i])
		}
		return array, ok
	case map[string]any:
		var items map[string]json.RawMessage
		table, ok := Table{}, json.Unmarshal(text, &items) == nil
		for name, item := range items {
			if ok = ok && len(name) <= h.MaxName; ok {
				table[name], ok = h.decodeJSON(item, types[name])
			}
		}
		return table, ok
	case string:
		if sample, known := h.Scalars[types]; known {
			field := reflect.New(reflect.TypeOf(sample))
			ok = json.Unmarshal(text, field.Interface()) == nil
			return field.Elem().Interface(), ok
		}
	}
	return nil, string(text) == "null"
}
