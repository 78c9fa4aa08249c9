package format

import (
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/stream/codec"
)

// Option is schema.Option. It adds a format to a registry, and may declare a Go type of that format.
type Option struct {
	format Format
	typ    Type
}

// Use returns the option that adds a format.
func Use(f Format) Option { return Option{format: f} }

// Declare returns the option that adds a format and declares a type of it.
func Declare(f Format, t Type) Option {
	t.Format = f
	return Option{f, t}
}

// Unpack returns what an option holds. The type's Go field is nil if it declares none.
func Unpack(o Option) (Format, Type) { return o.format, o.typ }

// Type is a Go type that payloads are decoded into or encoded from.
type Type struct {
	Go reflect.Type
	// Format is nil unless the program has declared the type.
	Format Format
	// Definition is the type's own schema, if it has one, and Own is the type's message in it.
	Definition *Definition
	Own        Message
	// Infer, if set, makes a schema of the type's fields.
	Infer func() (string, error)
	// ReadJSON and WriteJSON are the JSON codec of the type.
	ReadJSON  Read
	WriteJSON Write
}

// Definition is a schema as it is given to a registry.
type Definition struct {
	Text string
	// References are in the registry already.
	References []sr.SchemaReference
	// Imports are registered before this schema, each under its Name.
	Imports []*Definition
	Name    string
	// Generated is set if the text was not written by hand. The registry may then hold the same
	// schema in other words, so it is found by its fields and not by its text.
	Generated bool
}

// Define returns the definition with the given text, or nil if there is no text.
func Define(text string, references []sr.SchemaReference) *Definition {
	if text == "" {
		return nil
	}
	return &Definition{Text: text, References: references}
}

// TypeOf describes T, as yet undeclared.
func TypeOf[T any]() Type {
	decode := codec.JSON[T]()
	return Type{
		Go: reflect.TypeFor[T](),
		ReadJSON: func(message []byte, into any) (err error) {
			*into.(*T), err = decode(message)
			return err
		},
		WriteJSON: func(to []byte, from any) ([]byte, error) {
			text, err := codec.ToJSON(*from.(*T))
			return append(to, text...), err
		},
	}
}

// Name returns the name of the type's own message, or else its name in Go.
func (t Type) Name() string {
	if t.Own != nil && t.Own.Name() != "" {
		return t.Own.Name()
	}
	return Deref(t.Go).Name()
}

// HasName reports whether a message's full name is that of the type's own message. For a type
// without one, it compares the last part of the name with the name in Go, in either case.
func (t Type) HasName(name string) bool {
	if t.Own != nil && t.Own.Name() != "" {
		return name == t.Own.Name()
	}
	return SameName(name, t.Go)
}

// SameName reports whether the last part of a full name is the name of a Go type, in either case.
func SameName(full string, t reflect.Type) bool {
	last := full[strings.LastIndexByte(full, '.')+1:]
	return last != "" && strings.EqualFold(last, Deref(t).Name())
}

// Deref returns the type that t points to, through any number of pointers.
func Deref(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
