package avro

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/avro"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

var (
	skipUnknown = []avro.Opt{avro.SkipUnknown()}
	errTrailing = format.Malformed("bytes follow the end of the Avro body")
)

// Reader resolves the message into the type's own schema, or into one that is made of its tags.
func (m *message) Reader(t format.Type, history format.History) (format.Read, error) {
	if m.shared && format.Deref(t.Go).Kind() == reflect.Struct && !m.Is(t) {
		return nil, fmt.Errorf("it is a %q", m.Name())
	}
	var resolved *avro.Schema
	var err error
	if own, ok := t.Own.(*message); ok {
		resolved, err = m.resolveInto(own, t.Go)
	} else {
		resolved, err = m.resolveByTags(t.Go, history)
	}
	if err != nil {
		return nil, err
	}
	inValue := textsOf(t.Go)
	return func(body []byte, into any) error { return m.decode(resolved, body, into, inValue, skipUnknown) }, nil
}

func (m *message) decode(with *avro.Schema, body []byte, into any, inValue *texts, opts []avro.Opt) error {
	if m.unframed() {
		body = append(binary.AppendVarint(nil, int64(len(body))), body...)
	}
	if err := m.scan(body); err != nil {
		return err
	}
	switch rest, err := with.Decode(body, into, opts...); {
	case err != nil && errors.As(err, new(*avro.ShortBufferError)):
		return errCutShort
	case err != nil:
		return cmp.Or(notOfData(err), format.Malformed("%w", describe(err, "the Avro body is cut short or corrupt")))
	case len(rest) > 0:
		return errTrailing
	}
	if err := m.checkText(inValue, into, body); err != nil {
		return format.Malformed("%w", err)
	}
	return nil
}

// notOfData returns err if a MarshalText or an UnmarshalText of the program has blamed a dependency
// or the set-up, and else nil.
func notOfData(err error) error {
	if errors.Is(err, delegate.ErrUnavailable) || errors.Is(err, delegate.ErrConfig) {
		return err
	}
	return nil
}

// describe words an error of the library with names from the schema and the program alone.
func describe(err error, otherwise string) error {
	e, ok := errors.AsType[*avro.SemanticError](err)
	if !ok {
		return format.Redact(err, "%s", otherwise)
	}
	if e.AvroType != "" && e.AvroType != "record" && e.GoType != nil {
		otherwise = fmt.Sprintf("the value cannot be both an Avro %s and a Go %v", e.AvroType, e.GoType)
	}
	if e.Field != "" {
		otherwise += fmt.Sprintf(", in field %q", e.Field)
	}
	return format.Redact(err, "%s", otherwise)
}

func (m *message) resolveInto(own *message, t reflect.Type) (*avro.Schema, error) {
	resolved, err := avro.Resolve(m.compiled, own.compiled)
	if err != nil {
		return nil, err
	}
	return resolved, errors.Join(own.checkReadInto(t), m.sameUnits(m.root, own, own.root, "", map[[2]*avro.SchemaNode]bool{}))
}

// sameUnits refuses what Avro's resolution lets through: a number with one logical type that is read
// as another, such as microseconds as milliseconds.
func (m *message) sameUnits(w *avro.SchemaNode, own *message, r *avro.SchemaNode, path string, seen map[[2]*avro.SchemaNode]bool) (err error) {
	w, r = m.define(w), own.define(r)
	if seen[[2]*avro.SchemaNode{w, r}] {
		return nil
	}
	seen[[2]*avro.SchemaNode{w, r}] = true
	compare := func(w, r *avro.SchemaNode, path string) { err = errors.Join(err, m.sameUnits(w, own, r, path, seen)) }
	switch {
	case w.Type == "union" || r.Type == "union":
		for _, written := range nonNull(w) {
			branches := nonNull(r)
			if i := slices.IndexFunc(branches, func(b *avro.SchemaNode) bool {
				a, b := m.define(written), own.define(b)
				return len(branches) == 1 || a.Type == b.Type && shortName(a) == shortName(b)
			}); i >= 0 {
				compare(written, branches[i], path)
			}
		}
	case isRecord(w) && isRecord(r):
		for i, field := range r.Fields {
			if written := findField(w, called(append([]string{field.Name}, field.Aliases...)...)); written != nil {
				compare(&written.Type, &r.Fields[i].Type, join(path, field.Name))
			}
		}
	case w.Type == r.Type && (w.Type == "array" || w.Type == "map"):
		compare(children(w)[0], children(r)[0], path)
	case w.LogicalType != r.LogicalType && w.LogicalType != "" && r.LogicalType != "":
		return at(path, "a %s would be read as a %s", w.LogicalType, r.LogicalType)
	}
	return err
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// at returns an error about the field with the given path.
func at(path, text string, args ...any) error {
	if path == "" {
		return fmt.Errorf(text, args...)
	}
	return fmt.Errorf("field %q: %w", path, fmt.Errorf(text, args...))
}
