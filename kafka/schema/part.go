package schema

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema/internal/client"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
	"github.com/aloestream/aloe/stream/codec"
)

// part is a record's key or its value.
type part bool

const keyPart, valuePart part = true, false

func (p part) String() string {
	if p == keyPart {
		return "key"
	}
	return "value"
}

func (p part) payload(r *kafka.Record) *[]byte {
	if p == keyPart {
		return &r.Key
	}
	return &r.Value
}

func (p part) headerKey() string {
	if p == keyPart {
		return wire.KeyHeader
	}
	return wire.ValueHeader
}

// header returns the value of the part's schema ID header, or nil.
func (p part) header(r *kafka.Record) []byte {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == p.headerKey() {
			return h.Value
		}
	}
	return nil
}

// setHeader replaces the part's schema ID header, or removes it if value is nil. It does not write
// to the record's list of headers, which may be that of a received record.
func (p part) setHeader(r *kafka.Record, value []byte) {
	isOld := func(h kafka.Header) bool { return h.Key == p.headerKey() }
	if slices.ContainsFunc(r.Headers, isOld) {
		r.Headers = slices.DeleteFunc(slices.Clone(r.Headers), isOld)
	}
	if value != nil {
		r.Headers = append(slices.Clip(r.Headers), kafka.Header{Key: p.headerKey(), Value: value})
	}
}

// open takes a part of a record apart, and finds the schema that it was written with. It returns that
// schema even with an error, if the schema was found.
func (r *Registry) open(ctx context.Context, record *kafka.Record, p part, frame *wire.Frame) (w *writerSchema, err error) {
	payload := *p.payload(record)
	switch {
	case r == nil:
		return nil, client.ConfigError("the registry is nil")
	case payload == nil && p == keyPart:
		return nil, fmt.Errorf("%w: the record has no key", codec.ErrMalformed)
	case payload == nil:
		return nil, codec.ErrTombstone
	}
	if *frame, err = wire.Parse(p.header(record), payload); err != nil {
		return nil, err
	}
	w, cached := r.writers.Cached(frame.ID)
	if !cached {
		if w, err = r.writers.Find(ctx, frame.ID, record.Timestamp); err == ErrUnknownID { //nolint:errorlint // never wrapped
			return nil, fmt.Errorf("%w, which is %v", err, frame.ID)
		} else if err != nil {
			return nil, err
		}
	}
	switch {
	case w.unreadable != nil:
		return w, w.unreadable
	case w.kind == sr.TypeProtobuf:
		return w, frame.CutIndexes()
	}
	return w, nil
}
