package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka/schema/internal/avro"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
)

// Output is a topic that records are encoded for.
type Output struct {
	// Topic is required.
	Topic string `env:"TOPIC"`
	// Subjects says which subject holds a type's schema. The default is [TopicName].
	Subjects Strategy `env:"SUBJECTS"`
	// Register adds a type's schema to its subject if it is not there. By default that is an error.
	Register bool `env:"REGISTER"`
	// IDInHeader puts the schema's ID in a header, and not at the start of the payload.
	// Older clients cannot read such records.
	IDInHeader bool `env:"ID_IN_HEADER"`
}

// Strategy is a way to name subjects.
type Strategy string

// The strategies are named as in Confluent's clients.
const (
	// TopicName has one subject for a topic's values, such as payments-value, and one for its keys.
	TopicName Strategy = "topic"
	// RecordName has one subject for each type, such as shop.Payment, whatever the topic.
	RecordName Strategy = "record"
	// TopicRecordName has one subject for each type in a topic, such as payments-shop.Payment.
	TopicRecordName Strategy = "topic-record"
)

func (o Output) subject(p part, t format.Type) (string, error) {
	switch {
	case o.Topic == "":
		return "", client.ConfigError("Output.Topic is empty")
	case o.Subjects == "" || o.Subjects == TopicName:
		return o.Topic + "-" + p.String(), nil
	case o.Subjects != RecordName && o.Subjects != TopicRecordName:
		return "", client.ConfigError("Output.Subjects is %q, and not %q, %q or %q", o.Subjects, TopicName, RecordName, TopicRecordName)
	case t.Name() == "":
		return "", client.ConfigError("%v has no name to make a subject of", t.Go)
	case o.Subjects == RecordName:
		return t.Name(), nil
	}
	return o.Topic + "-" + t.Name(), nil
}

// writer writes one Go type with one schema of the registry.
type writer struct {
	write format.Write
	// One of these holds the schema's ID, with any message indexes.
	prefix, header []byte
}

// search is the search of one subject for the schema that a Go type is written with.
type search struct {
	*Registry
	Output
	subject string
	t       format.Type
	// among is set if the topic has other types too, so that the schema must have this type's name.
	among bool
}

// misfitError says why a version of the subject is not the one.
type misfitError struct{ error }

func (r *Registry) newWriter(ctx context.Context, o Output, p part, t format.Type, among bool) (*writer, error) {
	t, err := r.withOwn(ctx, t)
	if err != nil {
		return nil, err
	}
	s := search{Registry: r, Output: o, t: t, among: among}
	if s.subject, err = o.subject(p, t); err != nil {
		return nil, err
	}
	versions, err := s.client.Versions(ctx, s.subject)
	if err == nil && len(versions) > 0 {
		err = s.checkRulesOf(ctx, versions[0])
	}
	if err != nil {
		return nil, err
	}
	w, err := s.find(ctx, versions)
	if errors.As(err, new(misfitError)) && o.Register {
		w, err = s.register(ctx)
	}
	if errors.As(err, new(misfitError)) {
		return nil, client.ConfigError("%v cannot be written to subject %q: %w", t.Go, s.subject, err)
	}
	return w, err
}

// handWritten reports whether the type has a schema whose very text the subject should have.
func (s search) handWritten() bool { return s.t.Definition != nil && !s.t.Definition.Generated }

