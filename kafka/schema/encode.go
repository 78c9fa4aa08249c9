package schema

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/format"
	"github.com/aloestream/aloe/stream/broker"
)

// maxScratchBytes is the size of the largest buffer that is kept for the next value.
const maxScratchBytes = 64 << 10

// Encode returns a function for kafka.Send that makes a record for the output out of each value.
// key and headers are as for kafka.Encode. The schema is found as by [ValueEncoder].
func Encode[T any](ctx context.Context, registry *Registry, to Output, key func(T) []byte, headers ...func(T) []kafka.Header) (func(T) (*kafka.Record, error), error) {
	withoutValue := kafka.Encode(to.Topic, func(T) ([]byte, error) { return nil, nil }, key, headers...)
	if withoutValue == nil {
		return nil, client.ConfigError("Encode was given a nil function for headers")
	}
	setValue, err := ValueEncoder[T](ctx, registry, to)
	if err != nil {
		return nil, err
	}
	return broker.DeclareTopic(to.Topic, func(v T) (*kafka.Record, error) {
		r, _ := withoutValue(v) // Only an encoder can fail.
		if err := setValue(r, v); err != nil {
			return nil, err
		}
		return r, nil
	}), nil
}

// ValueEncoder returns a function that sets a record's value to an encoded T. That function is safe
// for concurrent use, and never needs the registry. A value that the schema cannot hold is bad data.
//
// ValueEncoder looks T's schema up in its subject now, or that of each declared type if T is an
// interface. A type that was declared with the text of a schema needs that very schema. Any other
// takes the newest version that it fits. If there is none, or [Output.Register] is set and the registry
// refuses the schema as incompatible, the error matches stream.ErrConfig. If the registry is down,
// it matches delegate.ErrUnavailable.
func ValueEncoder[T any](ctx context.Context, registry *Registry, to Output) (func(*kafka.Record, T) error, error) {
	return newEncoder[T](ctx, registry, to, valuePart)
}

// KeyEncoder is [ValueEncoder] for a record's key.
func KeyEncoder[K any](ctx context.Context, registry *Registry, to Output) (func(*kafka.Record, K) error, error) {
	return newEncoder[K](ctx, registry, to, keyPart)
}

type encoder[T any] struct {
	part part
	// only is the writer of T. It is nil if T is an interface that stands for the types of writers.
	only      *writer
	writers   map[reflect.Type]*writer
	scratches sync.Pool
}

// scratch is what encoding a value would otherwise have to allocate, apart from the payload.
type scratch[T any] struct {
	value  T
	buffer []byte
}

func newEncoder[T any](ctx context.Context, r *Registry, to Output, p part) (func(*kafka.Record, T) error, error) {
	candidates, err := r.candidates(typeOf[T]())
	if err != nil {
		return nil, err
	}
	e := &encoder[T]{part: p, writers: map[reflect.Type]*writer{}, scratches: sync.Pool{New: func() any { return new(scratch[T]) }}}
	for _, t := range candidates {
		if e.writers[t.Go], err = r.newWriter(ctx, to, p, t, len(candidates) > 1); err != nil {
			return nil, err
		}
	}
	e.only = e.writers[reflect.TypeFor[T]()]
	return e.encode, nil
}

func (e *encoder[T]) encode(r *kafka.Record, value T) (err error) {
	s := e.scratches.Get().(*scratch[T])
	s.value = value
	w, from := e.only, any(&s.value)
	if w == nil {
		w, from, err = e.writerOf(s.value)
	}
	if err == nil {
		s.buffer, err = w.write(append(s.buffer[:0], w.prefix...), from)
	}
	if err == nil {
		// An empty payload must not be nil, which would make it a tombstone.
		payload := make([]byte, len(s.buffer))
		copy(payload, s.buffer)
		*e.part.payload(r) = payload
		e.part.setHeader(r, w.header)
	}
	if s.value = *new(T); cap(s.buffer) <= maxScratchBytes {
		e.scratches.Put(s)
	}
	return err
}

// writerOf returns the writer for what an interface holds, and a pointer to a copy of that.
func (e *encoder[T]) writerOf(value any) (*writer, any, error) {
	if value == nil {
		return nil, nil, format.Unfit(errors.New("it is nil"))
	}
	w := e.writers[reflect.TypeOf(value)]
	if w == nil {
		// As with a type that JSON cannot hold, this is the program's choice, so the error has no mark.
		return nil, nil, fmt.Errorf("schema: %T is not among the types that NewRegistry was given", value)
	}
	pointer := reflect.New(reflect.TypeOf(value))
	pointer.Elem().Set(reflect.ValueOf(value))
	return w, pointer.Interface(), nil
}
