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

// Partition is what JoinChunks needs of the partition that a record was received from.
type Partition interface {
	// ExpectChunks says that the stream joins this partition's chunks. It is cheap to repeat.
	ExpectChunks()
	// Exempt leaves bytes out of the subscription's memory budget, or counts them again if negative.
	Exempt(bytes int)
	// KeepWhole says that the records at these ascending offsets are the chunks of one message.
	KeepWhole(offsets []int64)
}

type receivedContext struct {
	context.Context
	partition Partition
}

func (c *receivedContext) Value(key any) any {
	if key == (receivedKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// From returns the context of the records that are received from p.
func From(p Partition) context.Context { return &receivedContext{context.Background(), p} }

// MarkReceived gives r a context from [From]. If hooked is set, it keeps the values that a hook has
// put in r's context.
func MarkReceived(r *kgo.Record, from context.Context, hooked bool) {
	if r.Context == nil || !hooked {
		r.Context = from
	} else {
		r.Context = &receivedContext{r.Context, from.(*receivedContext).partition}
	}
}

// PartitionOf returns the partition that r was received from, or nil if it did not come from kafka.Receive.
func PartitionOf(r *kgo.Record) Partition {
	if r != nil && r.Context != nil {
		if c, ok := r.Context.Value(receivedKey{}).(*receivedContext); ok {
			return c.partition
		}
	}
	return nil
}

// IsAsReceived is a quick test that r came from kafka.Receive, and has not been pinned since.
func IsAsReceived(r *kgo.Record) bool {
	_, ok := r.Context.(*receivedContext)
	return ok
}

// WasReceived reports whether r came from a broker, through Aloe or another client.
func WasReceived(r *kgo.Record) bool {
	return r.Offset != 0 || r.ProducerID != 0 || PartitionOf(r) != nil
}

// Pin returns the context of a record that names its partition.
func Pin(ctx context.Context) context.Context { return context.WithValue(ctx, partitionKey{}, true) }

// IsPinned reports whether r came from kafka.ToPartition.
func IsPinned(r *kgo.Record) bool { return r.Context != nil && r.Context.Value(partitionKey{}) != nil }
