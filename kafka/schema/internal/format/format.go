// Package format is the contract between package schema and the formats that it reads and writes.
package format

import "github.com/twmb/franz-go/pkg/sr"

// Format parses the schemas of one kind.
type Format interface {
	Kind() sr.SchemaType
	Parse(Source) (Schema, error)
}

// Source is a schema's text, with every schema that it refers to, directly or not. Each of
// those comes after the ones that it refers to itself.
type Source struct {
	Text       string
	References []Reference
}

// Reference is a schema that another one refers to by the given name.
type Reference struct{ Name, Text string }

// Schema is a parsed schema. It is safe for concurrent use. The indexes that its methods take
// are Protobuf's message indexes, which other formats ignore.
type Schema interface {
	// Messages are the types that a payload may have: the messages of a Protobuf file, the
	// branches of an Avro union or of a JSON Schema's oneOf, or else the schema alone.
	Messages() []Message
	// Select returns which of the messages a body holds, and the bytes of that message.
	Select(indexes, body []byte) (message int, rest []byte, err error)
	// ToJSON returns a body as JSON for people, and FromJSON makes a body of such JSON.
	ToJSON(indexes, body []byte) ([]byte, error)
	FromJSON(indexes, text []byte) ([]byte, error)
}

// Message is one type of a schema.
type Message interface {
	// Name is the full name of the record or the message, or the JSON Schema's title. It may be empty.
	Name() string
	// Indexes are the message indexes that follow the schema's ID, if the format has any.
	Indexes() []byte
	// Is reports whether the Go type stands for this message, by its name.
	Is(Type) bool
	// Reader and Writer return an error without a mark if the Go type does not fit the message.
	Reader(Type, History) (Read, error)
	Writer(Type) (Write, error)
}

// Read decodes a message into a pointer to the Go type. The value shares no memory with the bytes.
type Read func(message []byte, into any) error

// Write appends the body for the value behind a pointer to the Go type.
type Write func(to []byte, from any) ([]byte, error)

// History calls visit with the other versions of a schema, newest first, until visit returns false.
type History func(visit func(Schema) bool) error

// MaxDepth is how deeply the records, messages, lists and maps of a payload may be nested.
const MaxDepth = 200
