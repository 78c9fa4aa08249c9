package dlq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
)

// Registry turns the keys and values that have a schema into JSON, and back. A *schema.Registry is one.
type Registry interface {
	// ToJSON fails with bad data for a payload that it cannot read.
	ToJSON(ctx context.Context, r *kafka.Record, key bool) ([]byte, error)
	// FromJSON encodes text with the schema that the record names now.
	FromJSON(ctx context.Context, r *kafka.Record, key bool, text []byte) ([]byte, error)
}

// payload is a letter's value or its key.
type payload struct {
	name  string
	isKey bool
	bytes *[]byte
	json  *json.RawMessage
}

func payloadsOf(l *Letter) [2]payload {
	return [2]payload{{"value", false, &l.Value, &l.ValueJSON}, {"key", true, &l.Key, &l.KeyJSON}}
}

// asRecord returns the message of a letter.
func asRecord(l *Letter) *kafka.Record {
	r := &kafka.Record{Topic: l.Source.Topic, Timestamp: l.Time, Key: l.Key, Value: l.Value}
	for _, h := range l.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader(h))
	}
	return r
}

// decode fills in the JSON of a letter's key and value, where they have any. It fails if the registry
// does, since a search would otherwise pass over letters that it should have found.
func (q *Queue) decode(ctx context.Context, l *Letter) error {
	if q.Registry == nil {
		return nil
	}
	r := asRecord(l)
	for _, p := range payloadsOf(l) {
		if *p.json != nil {
			continue
		}
		text, err := q.Registry.ToJSON(ctx, r, p.isKey)
		if err == nil {
			*p.json = text
		} else if !errors.Is(err, delegate.ErrBadData) {
			return fmt.Errorf("decode the %s of the letter at %d:%d: %w", p.name, l.Partition, l.Offset, err)
		}
	}
	return nil
}

// decodeToMatch is decode if the filter looks at keys or values. It also fails for a letter that
// the filter cannot judge.
func (q *Queue) decodeToMatch(ctx context.Context, m *matcher, l *Letter) error {
	if err := m.checkTime(l); err != nil || !m.decodes || !m.matchesEnvelope(l) {
		return err
	}
	return q.decode(ctx, l)
}

// encodeEdits returns a file's letters with the bytes that their JSON stands for. A payload whose
// JSON has not been edited keeps its very bytes.
func (q *Queue) encodeEdits(ctx context.Context, file *File) (*File, error) {
	if file == nil || !slices.ContainsFunc(file.Letters, func(l Letter) bool { return l.KeyJSON != nil || l.ValueJSON != nil }) {
		return file, nil
	}
	if q.Registry == nil {
		return nil, configError(`the letters have "json", and to encode that needs Queue.Registry`)
	}
	encoded := &File{Letters: slices.Clone(file.Letters)}
	for i := range encoded.Letters {
		l := &encoded.Letters[i]
		for _, p := range payloadsOf(l) {
			if err := q.encodeEdit(ctx, asRecord(l), p); err != nil {
				if err = fmt.Errorf("encode the %s of letter %d of the file: %w", p.name, i+1, err); errors.Is(err, delegate.ErrBadData) {
					err = mistake{err}
				}
				return nil, err
			}
		}
	}
	return encoded, nil
}

func (q *Queue) encodeEdit(ctx context.Context, r *kafka.Record, p payload) error {
	if *p.json == nil {
		return nil
	}
	exported, err := q.Registry.ToJSON(ctx, r, p.isKey)
	if errors.Is(err, delegate.ErrBadData) || err == nil && !sameJSON(exported, *p.json) {
		*p.bytes, err = q.Registry.FromJSON(ctx, r, p.isKey, *p.json)
	}
	return err
}

// sameJSON reports whether two texts differ only in their layout, and in the order of their fields.
func sameJSON(a, b []byte) bool {
	first, firstOK := decodeJSON(a)
	second, secondOK := decodeJSON(b)
	return firstOK && secondOK && reflect.DeepEqual(first, second)
}
