// Package schema decodes and encodes Kafka records whose schemas are kept in a
// Confluent-compatible schema registry.
//
// [Decode] is a step that reads each value with the schema that it was written with, and resolves
// it into a Go type. [Encode] finds a type's schema in the registry, and returns a function for
// kafka.Send. [DecodeKey], [DecodeValue], [KeyEncoder] and [ValueEncoder] do the same for one part
// of one record.
//
// This package reads and writes Avro, by `avro` tags, and reads JSON, by `json` tags. Packages
// protobuf and jsonschema add the rest, so that a program links their libraries only if it needs them.
package schema