// find returns the writer for the version that has the type's own schema, or else for the newest that the type fits.
func (s search) find(ctx context.Context, versions []int) (*writer, error) {
	if d := s.t.Definition; s.handWritten() {
		found, err := s.client.Lookup(ctx, s.subject, sr.Schema{Type: s.t.Format.Kind(), Schema: d.Text, References: d.References})
		if err == nil {
			return s.writerFor(ctx, found, false)
		} else if !errors.Is(err, client.ErrNotFound) {
			return nil, err
		}
	}
	var newest error = misfitError{errors.New("the subject does not exist; register its schema, or set Output.Register")}
	for i, version := range versions {
		found, err := s.client.ByVersion(ctx, s.subject, version)
		if errors.Is(err, client.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		w, err := s.writerFor(ctx, found, s.handWritten())
		if !errors.As(err, new(misfitError)) {
			return w, err
		}
		if i == 0 {
			newest = fmt.Errorf("no version fits it; in version %d, %w", version, err)
		}
	}
	return nil, newest
}

// writerFor returns the writer for a version of the subject. With onlyAsBranch, the version must
// be a union of several types, as a topic's subject is when the topic carries them all.
func (s search) writerFor(ctx context.Context, found sr.SubjectSchema, onlyAsBranch bool) (*writer, error) {
	if s.formats[found.Type] == nil || s.t.Format != nil && s.t.Format.Kind() != found.Type {
		return nil, misfitError{fmt.Errorf("the schema is %v, and the type is not declared as that", found.Type)}
	}
	parsed, _, err := s.parse(ctx, fmt.Sprintf("version %d of subject %q", found.Version, s.subject), found.Schema)
	if err != nil {
		return nil, err
	}
	messages := parsed.Messages()
	if onlyAsBranch && len(messages) == 1 {
		return nil, misfitError{errors.New("the schema is not the one that was declared; register that one, or set Output.Register")}
	}
	i := 0
	if s.among || len(messages) != 1 {
		if i = slices.IndexFunc(messages, func(m format.Message) bool { return m.Is(s.t) }); i < 0 {
			return nil, misfitError{fmt.Errorf("the schema has no type %q", s.t.Name())}
		}
	}
	write, err := messages[i].Writer(s.t)
	if err != nil {
		return nil, misfitError{err}
	}
	if err := s.checkRules(found.Schema); err != nil {
		return nil, err
	}
	id := wire.ID{Number: int32(found.ID)}
	if guid, ok := wire.ParseGUID(found.GUID); ok && s.IDInHeader {
		id = guid
	}
	prefix := slices.Clip(append(id.Prefix(), messages[i].Indexes()...))
	if s.IDInHeader {
		return &writer{write: write, header: prefix}, nil
	}
	return &writer{write: write, prefix: prefix}, nil
}

// checkRulesOf checks the rules of the newest version, which producers must not evade by writing with an older one.
func (s search) checkRulesOf(ctx context.Context, newest int) error {
	found, err := s.client.ByVersion(ctx, s.subject, newest)
	if errors.Is(err, client.ErrNotFound) {
		return s.client.Lagging(fmt.Sprintf("version %d of subject %q", newest, s.subject))
	}
	return cmp.Or(err, s.checkRules(found.Schema))
}

// checkRules refuses a rule that producers must run. To ignore it could send in the clear what should be encrypted.
func (s search) checkRules(of sr.Schema) error {
	if of.SchemaRuleSet == nil {
		return nil
	}
	for _, rule := range of.SchemaRuleSet.DomainRules {
		if !rule.Disabled && rule.Kind == sr.SchemaRuleKindTransform && rule.Mode != sr.SchemaRuleModeRead {
			return client.ConfigError("subject %q has the rule %q, which changes or encrypts fields, and rules are not run", s.subject, rule.Name)
		}
	}
	return nil
}

// register adds the type's schema to the subject, but only once it is known that the type can be written with it.
func (s search) register(ctx context.Context) (*writer, error) {
	// One Protobuf file can hold several types. With other formats, each would supersede the last.
	if s.among && !strings.HasSuffix(s.subject, s.t.Name()) && s.t.Format.Kind() != sr.TypeProtobuf {
		return nil, misfitError{errors.New("several types share the subject, so register a union of them, or set Output.Subjects")}
	}
	if s.t.Definition == nil {
		if s.t.Infer == nil {
			return nil, misfitError{errors.New("it was declared without a schema, so there is none to register")}
		}
		text, err := s.t.Infer()
		if err != nil {
			return nil, misfitError{fmt.Errorf("no schema can be made of its fields, so declare one: %w", err)}
		}
		s.t.Format, s.t.Definition = avro.Format{}, format.Define(text, nil)
	} else if _, err := s.t.Own.Writer(s.t); err != nil {
		return nil, misfitError{fmt.Errorf("in its own schema, %w", err)}
	}
	found, err := s.registerWithImports(ctx, s.subject, s.t.Definition, map[string]int{})
	if err != nil {
		return nil, err
	}
	return s.writerFor(ctx, found, false)
}

// registerWithImports takes the versions of the imports that have been registered so far.
func (s search) registerWithImports(ctx context.Context, subject string, d *format.Definition, versions map[string]int) (sr.SubjectSchema, error) {
	schema := sr.Schema{Type: s.t.Format.Kind(), Schema: d.Text, References: slices.Clone(d.References)}
	for _, imported := range d.Imports {
		if _, done := versions[imported.Name]; !done {
			found, err := s.registerWithImports(ctx, imported.Name, imported, versions)
			if err != nil {
				return found, err
			}
			versions[imported.Name] = found.Version
		}
		schema.References = append(schema.References, Reference{Name: imported.Name, Subject: imported.Name, Version: versions[imported.Name]})
	}
	found, err := s.client.Register(ctx, subject, schema)
	if errors.Is(err, client.ErrNotFound) {
		err = client.ConfigError("the schema for subject %q refers to one that does not exist", subject)
	}
	return found, err
}
