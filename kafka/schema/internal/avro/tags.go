package avro

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/avro"

	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

var anyType = reflect.TypeFor[any]()

// resolver makes a reader's schema for a Go type that has none of its own. That schema is the
// writer's, so that logical types keep the writer's units, with the fields that the Go type has:
// under their new names, and with defaults for those that the writer lacks.
type resolver struct {
	history format.History
	// names has the name, in the reader's schema, of each named type that has been read into a Go type.
	names map[pairing]string
	// needed is set if the library cannot decode into the Go type with the writer's schema alone.
	needed bool
}

// pairing is a type of a schema with the Go type that holds it.
type pairing struct {
	node *avro.SchemaNode
	in   reflect.Type
}

func (m *message) resolveByTags(t reflect.Type, history format.History) (*avro.Schema, error) {
	r := &resolver{history: history, names: map[pairing]string{}}
	node, err := r.node(m, m.root, t, "")
	if err != nil || !r.needed {
		return m.compiled, err
	}
	reader, err := node.Schema(laxNames)
	if err != nil {
		return nil, client.ConfigError("the defaults of %v: %w", t, err)
	}
	return avro.Resolve(m.compiled, reader)
}

// node returns the reader's type for a type of the message m.
func (r *resolver) node(m *message, n *avro.SchemaNode, t reflect.Type, path string) (out avro.SchemaNode, err error) {
	n, t = m.define(n), format.Deref(t)
	if name, ok := r.names[pairing{n, t}]; ok {
		return avro.SchemaNode{Type: name}, nil
	}
	out = avro.SchemaNode{Type: n.Type, LogicalType: n.LogicalType, Symbols: n.Symbols, Size: n.Size, Precision: n.Precision, Scale: n.Scale}
	if isNamed(n) {
		out.Name, out.Aliases = fmt.Sprint("aloe_", len(r.names)), []string{fullName(n)}
		r.names[pairing{n, t}] = out.Name
	}
	switch {
	case n.Type == "union":
		if err := m.checkOneRecord(n, t, path); err != nil {
			return out, err
		}
		for _, branch := range children(n) {
			read := avro.SchemaNode{Type: "null"}
			if branch.Type != "null" && err == nil {
				read, err = r.node(m, branch, m.branchHolder(n, branch, t), path)
			}
			out.Branches = append(out.Branches, read)
		}
		return out, err
	case isRecord(n) && t.Kind() == reflect.Struct:
		out.Fields, err = r.fields(m, n, t, path)
		return out, err
	case n.Type == "enum" && isInteger(t) && !isText(t):
		return out, at(path, "the number of a symbol depends on the writer, so read the enum into a string")
	}
	inner, err := holder(n, t, path)
	for i, child := range children(n) {
		var read avro.SchemaNode
		if err == nil {
			read, err = r.node(m, child, inner, path)
		}
		switch n.Type {
		case "array":
			out.Items = &read
		case "map":
			out.Values = &read
		default:
			f := n.Fields[i]
			out.Fields = append(out.Fields, avro.SchemaField{Name: f.Name, Type: read, Default: f.Default, HasDefault: f.HasDefault})
		}
	}
	return out, err
}

// branchHolder returns the Go type that a branch of a union is checked against. That is any for one of
// several branches that t cannot hold, since only a payload that has that branch should fail.
func (m *message) branchHolder(union, branch *avro.SchemaNode, t reflect.Type) reflect.Type {
	if branch = m.define(branch); len(nonNull(union)) == 1 || isRecord(branch) && t.Kind() == reflect.Struct {
		return t
	}
	if _, err := holder(branch, t, ""); err != nil {
		return anyType
	}
	return t
}

