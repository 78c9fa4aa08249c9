package kafka

import (
	"cmp"
	"context"

	"github.com/aloestream/aloe/kafka/internal/record"
)

// ToPartition returns a copy of r that a [Sender] sends to the given partition. Otherwise a
// record's Partition field is ignored, so that a received record can be sent on as it is.
func ToPartition(r *Record, partition int32) *Record {
	pinned := *r
	pinned.Partition, pinned.Context = partition, record.Pin(cmp.Or(r.Context, context.Background()))
	return &pinned
}
