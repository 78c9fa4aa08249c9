package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
)

// Decode decodes the value of each record, as [DecodeValue] does. A failure is an ordinary step
// failure, and its dead letter is the original bytes. While the registry is down, a record whose
// schema is not cached fails as unavailable. A tombstone is bad data.
func Decode[T any](records stream.Stream[*kafka.Record], registry *Registry, opts ...stream.StepOption) stream.Stream[kafka.Decoded[T]] {
	if _, err := registry.candidates(typeOf[T]()); err != nil {
		return stream.FromSource(broker.Invalid[kafka.Decoded[T]](err))
	}
	// Unlike other decoders, this one sees its context, and so can take a stream.Timeout.
	defaults := []stream.StepOption{stream.Pure(), stream.Named("Decode(" + reflect.TypeFor[T]().String() + ")")}
	return stream.Map(records, func(ctx context.Context, r *kafka.Record) (d kafka.Decoded[T], err error) {
		d.Record = r
		err = decode(ctx, registry, r, valuePart, &d.Value)
		return d, err
	}, append(defaults, opts...)...)
}

// DecodeValue reads a record's value with the schema that it names, and resolves it into a T. If T is
// an interface, the result has the declared type whose name is that of the payload's record or message.
func DecodeValue[T any](ctx context.Context, registry *Registry, r *kafka.Record) (value T, err error) {
	err = decode(ctx, registry, r, valuePart, &value)
	return value, err
}

// DecodeKey is [DecodeValue] for a record's key.
func DecodeKey[K any](ctx context.Context, registry *Registry, r *kafka.Record) (key K, err error) {
	err = decode(ctx, registry, r, keyPart, &key)
	return key, err
}

func decode[T any](ctx context.Context, r *Registry, record *kafka.Record, p part, into *T) error {
	var frame wire.Frame
	w, err := r.open(ctx, record, p, &frame)
	if errors.Is(err, ErrUnknownID) {
		return cmp.Or(r.writers.DoubtUnknown(ctx, frame.ID, record.Topic), err)
	} else if w == nil {
		return err
	}
	if err == nil {
		err = read(ctx, r, w, &frame, into)
	}
	switch {
	case err == nil:
		r.writers.Trust()
	case errors.Is(err, delegate.ErrBadData):
		corrupt := errors.Is(err, codec.ErrMalformed) || errors.Is(err, codec.ErrInvalid)
		err = cmp.Or(r.writers.DoubtSchema(ctx, w.id, record.Topic, w.hasType, corrupt), err)
	}
	return inSchema(w, err)
}

func read[T any](ctx context.Context, r *Registry, w *writerSchema, frame *wire.Frame, into *T) error {
	message, body, err := w.Select(frame.Indexes, frame.Body)
	if err != nil {
		return err
	}
	key := readerKey{message, reflect.TypeFor[T]()}
	found, ok := w.readers.Get(key)
	if !ok {
		found, err = w.readers.Load(ctx, key, func() (any, error) { return newReader[T](ctx, r, w, w.Messages()[message]) })
		if err != nil {
			return r.client.Interrupted(ctx, err)
		}
	}
	return found.(*reader[T]).decode(body, into)
}

func inSchema(w *writerSchema, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w (schema %v)", err, w.id)
}

// reader decodes one message of a writer's schema into a T.
type reader[T any] struct {
	// misfit is set if that cannot be done.
	misfit error
	read   format.Read
	// concrete is the type to decode into, if T is an interface that stands for declared types.
	concrete reflect.Type
	// targets holds the *T that are decoded into, each of which would otherwise be allocated.
	targets sync.Pool
}

func newReader[T any](ctx context.Context, r *Registry, w *writerSchema, m format.Message) (*reader[T], error) {
	rd := &reader[T]{targets: sync.Pool{New: func() any { return new(T) }}}
	t, err := r.typeFor(ctx, typeOf[T](), w, m)
	if err == nil {
		h := &history{registry: r, writer: w}
		rd.read, err = m.Reader(t, func(visit func(format.Schema) bool) error { return h.each(ctx, visit) })
	}
	switch {
	case errors.Is(err, delegate.ErrUnavailable), errors.Is(err, delegate.ErrConfig):
		return nil, err
	case err != nil && m.Is(t):
		// Programs skip ErrOtherType, so it would lose every event of a type that they want.
		rd.misfit = client.ConfigError("%v cannot hold this version of %q: %w", t.Go, m.Name(), err)
	case err != nil && r.isOtherType(typeOf[T](), w, m):
		rd.misfit = fmt.Errorf("%w than %v: %w", ErrOtherType, reflect.TypeFor[T](), err)
	case err != nil:
		rd.misfit = delegate.BadData(fmt.Errorf("%v cannot hold the payload: %w", reflect.TypeFor[T](), err))
	case t.Go != reflect.TypeFor[T]():
		rd.concrete = t.Go
	}
	return rd, nil
}

// isOtherType reports whether names prove that a message is not what the program wants. The name of an
// undeclared Go type proves nothing, unless another message of the writer's schema has it.
func (r *Registry) isOtherType(wanted format.Type, w *writerSchema, m format.Message) bool {
	candidates, err := r.candidates(wanted)
	if err != nil || m.Name() == "" {
		return false
	}
	return candidates[0].Format != nil || slices.ContainsFunc(w.Messages(), func(other format.Message) bool { return other.Is(wanted) })
}

// typeFor returns the Go type that a message is decoded into, when the program wants the given one.
// If there is none, it returns the error with a type that has the message's name, or else with the wanted one.
func (r *Registry) typeFor(ctx context.Context, wanted format.Type, w *writerSchema, m format.Message) (format.Type, error) {
	candidates, err := r.candidates(wanted)
	if err != nil {
		return wanted, err
	}
	namesake := wanted
	for _, t := range candidates {
		if t.Format != nil && t.Format.Kind() != w.kind {
			if m.Is(t) {
				namesake = t
			}
			continue
		}
		// A type that is declared without a schema has only its name to go by.
		if t, err = r.withOwn(ctx, t); err != nil || m.Is(t) || t.Go == wanted.Go && (t.Format == nil || m.Name() == "" || t.Own != nil) {
			return t, err
		}
	}
	return namesake, fmt.Errorf("it is the %v type %q", w.kind, m.Name())
}

func (rd *reader[T]) decode(body []byte, into *T) error {
	if rd.misfit != nil {
		return rd.misfit
	}
	if rd.concrete != nil {
		target := reflect.New(rd.concrete)
		err := rd.read(body, target.Interface())
		if err == nil {
			*into, _ = reflect.TypeAssert[T](target.Elem())
		}
		return err
	}
	target := rd.targets.Get().(*T)
	err := rd.read(body, target)
	if err == nil {
		*into = *target
	}
	*target = *new(T)
	rd.targets.Put(target)
	return err
}
