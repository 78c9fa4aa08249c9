package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Archive returns every committed record of a topic that is about to be deleted, and that the workers may
// no longer write to.
//
// A write that a broker accepted earlier may not be readable yet, and may still be confirmed. So
// Archive ends each partition with a marker of its own: once that is confirmed, all before it is
// readable. It does so again if a record has landed behind a marker.
//
// A worker may still commit a transaction that it has written to. So Archive waits until that has ended.
func Archive(ctx context.Context, cluster []kgo.Opt, topic string, partitions int32) ([]*kgo.Record, error) {
	client, err := kgo.NewClient(append(slices.Clip(cluster), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	type position struct {
		partition int32
		offset    int64
	}
	isMarker := map[position]bool{}
	for {
		markers := make([]*kgo.Record, partitions)
		for partition := range partitions {
			markers[partition] = &kgo.Record{Topic: topic, Partition: partition}
		}
		if err := client.ProduceSync(ctx, markers...).FirstErr(); err != nil {
			return nil, fmt.Errorf("archive topic %q: %w", topic, err)
		}
		for _, marker := range markers {
			isMarker[position{marker.Partition, marker.Offset}] = true
		}
		var records []*kgo.Record
		late := false
		if err := read(ctx, cluster, topic, func(r *kgo.Record) {
			if !isMarker[position{r.Partition, r.Offset}] {
				records, late = append(records, r), late || r.Offset > markers[r.Partition].Offset
			}
		}); err != nil {
			return nil, fmt.Errorf("archive topic %q: %w", topic, err)
		}
		if !late {
			return records, nil
		}
	}
}
