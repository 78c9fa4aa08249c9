package avro

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/avro"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// This is JSON for people, and not Avro's JSON encoding. Times, decimals and UUIDs are written as
// usual and bytes in base64. A union names its branch only if it has several besides null.

var (
	taggedUnions = []avro.Opt{avro.TaggedUnions()}
	errNotJSON   = format.Unfit(errors.New("it is not JSON"))
)

func (s *schema) ToJSON(_, body []byte) ([]byte, error) {
	var value any
	if err := s.whole.decode(s.whole.compiled, body, &value, textsOf(anyType), taggedUnions); err != nil {
		return nil, err
	}
	return s.whole.appendJSON(nil, s.whole.root, value), nil
}

func (s *schema) FromJSON(_, text []byte) (body []byte, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	if !json.Valid(text) || decoder.Decode(&value) != nil {
		return nil, errNotJSON
	}
	if value, err = s.whole.fromJSON(s.whole.root, value, ""); err == nil {
		body, err = s.whole.encode([]byte{}, value)
	}
	if err != nil {
		return nil, format.Unfit(err)
	}
	return body, nil
}

func (m *message) appendJSON(to []byte, n *avro.SchemaNode, value any) []byte {
	n = m.define(n)
	entries, _ := value.(map[string]any)
	switch {
	case value == nil:
		return append(to, "null"...)
	case n.Type == "union":
		name := slices.Collect(maps.Keys(entries))[0]
		if len(nonNull(n)) == 1 {
			return m.appendJSON(to, nonNull(n)[0], entries[name])
		}
		return append(m.appendEntry(append(to, '{'), 0, name, m.branchNamed(n, name), entries[name]), '}')
	case isRecord(n):
		to = append(to, '{')
		for i, field := range n.Fields {
			to = m.appendEntry(to, i, field.Name, &n.Fields[i].Type, entries[field.Name])
		}
		return append(to, '}')
	case n.Type == "map":
		to = append(to, '{')
		for i, key := range slices.Sorted(maps.Keys(entries)) {
			to = m.appendEntry(to, i, key, n.Values, entries[key])
		}
		return append(to, '}')
	case n.Type == "array":
		to = append(to, '[')
		for i, item := range value.([]any) {
			if i > 0 {
				to = append(to, ',')
			}
			to = m.appendJSON(to, n.Items, item)
		}
		return append(to, ']')
	}
	return appendScalar(to, forPeople(n, value))
}

func (m *message) appendEntry(to []byte, i int, key string, n *avro.SchemaNode, value any) []byte {
	if i > 0 {
		to = append(to, ',')
	}
	return m.appendJSON(append(appendScalar(to, key), ':'), n, value)
}

func appendScalar(to []byte, value any) []byte {
	buffer := bytes.NewBuffer(to)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // forPeople leaves nothing that JSON cannot hold.
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

// forPeople returns a scalar as encoding/json should write it.
func forPeople(n *avro.SchemaNode, value any) any {
	switch v := value.(type) {
	case time.Time:
		if n.LogicalType == "date" {
			return v.Format(time.DateOnly)
		}
		return v.Format(time.RFC3339Nano)
	case time.Duration:
		if n.LogicalType == "time-millis" {
			return v.Milliseconds()
		}
		return v.Microseconds()
	case *big.Rat:
		digits, _ := v.FloatPrec()
		return v.FloatString(max(digits, n.Scale))
	case [16]byte:
		return fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:])
	case avro.Duration:
		raw := v.Bytes()
		return raw[:]
	case float32, float64:
		if text := fmt.Sprint(v); text == "NaN" || text == "+Inf" || text == "-Inf" {
			return text
		}
	}
	return value
}

// branchNamed returns the branch of a union that goes by the given name, or nil.
func (m *message) branchNamed(union *avro.SchemaNode, name string) *avro.SchemaNode {
	for _, branch := range children(union) {
		if m.branchName(branch) == name {
			return branch
		}
	}
	return nil
}

func (m *message) branchName(branch *avro.SchemaNode) string {
	if branch = m.define(branch); isNamed(branch) {
		return fullName(branch)
	}
	return branch.Type
}

// fromJSON turns decoded JSON into what the library encodes, which does the rest of the checking.
func (m *message) fromJSON(n *avro.SchemaNode, value any, path string) (_ any, err error) {
	if n = m.define(n); n.Type == "union" && value != nil {
		return m.unionFromJSON(n, value, path)
	}
	switch v := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			inner := n.Values
			if field := findField(n, called(key)); field != nil {
				inner = &field.Type
			}
			if inner == nil {
				return nil, at(join(path, key), "the schema lacks it")
			}
			if v[key], err = m.fromJSON(inner, v[key], join(path, key)); err != nil {
				return nil, err
			}
		}
	case []any:
		for i := 0; i < len(v) && n.Items != nil && err == nil; i++ {
			v[i], err = m.fromJSON(n.Items, v[i], path)
		}
	case string:
		return scalarFromText(n, v, path)
	}
	return value, err
}

func (m *message) unionFromJSON(n *avro.SchemaNode, value any, path string) (any, error) {
	var branch *avro.SchemaNode
	if entries, _ := value.(map[string]any); len(nonNull(n)) == 1 {
		branch = nonNull(n)[0]
	} else if len(entries) == 1 {
		for name, inner := range entries {
			branch, value = m.branchNamed(n, name), inner
		}
	}
	if branch == nil {
		return nil, at(path, `name one branch of the union, as in {"string": "text"}`)
	}
	value, err := m.fromJSON(branch, value, path)
	return map[string]any{m.branchName(branch): value}, err
}

func scalarFromText(n *avro.SchemaNode, text, path string) (any, error) {
	switch {
	case n.Type == "float" || n.Type == "double":
		if f, err := strconv.ParseFloat(text, 64); err == nil && (math.IsNaN(f) || math.IsInf(f, 0)) {
			return f, nil
		}
	case n.LogicalType == "decimal" || n.LogicalType == "big-decimal":
		// The library would take any other text for the raw bytes.
		if !json.Valid([]byte(text)) || text[0] != '-' && (text[0] < '0' || text[0] > '9') {
			return nil, at(path, "it is not a decimal number")
		}
		return json.Number(text), nil
	case n.Type == "bytes" || n.Type == "fixed" && n.LogicalType != "uuid":
		raw, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil, at(path, "it is not base64")
		}
		return raw, nil
	}
	return text, nil
}
