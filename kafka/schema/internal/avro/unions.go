package avro

import (
	"reflect"
	"slices"

	"github.com/twmb/avro"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// The library reads any record of a union into a struct, and writes a struct or a map as the first
// record whose fields it has. With [Ping{id}, Card{id, number}], a card would be written as a ping,
// without its number. So such a union needs an any, and a record that is written to it needs its name.

// checkOneRecord refuses a struct for a union of several records.
func (m *message) checkOneRecord(union *avro.SchemaNode, t reflect.Type, path string) error {
	if t.Kind() == reflect.Struct && m.records(union) > 1 {
		return at(path, "the union has several records, so it needs an any, and not a %v", t)
	}
	return nil
}

// hasChoiceOfRecords reports whether there is a union of several records anywhere in n.
func (m *message) hasChoiceOfRecords(n *avro.SchemaNode) bool {
	return m.records(n) > 1 || slices.ContainsFunc(children(n), m.hasChoiceOfRecords)
}

// checkNamed refuses a value that holds a record for such a union without its name. The library must
// have encoded the value, which shows that it has no cycle.
func (m *message) checkNamed(n *avro.SchemaNode, v reflect.Value, path string) (err error) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	check := func(n *avro.SchemaNode, v reflect.Value, path string) {
		if err == nil {
			err = m.checkNamed(n, v, path)
		}
	}
	switch n = m.define(n); {
	case n.Type == "union":
		return m.checkBranchNamed(n, v, path)
	case !mayHold(v, n):
	case !isRecord(n):
		for _, item := range v.Seq2() {
			check(children(n)[0], item, path)
		}
	case v.Kind() == reflect.Map:
		for key, item := range v.Seq2() {
			if field := findField(n, called(key.String())); field != nil {
				check(&field.Type, item, join(path, field.Name))
			}
		}
	default:
		for _, f := range format.Fields(v.Type(), "avro") {
			item, _ := v.FieldByIndexErr(f.Index) // Behind a nil pointer, there is nothing to check.
			if field := findField(n, called(f.Name)); field != nil {
				check(&field.Type, item, join(path, field.Name))
			}
		}
	}
	return err
}

func (m *message) checkBranchNamed(union *avro.SchemaNode, v reflect.Value, path string) error {
	if v.Kind() == reflect.Map && v.Len() == 1 {
		for name, inner := range v.Seq2() {
			if branch := m.branchNamed(union, name.String()); branch != nil {
				return m.checkNamed(branch, inner, path)
			}
		}
	}
	for _, branch := range nonNull(union) {
		if branch = m.define(branch); !mayHold(v, branch) {
			continue
		}
		if isRecord(branch) && m.records(union) > 1 {
			return at(path, "the union has several records, so name one, as in map[string]any{%q: value}", fullName(branch))
		}
		return m.checkNamed(branch, v, path)
	}
	return nil
}

// mayHold reports whether n is a record, a map or an array, and v is of a kind that stands for one.
func mayHold(v reflect.Value, n *avro.SchemaNode) bool {
	switch v.Kind() {
	case reflect.Struct: // A time or a decimal has no fields to be seen.
		return isRecord(n) && len(format.Fields(v.Type(), "avro")) > 0
	case reflect.Map:
		return !v.IsNil() && (isRecord(n) || n.Type == "map")
	case reflect.Slice, reflect.Array:
		return n.Type == "array"
	default:
		return false
	}
}
