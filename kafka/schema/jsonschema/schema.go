package jsonschema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"

	validator "github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/plainjson"
	"github.com/aloestream/aloe/stream/codec"
)

// The validator computes with numbers exactly, which takes long for one such as 1e999999.
const maxNumberBytes, maxExponentDigits = 1000, 3

// rootURL is what the references of a schema without an $id are relative to.
const rootURL = "registry:///"

type jsonFormat struct{}

func (jsonFormat) Kind() sr.SchemaType { return sr.TypeJSON }

func compile(source format.Source) (*validator.Schema, error) {
	document, err := validator.UnmarshalJSON(strings.NewReader(source.Text))
	if err != nil {
		return nil, err
	}
	compiler := validator.NewCompiler()
	compiler.DefaultDraft(validator.Draft7)
	compiler.UseLoader(references(source.References))
	if err := compiler.AddResource(rootURL, document); err != nil {
		return nil, err
	}
	return compiler.Compile(rootURL)
}

func (jsonFormat) Parse(source format.Source) (format.Schema, error) {
	root, err := compile(source)
	if err != nil {
		return nil, err
	}
	s := &jsonSchema{root: root}
	if _, recursive := subschemas(root); recursive {
		s.budgeted = &sync.Pool{New: func() any {
			again, _ := compile(source) // It has compiled once.
			return newBudgeted(again)
		}}
	}
	// A topic with several types has a schema that is nothing but a choice of references to theirs.
	if len(root.OneOf) > 1 && root.Properties == nil && !slices.ContainsFunc(root.OneOf, func(s *validator.Schema) bool { return s.Ref == nil }) {
		for _, branch := range root.OneOf {
			s.messages = append(s.messages, &message{outline(branch), s, branch})
		}
	} else {
		s.messages = []format.Message{&message{outline(root), s, root}}
	}
	return s, nil
}

func outline(s *validator.Schema) plainjson.Schema {
	out := plainjson.Schema{Title: s.Title}
	if s.Ref != nil {
		out.Title = cmp.Or(s.Title, s.Ref.Title)
	}
	if s.Ref == nil && s.AllOf == nil && s.AnyOf == nil && s.OneOf == nil {
		out.Properties = slices.Collect(maps.Keys(s.Properties))
	}
	return out
}

// references loads what a $ref names from the schema's references, and never from a file or the network.
type references []format.Reference

func (refs references) Load(location string) (any, error) {
	location, _ = url.PathUnescape(location)
	var best format.Reference
	for _, ref := range refs {
		// The location is the name, made absolute against the $id of the schema that uses it.
		name := strings.TrimLeft(ref.Name, "./")
		if (location == ref.Name || strings.HasSuffix(location, "/"+name)) && len(ref.Name) > len(best.Name) {
			best = ref
		}
	}
	if best.Name == "" {
		return nil, errors.New("it is not among the schema's references")
	}
	return validator.UnmarshalJSON(strings.NewReader(best.Text))
}

type jsonSchema struct {
	plainjson.Schema
	root     *validator.Schema
	messages []format.Message
	// budgeted holds copies of a recursive schema, and is nil for any other.
	budgeted *sync.Pool
}

func (s *jsonSchema) Messages() []format.Message { return s.messages }

// Select checks the body against the schema.
func (s *jsonSchema) Select(_, body []byte) (int, []byte, error) {
	value, err := s.validate(body)
	if err != nil || len(s.messages) == 1 {
		return 0, body, err
	}
	return slices.IndexFunc(s.root.OneOf, func(branch *validator.Schema) bool { return branch.Validate(value) == nil }), body, nil
}

func (s *jsonSchema) FromJSON(_, text []byte) ([]byte, error) {
	if _, err := s.validate(text); err != nil {
		return nil, err
	}
	return s.ToJSON(nil, text)
}

func (s *jsonSchema) validate(body []byte) (any, error) {
	if _, _, err := s.Schema.Select(nil, body); err != nil {
		return nil, err
	}
	value, err := validator.UnmarshalJSON(bytes.NewReader(plainjson.TrimBOM(body)))
	switch {
	case err != nil:
		return nil, plainjson.NotJSON(body)
	case hasHugeNumber(value):
		return nil, format.Malformed("a number has more than %d digits, or more than %d in its exponent", maxNumberBytes, maxExponentDigits)
	}
	if s.budgeted == nil {
		err = s.root.Validate(value)
	} else {
		b := s.budgeted.Get().(*budgeted)
		defer s.budgeted.Put(b)
		err = b.validate(value, len(body))
	}
	if err != nil && !errors.Is(err, errTooCostly) {
		err = fmt.Errorf("%w: %w", codec.ErrInvalid, describe(err))
	}
	return value, err
}

func hasHugeNumber(value any) bool {
	switch v := value.(type) {
	case json.Number:
		e := strings.IndexAny(string(v), "eE")
		return len(v) > maxNumberBytes || e >= 0 && len(strings.TrimLeft(string(v[e+1:]), "+-0")) > maxExponentDigits
	case []any:
		return slices.ContainsFunc(v, hasHugeNumber)
	case map[string]any:
		for _, item := range v {
			if hasHugeNumber(item) {
				return true
			}
		}
	}
	return false
}

// describe names the first rule of the schema that a value breaks, and nothing of the value.
func describe(err error) error {
	e, ok := errors.AsType[*validator.ValidationError](err)
	if !ok {
		return format.Redact(err, "the JSON does not fit its schema")
	}
	for len(e.Causes) > 0 {
		e = slices.MinFunc(e.Causes, func(a, b *validator.ValidationError) int { return cmp.Compare(a.SchemaURL, b.SchemaURL) })
	}
	rule := strings.Join(append([]string{strings.TrimPrefix(e.SchemaURL, rootURL)}, e.ErrorKind.KeywordPath()...), "/")
	if required, ok := e.ErrorKind.(*kind.Required); ok {
		return format.Redact(err, "the JSON lacks %q, which %s asks for", required.Missing, rule)
	}
	return format.Redact(err, "the JSON breaks the rule %s", rule)
}

type message struct {
	plainjson.Schema
	in   *jsonSchema
	node *validator.Schema
}

func (m *message) Reader(t format.Type, history format.History) (format.Read, error) {
	if len(m.in.messages) > 1 && format.Deref(t.Go).Kind() == reflect.Struct && !m.Is(t) {
		return nil, fmt.Errorf("it is a %q", m.Title)
	}
	return m.Schema.Reader(t, history)
}

func (m *message) Writer(t format.Type) (format.Write, error) {
	if err := checkFit(m.node, t.Go, "", map[pairing]bool{}); err != nil {
		return nil, err
	}
	return func(to []byte, from any) ([]byte, error) {
		start := len(to)
		to, err := t.WriteJSON(to, from)
		if err == nil {
			_, err = m.in.validate(to[start:])
		}
		return to, err
	}, nil
}