func (r *resolver) fields(m *message, record *avro.SchemaNode, t reflect.Type, path string) (out []avro.SchemaField, err error) {
	fields, unknown := format.Fields(t, "avro"), []string(nil)
	// An old name counts only if no other Go field has it.
	formerly := func(names ...string) *avro.SchemaField {
		return findField(record, func(f avro.SchemaField) bool {
			_, taken := format.Find(fields, f.Name)
			return !taken && slices.Contains(names, f.Name)
		})
	}
	shared := 0
	for _, f := range fields {
		aliases, value, hasDefault := parseOptions(f.Options)
		written, here := findField(record, called(f.Name)), join(path, f.Name)
		var elsewhere otherVersion
		if written == nil {
			written = formerly(aliases...)
		}
		if written == nil && !hasDefault {
			if elsewhere, err = r.lookBack(record, f.Name); err != nil {
				return nil, err
			}
			written = formerly(elsewhere.aliases...)
		}
		if renamed := findField(record, func(w avro.SchemaField) bool { return slices.Contains(w.Aliases, f.Name) }); written == nil && renamed != nil {
			written = formerly(renamed.Name)
		}

		read := avro.SchemaField{Name: f.Name, HasDefault: written == nil}
		switch {
		case written != nil:
			if shared++; written.Name != f.Name {
				read.Aliases = []string{written.Name}
			}
			read.Type, err = r.node(m, &written.Type, f.Type, here)
		case hasDefault:
			read.Type, read.Default, err = tagDefault(f.Type, value, here)
		case elsewhere.withDefault != nil:
			if read.Default = elsewhere.withDefault.Default; read.Default != nil {
				read.Type, err = r.node(elsewhere.message, &elsewhere.withDefault.Type, anyType, here)
			}
		case findField(record, func(w avro.SchemaField) bool { return strings.EqualFold(w.Name, f.Name) }) != nil:
			err = at(here, "the schema writes that name in another case")
		case f.Type.Kind() == reflect.Pointer:
		case elsewhere.required:
			err = at(here, "the writer's schema lacks it, and it has no default")
		default:
			unknown = append(unknown, f.Name)
		}
		if err != nil {
			return nil, err
		}
		if written != nil || read.Default != nil { // Otherwise the Go field stays zero.
			out, r.needed = append(out, read), r.needed || written == nil || read.Aliases != nil
		}
	}
	// A field that no version knows yet stays zero, as in JSON, unless this looks like another record altogether.
	if shared == 0 && len(fields) > 0 && path == "" || len(unknown) > 0 && len(unknown) >= shared && !format.SameName(fullName(record), t) {
		return nil, at(path, "the record %q has too few of the fields of %v", fullName(record), t)
	}
	return out, nil
}

// otherVersion is what the other versions of a record say of one of its fields.
type otherVersion struct {
	aliases  []string
	required bool
	// withDefault is the field in the newest version that gives it a default, which is part of message.
	withDefault *avro.SchemaField
	message     *message
}

func (r *resolver) lookBack(record *avro.SchemaNode, name string) (found otherVersion, err error) {
	err = r.history(func(s format.Schema) bool {
		m := s.(*schema).whole
		other := m.named[fullName(record)]
		if other == nil {
			return true
		}
		field := findField(other, called(name))
		if field == nil {
			return true
		}
		found.aliases, found.required = append(found.aliases, field.Aliases...), true
		if field.HasDefault {
			found.withDefault, found.message = field, m
		}
		return !field.HasDefault
	})
	return found, err
}

var aliasOption = regexp.MustCompile(`(?:^|,)alias=(?:\[([^]]*)]|([^,]*))`)

// parseOptions reads the options of an avro tag. The default comes last, and takes the rest of the tag.
func parseOptions(options string) (aliases []string, value string, hasDefault bool) {
	options, value, hasDefault = strings.Cut(","+options, ",default=")
	for _, match := range aliasOption.FindAllStringSubmatch(options, -1) {
		aliases = append(aliases, strings.Split(match[1]+match[2], ",")...)
	}
	return aliases, value, hasDefault
}

// tagDefault returns the default of a tag, with an Avro type that the Go type can hold.
func tagDefault(t reflect.Type, text, path string) (node avro.SchemaNode, value any, err error) {
	zero := reflect.Zero(format.Deref(t))
	var into any
	switch t = zero.Type(); {
	case text == "null":
		return node, nil, nil
	case t == reflect.TypeFor[time.Time]():
		node, into = avro.SchemaNode{Type: "long", LogicalType: "timestamp-millis"}, new(int64)
	case t == reflect.TypeFor[time.Duration]():
		node, into = avro.SchemaNode{Type: "int", LogicalType: "time-millis"}, new(int32)
	case t.Kind() == reflect.String || isText(t) || t == reflect.TypeFor[[]byte]():
		_ = json.Unmarshal([]byte(text), &text) // It may be written with quotes or without.
		return avro.SchemaNode{Type: "string"}, text, nil
	case t.Kind() == reflect.Bool:
		node.Type, into = "boolean", new(bool)
	case isInteger(t):
		node.Type, into = "long", new(int64)
	case zero.CanFloat():
		node.Type, into = "double", new(float64)
	case text == "[]" || text == "{}":
		return node, nil, nil
	}
	if into == nil || json.Unmarshal([]byte(text), into) != nil {
		return node, nil, client.ConfigError("field %q: %q cannot be the default of a %v", path, text, t)
	}
	return node, reflect.ValueOf(into).Elem().Interface(), nil
}

func isInteger(t reflect.Type) bool { return reflect.Zero(t).CanInt() || reflect.Zero(t).CanUint() }

func isText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
