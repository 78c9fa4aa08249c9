package rabbitmq

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// scalars has a value of each type of scalar, under the name that describes it in the header rabbitmq-types.
// A field of a table is nil, a scalar, a []any of fields, or a Table of fields.
var scalars = map[string]any{
	"string": "", "bytes": []byte{}, "bool": false, "time": time.Time{}, "decimal": amqp.Decimal{}, "float32": float32(0), "float64": 0.0,
	"int8": int8(0), "int16": int16(0), "int32": int32(0), "int64": int64(0), "uint8": uint8(0), "uint16": uint16(0), "uint32": uint32(0),
}

// cloneTable returns a copy that shares no memory with the table.
func cloneTable(table Table) Table {
	if table == nil {
		return nil
	}
	return mapField(table, cloneScalar).(Table)
}

// encodeTable returns each field as bytes: a string or bytes as they are, and anything else as JSON. It
// also returns a JSON object with the types of all but the strings, or nil if there are only strings.
func encodeTable(table Table) (flat map[string][]byte, types []byte) {
	flat, described := make(map[string][]byte, len(table)), map[string]any{}
	for name, field := range table {
		var of any
		if flat[name], of = encodeField(field); of != nil {
			described[name] = of
		}
	}
	if len(described) > 0 {
		types, _ = json.Marshal(described) // it has only strings, slices and maps
	}
	return flat, types
}

// decodeTable is the inverse of encodeTable. Text that does not fit its type, as after an edit, becomes a string.
func decodeTable(flat map[string][]byte, types []byte) Table {
	var described map[string]any
	if types != nil {
		_ = json.Unmarshal(types, &described) // without types, all are strings
	}
	table := make(Table, len(flat))
	for name, text := range flat {
		table[name] = decodeField(text, described[name])
	}
	return table
}

// measure returns at least as many bytes as a field takes. It reports false if a name is longer than maxName.
func measure(field any) (size int, ok bool) {
	const overhead = 10 // the most that a field takes besides its text
	ok = true
	add := func(name string, item any) {
		n, fits := measure(item)
		size, ok = size+len(name)+n, ok && fits && len(name) <= maxName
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
func mapField(field any, f func(any) any) any {
	switch field := field.(type) {
	case []any:
		items := make([]any, len(field))
		for i, item := range field {
			items[i] = mapField(item, f)
		}
		return items
	case Table:
		table := make(Table, len(field))
		for name, item := range field {
			table[name] = mapField(item, f)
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

func typeName(field any) any {
	for name, sample := range scalars {
		if reflect.TypeOf(sample) == reflect.TypeOf(field) {
			return name
		}
	}
	return nil
}

// encodeField returns a header's value as bytes, and unless it is a string, its type. What is no text becomes JSON.
func encodeField(field any) (text []byte, types any) {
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
	return text, mapField(field, typeName)
}

// decodeField is the inverse of encodeField.
func decodeField(text []byte, types any) any {
	switch {
	case text == nil:
		return nil
	case types == "bytes":
		return text
	case types == nil:
	default:
		if field, ok := decodeJSON(text, types); ok {
			return field
		}
	}
	return string(text)
}

func decodeJSON(text []byte, types any) (_ any, ok bool) {
	switch types := types.(type) {
	case []any:
		var items []json.RawMessage
		ok = json.Unmarshal(text, &items) == nil && len(items) == len(types)
		array := make([]any, len(items))
		for i := 0; ok && i < len(items); i++ {
			array[i], ok = decodeJSON(items[i], types[i])
		}
		return array, ok
	case map[string]any:
		var items map[string]json.RawMessage
		table, ok := Table{}, json.Unmarshal(text, &items) == nil
		for name, item := range items {
			if ok = ok && len(name) <= maxName; ok {
				table[name], ok = decodeJSON(item, types[name])
			}
		}
		return table, ok
	case string:
		if sample, known := scalars[types]; known {
			field := reflect.New(reflect.TypeOf(sample))
			ok = json.Unmarshal(text, field.Interface()) == nil
			return field.Elem().Interface(), ok
		}
	}
	return nil, string(text) == "null"
}
