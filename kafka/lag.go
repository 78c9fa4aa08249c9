package kafka

import (
	"context"
	"slices"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// GroupLag returns how many offsets of the topics lie beyond the group's commits. A partition
// without a commit counts whole, and an open transaction does not count yet. Each call
// connects anew. A missing topic is an error that wraps stream.ErrConfig.
func GroupLag(ctx context.Context, config Config, group string, topics ...string) (int64, error) {
	lag, err := groupLag(ctx, config, group, topics)
	return lag, new(fault.History).Mark(err)
}

func groupLag(ctx context.Context, config Config, group string, topics []string) (int64, error) {
	if topics = splitNames(topics); group == "" || len(topics) == 0 {
		return 0, fault.ConfigError("GroupLag needs a group and at least one topic")
	}
	o, err := config.check()
	if err != nil {
		return 0, err
	}
	client, err := cluster.NewClient(o.Common)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	if err := o.Reach(ctx, client); err != nil {
		return 0, err
	}
	metadata, err := cluster.Describe(ctx, client, slices.Compact(slices.Sorted(slices.Values(topics))), cluster.TopicWait)
	if err != nil {
		return 0, err
	}
	ids := cluster.PartitionsOf(metadata)
	starts, err := o.AwaitOffsets(ctx, client, ids, cluster.AtStart)
	if err != nil {
		return 0, err
	}
	positions, err := cluster.GroupPositions(ctx, client, group, starts)
	if err != nil {
		return 0, err
	}
	ends, err := o.AwaitOffsets(ctx, client, ids, cluster.AtEnd)
	if err != nil {
		return 0, err
	}
	var lag int64
	for id, end := range ends {
		lag += max(end-max(positions[id], starts[id]), 0)
	}
	return lag, nil
}
