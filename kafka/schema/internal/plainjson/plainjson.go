// Package plainjson reads the payloads of a JSON Schema without checking them against it, as
// Confluent's Java client does by default. Package jsonschema adds the checks.
package plainjson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/stream/codec"
)

var errUnchecked = errors.New("writing with a JSON Schema takes a jsonschema.Type, or jsonschema.Format")

// Format parses only the title and the names of the properties of a schema.
type Format struct{}

// Kind implements [format.Format].
func (Format) Kind() sr.SchemaType { return sr.TypeJSON }

// Parse implements [format.Format].
func (Format) Parse(source format.Source) (format.Schema, error) {
	var parsed struct {
		Title               string
		Properties          map[string]json.RawMessage
		Ref                 json.RawMessage `json:"$ref"`
		AllOf, AnyOf, OneOf json.RawMessage
	}
	_ = json.Unmarshal([]byte(source.Text), &parsed) // A schema need not be an object.
	s := &Schema{Title: parsed.Title}
	if parsed.Ref == nil && parsed.AllOf == nil && parsed.AnyOf == nil && parsed.OneOf == nil {
		s.Properties = slices.Collect(maps.Keys(parsed.Properties))
	}
	return s, nil
}

// Schema implements [format.Schema], and is its own only [format.Message].
type Schema struct {
	Title string
	// Properties is empty if the schema names none, or may take further ones from other schemas.
	Properties []string
}

// Messages implements [format.Schema].
func (s *Schema) Messages() []format.Message { return []format.Message{s} }

// Select implements [format.Schema]. It refuses a body that is nested too deeply.
func (Schema) Select(_, body []byte) (int, []byte, error) {
	if tooDeep(body) {
		return 0, nil, format.ErrTooDeep
	}
	return 0, body, nil
}

// ToJSON implements [format.Schema].
func (Schema) ToJSON(_, body []byte) ([]byte, error) {
	if tooDeep(body) {
		return nil, format.ErrTooDeep
	}
	var line bytes.Buffer
	if json.Compact(&line, TrimBOM(body)) != nil || !utf8.Valid(body) {
		return nil, NotJSON(body)
	}
	return line.Bytes(), nil
}

// FromJSON implements [format.Schema].
func (Schema) FromJSON(_, _ []byte) ([]byte, error) { return nil, errUnchecked }

// Name implements [format.Message].
func (s Schema) Name() string { return s.Title }

// Indexes implements [format.Message].
func (Schema) Indexes() []byte { return nil }

// Is implements [format.Message].
func (s Schema) Is(t format.Type) bool { return t.HasName(s.Title) }

// Reader implements [format.Message].
func (s Schema) Reader(t format.Type, _ format.History) (format.Read, error) {
	if t.Own != nil && t.Own.Name() != "" && s.Title != "" && !s.Is(t) {
		return nil, fmt.Errorf("it is a %q", s.Title)
	}
	return t.ReadJSON, s.checkFields(t)
}

// checkFields refuses a struct that is plainly not meant for this schema. JSON would fill the fields whose
// names happen to match, leave the others zero, and report nothing.
func (s Schema) checkFields(t format.Type) error {
	target := format.Deref(t.Go)
	if t.Format != nil || target.Kind() != reflect.Struct || reflect.PointerTo(target).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	fields := format.Fields(target, "json")
	hasTag := func(key string) bool {
		return slices.ContainsFunc(reflect.VisibleFields(target), func(f reflect.StructField) bool { return f.Tag.Get(key) != "" })
	}
	isField := func(property string) bool {
		return slices.ContainsFunc(fields, func(f format.Field) bool { return strings.EqualFold(f.Name, property) })
	}
	switch {
	case hasTag("avro") && !hasTag("json"):
		return fmt.Errorf("it is JSON, and %v has avro tags but no json tags", target)
	case s.Title != "" && !s.Is(t) && len(fields) > 0 && len(s.Properties) > 0 && !slices.ContainsFunc(s.Properties, isField):
		return fmt.Errorf("the JSON Schema %q has none of the fields of %v", s.Title, target)
	}
	return nil
}

// Writer implements [format.Message].
func (Schema) Writer(format.Type) (format.Write, error) { return nil, errUnchecked }

// NotJSON returns the error for a body that does not parse, in the words of codec.JSON.
func NotJSON(body []byte) error {
	_, err := codec.JSON[json.RawMessage]()(body)
	return cmp.Or(err, format.Malformed("the body is not JSON"))
}

// TrimBOM drops the byte order mark that .NET producers write.
func TrimBOM(body []byte) []byte { return bytes.TrimPrefix(body, []byte("\uFEFF")) }

func tooDeep(text []byte) bool {
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= format.MaxDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(text) && depth <= format.MaxDepth; i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth > format.MaxDepth
}
