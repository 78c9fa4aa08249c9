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

// ReceivedContext is the context of a received record that no hook has added to.
var ReceivedContext = context.WithValue(context.Background(), receivedKey{}, true)

// MarkReceived marks r as received. If hooked is set, it keeps the values that a hook has put in r's
// context.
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

// IsPinned reports whether r came from kafka.ToPartition.
func IsPinned(r *kgo.Record) bool { return r.Context != nil && r.Context.Value(partitionKey{}) != nil }
