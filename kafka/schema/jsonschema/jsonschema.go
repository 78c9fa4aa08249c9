// Package jsonschema adds JSON Schema to a schema.Registry. Without it, a registry reads JSON
// payloads but does not check them against their schemas, and cannot write any.
//
// Fields are named by `json` tags. A schema that does not name its draft is taken for draft 7.
package jsonschema

import (
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

// Format has a registry check each JSON payload that it reads or writes against its schema. One
// that fails is bad data, and matches codec.ErrInvalid. A [Type] implies Format.
func Format() schema.Option { return format.Use(jsonFormat{}) }

// Type declares that T is JSON with the given schema, whose title is the type's name. The schema
// may be empty. T then goes by its name in Go, and is written with the newest version that it fits.
func Type[T any](text string, references ...schema.Reference) schema.Option {
	t := format.TypeOf[T]()
	t.Definition = format.Define(text, references)
	return format.Declare(jsonFormat{}, t)
}
