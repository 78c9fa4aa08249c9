// Package plainjson reads the payloads of a JSON Schema without checking them against it, as
// Confluent's Java client does by default. Package jsonschema adds the checks.
package plainjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
)

var errUnchecked = errors.New("writing with a JSON Schema takes a jsonschema.Type, or jsonschema.Format")

// Format parses only the title of a schema.
type Format struct{}

// Kind implements [format.Format].
func (Format) Kind() sr.SchemaType { return sr.TypeJSON }

// Parse implements [format.Format].
func (Format) Parse(source format.Source) (format.Schema, error) {
	var s Schema
	_ = json.Unmarshal([]byte(source.Text), &s) // A schema need not be an object.
	return s, nil
}

// Schema implements [format.Schema], and is its own only [format.Message].
type Schema struct{ Title string }

// Messages implements [format.Schema].
func (s Schema) Messages() []format.Message { return []format.Message{s} }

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
		return nil, format.Malformed("the body is not JSON")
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
	return t.ReadJSON, nil
}

// Writer implements [format.Message].
func (Schema) Writer(format.Type) (format.Write, error) { return nil, errUnchecked }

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
