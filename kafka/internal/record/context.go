package record

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The keys by which a record's context tells a sender about it.
type (
	receivedKey  struct{}
	partitionKey struct{}
)

var ReceivedContext = context.WithValue(context.Background(), receivedKey{}, true)

// MarkReceived keeps the values that a hook has put in the record's context.
func MarkReceived(r *kgo.Record, hooked bool) {
	if r.Context == nil || !hooked {
		r.Context = ReceivedContext
	} else {
		r.Context = context.WithValue(r.Context, receivedKey{}, true)
	}
}

// WasReceived reports whether r came from a broker, through Aloe or another client.
func WasReceived(r *kgo.Record) bool {
	return r.Offset != 0 || r.ProducerID != 0 || r.Context != nil && r.Context.Value(receivedKey{}) != nil
}

// Pin returns the context of a record that names its partition.
func Pin(ctx context.Context) context.Context { return context.WithValue(ctx, partitionKey{}, true) }

func IsPinned(r *kgo.Record) bool { return r.Context != nil && r.Context.Value(partitionKey{}) != nil }
