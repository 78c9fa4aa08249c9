package avro

import (
	"cmp"
	"encoding"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"

	"github.com/twmb/avro"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// Writer refuses a Go type unless it has exactly the fields of the message, since a field
// that the message lacks would silently be lost.
func (m *message) Writer(t format.Type) (format.Write, error) {
	own, _ := t.Own.(*message)
	if err := (fit{m, true, own, map[pairing]bool{}}).check(m.root, t.Go, ""); err != nil {
		return nil, err
	}
	hasChoice, inValue := m.hasChoiceOfRecords(m.root), textsOf(t.Go)
	return func(to []byte, from any) ([]byte, error) {
		start := len(to) + len(m.branch)
		to, err := m.encode(append(to, m.branch...), from)
		if err != nil {
			return nil, cmp.Or(notOfData(err), format.Unfit(describe(err, "Avro cannot hold it")))
		}
		if err := m.checkText(inValue, from, to[start:]); err != nil {
			return nil, format.Unfit(err)
		}
		if hasChoice {
			// A missing name is the program's choice and not the value's fault, so that error has no mark.
			err = m.checkNamed(m.root, reflect.ValueOf(from), "")
		}
		return to, err
	}, nil
}

func (m *message) encode(to []byte, value any) ([]byte, error) {
	start := len(to)
	to, err := m.compiled.AppendEncode(to, value)
	if err == nil && m.unframed() {
		_, n := binary.Varint(to[start:])
		to = slices.Delete(to, start, start+n)
	}
	return to, err
}

// checkReadInto fails unless the message gives a value to every field of the Go type.
func (m *message) checkReadInto(t reflect.Type) error {
	return fit{m, false, m, map[pairing]bool{}}.check(m.root, t, "")
}

// fit compares a message with a Go type.
type fit struct {
	*message
	// exact is set if the Go type must also have every field of the message.
	exact bool
	// own is the Go type's own schema, or nil.
	own *message
	// checking holds the pairs that are being checked or have passed, which ends a recursion.
	checking map[pairing]bool
}

func (f fit) check(n *avro.SchemaNode, t reflect.Type, path string) (err error) {
	n, t = f.define(n), format.Deref(t)
	if f.checking[pairing{n, t}] {
		return nil
	}
	f.checking[pairing{n, t}] = true
	defer func() { f.checking[pairing{n, t}] = err == nil }()
	switch {
	case n.Type == "enum":
		if err := f.checkSymbols(n, t, path); err != nil {
			return err
		}
	case n.Type == "union":
		err = f.checkOneRecord(n, t, path)
		for _, branch := range nonNull(n) {
			err = cmp.Or(err, f.checkSymbols(f.define(branch), t, path))
		}
		if err != nil {
			return err
		}
		for _, branch := range nonNull(n) {
			if err = f.check(branch, t, path); err == nil {
				break
			}
		}
		return err
	case isRecord(n) && t.Kind() == reflect.Struct:
		return f.checkFields(n, t, path)
	}
	inner, err := holder(n, t, path)
	for _, child := range children(n) {
		if err == nil {
			err = f.check(child, inner, path)
		}
	}
	return err
}

// checkSymbols refuses an integer for an enum, unless the type's own schema numbers the symbols in the same way.
func (f fit) checkSymbols(n *avro.SchemaNode, t reflect.Type, path string) error {
	if n.Type != "enum" || !isInteger(t) || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	if f.own != nil {
		if ours := f.own.named[fullName(n)]; ours != nil && slices.Equal(ours.Symbols, n.Symbols) {
			return nil
		}
	}
	return at(path, "the number of a symbol depends on the version, so use a string, or declare a schema with the same symbols")
}

func (f fit) checkFields(record *avro.SchemaNode, t reflect.Type, path string) error {
	fields := format.Fields(t, "avro")
	for _, field := range fields {
		in := findField(record, called(field.Name))
		if in == nil {
			return at(join(path, field.Name), `the schema lacks it; tag it avro:"-" if it is no part of the record`)
		}
		if err := f.check(&in.Type, field.Type, join(path, field.Name)); err != nil {
			return err
		}
	}
	for _, field := range record.Fields {
		if _, ok := format.Find(fields, field.Name); !ok && f.exact {
			return at(join(path, field.Name), "%v lacks it", t)
		}
	}
	return nil
}

// holder checks that a Go type can hold an Avro type, which is neither a union nor a record in a
// struct. It returns the Go type of what is inside that.
func holder(n *avro.SchemaNode, t reflect.Type, path string) (inner reflect.Type, err error) {
	switch kind := t.Kind(); {
	case kind == reflect.Interface:
		return anyType, nil
	case n.Type == "array":
		if kind == reflect.Slice || kind == reflect.Array {
			return t.Elem(), nil
		}
	case n.Type == "map" || isRecord(n):
		if kind == reflect.Map && t.Key().Kind() == reflect.String {
			return t.Elem(), nil
		}
	case n.Type != "null" && holdsScalar(n, t):
		return nil, nil
	}
	return nil, at(path, "an Avro %s does not fit %v", n.Type, t)
}

// holdsScalar asks the library, which has no other way to tell than by an attempt. The attempt fails
// without a cause if the types are wrong, and with one if only the zero value is.
func holdsScalar(n *avro.SchemaNode, t reflect.Type) bool {
	scalar := avro.SchemaNode{Type: n.Type, LogicalType: n.LogicalType, Name: n.Name, Symbols: n.Symbols, Size: n.Size, Precision: n.Precision, Scale: n.Scale}
	compiled, err := scalar.Schema(laxNames)
	if err != nil {
		return true
	}
	if _, err := compiled.Encode(reflect.New(t).Interface()); err == nil {
		return true
	}
	_, err = compiled.Decode(make([]byte, n.Size+8), reflect.New(t).Interface())
	e, ok := errors.AsType[*avro.SemanticError](err)
	return !ok || e.Err != nil
}
