package schema

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/schema/internal/avro"
	"github.com/aloestream/aloe/kafka/schema/internal/cache"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/plainjson"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
)

const (
	// The cache holds at most this many schemas, and this much of their text.
	maxSchemas     = 1024
	maxSchemaBytes = 32 << 20
	// maxReaders is how many pairs of a message and a Go type are kept for each schema.
	maxReaders = 1024
)

var errUnparsable = errors.New("cannot be parsed")

// Registry is the client of a schema registry, with a cache of its schemas. It is safe for
// concurrent use, so a program needs only one. It holds no connection, and has nothing to close.
type Registry struct {
	client  *client.Client
	writers *client.Finder[*writerSchema]
	formats map[sr.SchemaType]format.Format
	types   []format.Type
	owns    cache.Cache[*format.Definition, format.Message]
}

// writerSchema is a schema that payloads have been written with.
type writerSchema struct {
	format.Schema
	// unreadable is set in place of Schema if that cannot be parsed, or the program does not link its format.
	unreadable error
	id         wire.ID
	kind       sr.SchemaType
	textBytes  int
	readers    cache.Cache[readerKey, any] // of *reader[T]
}

type readerKey struct {
	message int
	into    reflect.Type
}

// NewRegistry checks the configuration and the options. It does not connect. Its errors wrap stream.ErrConfig.
func NewRegistry(config Config, opts ...Option) (*Registry, error) {
	settings, err := config.settings()
	if err != nil {
		return nil, err
	}
	r := &Registry{formats: map[sr.SchemaType]format.Format{sr.TypeAvro: avro.Format{}, sr.TypeJSON: plainjson.Format{}}}
	if r.client, err = client.New(settings); err != nil {
		return nil, client.ConfigError("%w", err)
	}
	r.writers = client.NewFinder(r.client, maxSchemaBytes, (*writerSchema).weight, r.parseWriter)
	r.owns.Limit = len(opts)
	for _, opt := range opts {
		if err := r.apply(opt); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *Registry) apply(opt Option) (err error) {
	f, t := format.Unpack(opt)
	if f == nil {
		return client.ConfigError("NewRegistry was given the zero Option")
	}
	if r.formats[f.Kind()] = f; t.Go == nil {
		return nil
	}
	switch _, twice := r.declaration(t.Go); {
	case twice:
		return client.ConfigError("%v is declared twice", t.Go)
	case t.Go.Kind() == reflect.Interface:
		return client.ConfigError("%v is an interface; declare the types that implement it", t.Go)
	case t.Definition != nil && len(t.Definition.References) == 0:
		t, err = r.withOwn(context.Background(), t)
	}
	r.types = append(r.types, t)
	return err
}

// parse parses a schema with its references, and measures their texts. name says in an error which schema it is.
func (r *Registry) parse(ctx context.Context, name string, s sr.Schema) (_ format.Schema, textBytes int, _ error) {
	source, err := r.client.Source(ctx, s)
	if err != nil {
		return nil, 0, err
	}
	parsed, err := r.formats[s.Type].Parse(source)
	if err != nil {
		return nil, 0, client.ConfigError("%s %w as %v: %w", name, errUnparsable, s.Type, err)
	}
	for _, ref := range source.References {
		textBytes += len(ref.Text)
	}
	return parsed, textBytes + len(source.Text), nil
}

func (r *Registry) parseWriter(ctx context.Context, id wire.ID, s sr.Schema) (w *writerSchema, err error) {
	w = &writerSchema{id: id, kind: s.Type, textBytes: len(s.Schema)}
	w.readers.Limit = maxReaders
	if r.formats[s.Type] == nil {
		w.unreadable = delegate.BadData(fmt.Errorf("the payload is %v, and NewRegistry was given no type of that format", s.Type))
		return w, nil
	}
	parsed, textBytes, err := r.parse(ctx, "the writer's schema", s)
	if errors.Is(err, errUnparsable) {
		w.unreadable = err
		return w, nil
	}
	w.Schema, w.textBytes = parsed, textBytes
	return w, err
}

// hasType reports whether a subject may be named after one of the schema's types.
func (w *writerSchema) hasType(subject string) bool {
	if w.unreadable != nil {
		return !strings.Contains(subject, "-") // The subjects of topics all have a hyphen.
	}
	return slices.ContainsFunc(w.Messages(), func(m format.Message) bool { return m.Name() == subject })
}

func (w *writerSchema) weight() int { return max(w.textBytes, maxSchemaBytes/maxSchemas) }
