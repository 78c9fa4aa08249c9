package schema

import (
	"context"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/avro"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// Option tells a [Registry] of one of the program's types, or of a format. Options come from
// [AvroType], and from packages protobuf and jsonschema.
type Option = format.Option

// Reference names a schema in the registry that another one refers to. Its fields are Name, by which
// the other schema knows it, Subject and Version.
type Reference = sr.SchemaReference

// AvroType declares that T is an Avro record with the given schema, as in an .avsc file. Payloads are
// resolved into that schema by Avro's rules, and [Encode] looks up that very schema. The
// schema may be empty, which only makes T one of the types that an interface can stand for.
//
// A type needs no declaration to be decoded or encoded by itself. Its `avro` tags are then its schema.
func AvroType[T any](schema string, references ...Reference) Option {
	t := typeOf[T]()
	t.Definition = format.Define(schema, references)
	return format.Declare(avro.Format{}, t)
}

func typeOf[T any]() format.Type {
	t := format.TypeOf[T]()
	t.Infer = avro.Infer[T]
	return t
}

// declaration returns the declaration of a Go type, or of one that differs from it only by a pointer.
func (r *Registry) declaration(t reflect.Type) (format.Type, bool) {
	if i := slices.IndexFunc(r.types, func(d format.Type) bool { return format.Deref(d.Go) == format.Deref(t) }); i >= 0 {
		return r.types[i], true
	}
	return format.Type{}, false
}

// candidates returns the Go types that a value of the undeclared type t may have: the declared
// types that implement it if it is an interface, and else t itself with its declaration.
func (r *Registry) candidates(t format.Type) ([]format.Type, error) {
	if r == nil {
		return nil, client.ConfigError("the registry is nil")
	}
	if t.Go.Kind() == reflect.Interface {
		types := slices.DeleteFunc(slices.Clone(r.types), func(d format.Type) bool { return !d.Go.Implements(t.Go) })
		if len(types) > 0 {
			return types, nil
		}
		if t.Go.NumMethod() > 0 {
			return nil, client.ConfigError("none of the types that NewRegistry was given implements %v", t.Go)
		}
	}
	d, declared := r.declaration(t.Go)
	_, generated := reflect.PointerTo(format.Deref(t.Go)).MethodByName("ProtoReflect")
	switch {
	case generated && d.Go != t.Go:
		return nil, client.ConfigError("%v is a Protobuf message: use a pointer to it, and give NewRegistry a protobuf.Type of that pointer", t.Go)
	case declared:
		t.Format, t.Definition, t.Own = d.Format, d.Definition, d.Own
	}
	return []format.Type{t}, nil
}

// withOwn returns t with its own schema parsed, if it has one. That takes the registry only if
// the schema has references.
func (r *Registry) withOwn(ctx context.Context, t format.Type) (format.Type, error) {
	if t.Own != nil || t.Definition == nil {
		return t, nil
	}
	own, err := r.owns.Load(ctx, t.Definition, func() (format.Message, error) {
		s, _, err := r.parse(ctx, "the schema of "+t.Go.String(), sr.Schema{Type: t.Format.Kind(), Schema: t.Definition.Text, References: t.Definition.References})
		if err != nil {
			return nil, err
		}
		if len(s.Messages()) != 1 {
			return nil, client.ConfigError("the schema of %v describes several types; declare a Go type for each", t.Go)
		}
		t.Own = s.Messages()[0]
		if _, err := t.Own.Reader(t, nil); err != nil {
			return nil, client.ConfigError("%v does not fit its own schema: %w", t.Go, err)
		}
		return t.Own, nil
	})
	t.Own = own
	return t, r.client.Interrupted(ctx, err)
}
