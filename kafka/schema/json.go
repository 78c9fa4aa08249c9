package schema

import (
	"context"
	"errors"
	"slices"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema/internal/wire"
)

// ToJSON returns a record's value, or with key its key, as one line of JSON for people to read. It
// needs no Go type. It fails with bad data for any payload that it cannot show, even if that is because
// the schema cannot be parsed. Its other errors are those of the registry.
func (r *Registry) ToJSON(ctx context.Context, record *kafka.Record, key bool) ([]byte, error) {
	var frame wire.Frame
	w, err := r.open(ctx, record, part(key), &frame)
	if errors.Is(err, errUnparsable) {
		return nil, inSchema(w, delegate.BadData(err))
	} else if err != nil {
		return nil, err
	}
	text, err := w.ToJSON(frame.Indexes, frame.Body)
	return text, inSchema(w, err)
}

// FromJSON returns a new payload for a record's value, or with key for its key. It encodes JSON like
// that of [Registry.ToJSON] with the schema that the record names now, whose body may be corrupt.
// JSON that the schema cannot hold is bad data, and that error may quote it.
func (r *Registry) FromJSON(ctx context.Context, record *kafka.Record, key bool, text []byte) ([]byte, error) {
	var frame wire.Frame
	w, err := r.open(ctx, record, part(key), &frame)
	if err != nil {
		return nil, err
	}
	body, err := w.FromJSON(frame.Indexes, text)
	if err != nil {
		return nil, inSchema(w, err)
	}
	old := *part(key).payload(record)
	return append(slices.Clone(old[:len(old)-len(frame.Body)]), body...), nil
}
