package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// Selection has the fields of a kafka.Selection that a group has no use for.
type Selection struct {
	Topics                 []string
	Partitions             []cluster.PartitionID
	FromOffsets, ToOffsets cluster.Offsets
	To                     time.Time
}

// Includes reports whether the partition is to be read.
func (s *Selection) Includes(id cluster.PartitionID) bool {
	return slices.Contains(s.Topics, id.Topic) || slices.Contains(s.Partitions, id)
}

// choose returns those of the existing partitions that are to be read. It fails if the selection names
// one that does not exist, which is a mistake in the set-up unless the read has started before.
func (s *Selection) choose(existing []cluster.PartitionID, started bool) ([]cluster.PartitionID, error) {
	for _, id := range slices.Concat(s.Partitions, slices.Collect(maps.Keys(s.FromOffsets)), slices.Collect(maps.Keys(s.ToOffsets))) {
		switch {
		case slices.Contains(existing, id):
		case started:
			return nil, fmt.Errorf("kafka: %v no longer exists", id)
		default:
			return nil, fault.ConfigError("%v does not exist", id)
		}
	}
	return slices.DeleteFunc(existing, func(id cluster.PartitionID) bool { return !s.Includes(id) }), nil
}

// moveEnds moves the ends of a bounded read from those of its partitions to those that were selected.
func (p *Settings) moveEnds(ctx context.Context, client *kgo.Client, ends cluster.Offsets) error {
	if to := p.Selection.To; !to.IsZero() {
		timed, err := p.AwaitOffsets(ctx, client, slices.Collect(maps.Keys(ends)), max(to.UnixMilli(), 0))
		if err != nil {
			return err
		}
		for id, offset := range timed {
			if offset >= 0 {
				ends[id] = min(ends[id], offset)
			}
		}
	}
	maps.Copy(ends, p.Selection.ToOffsets)
	return nil
}
