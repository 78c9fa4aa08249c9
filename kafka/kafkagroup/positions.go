package kafkagroup

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/progress"
)

// commits has what the group has stored for each partition that has a commit.
type commits map[cluster.PartitionID]progress.Commit

// position is where the group stands in one partition.
type position struct {
	id         cluster.PartitionID
	topic      progress.Topic
	start, end int64
	// commit is what the partition's next owner starts from. Unless committed is set, that is the start of the log.
	commit    progress.Commit
	committed bool
}

// commits reads the group's commits. stable waits for those of a transaction that is still open.
func (g *Group) commits(ctx context.Context, stable bool) (commits, error) {
	found, err := cluster.GroupCommits(ctx, g.client, g.name, stable)
	stored := commits{}
	for id, c := range found {
		stored[id] = progress.Commit{Offset: c.Offset, Epoch: c.LeaderEpoch, Metadata: cluster.Text(c.Metadata)}
	}
	return stored, err
}

// describe returns the named topics, or with no names those of the given partitions that still exist.
func (g *Group) describe(ctx context.Context, names []string, known []cluster.PartitionID) (*kmsg.MetadataResponse, error) {
	if len(names) > 0 {
		return cluster.Describe(ctx, g.client, slices.Compact(slices.Sorted(slices.Values(names))), cluster.TopicWait)
	}
	metadata, err := cluster.Describe(ctx, g.client, nil, 0)
	if err != nil {
		return nil, err
	}
	topics := cluster.ByTopic(known...)
	metadata.Topics = slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool { return topics[cluster.Text(t.Topic)] == nil })
	return metadata, nil
}

// positions returns the positions in the numbered partitions of the topics, or in all, sorted by name.
func (g *Group) positions(ctx context.Context, metadata *kmsg.MetadataResponse, numbers []int32, stored commits) ([]position, error) {
	ids, err := selectPartitions(metadata, numbers)
	if err != nil {
		return nil, err
	}
	starts, err := g.options.AwaitOffsets(ctx, g.client, ids, cluster.AtStart)
	if err != nil {
		return nil, err
	}
	ends, err := g.options.AwaitOffsets(ctx, g.client, ids, cluster.AtEnd)
	if err != nil {
		return nil, err
	}
	topics := map[string]progress.Topic{}
	for _, t := range metadata.Topics {
		topics[cluster.Text(t.Topic)] = progress.NewTopic(cluster.Text(metadata.ClusterID), t.TopicID)
	}
	positions := make([]position, len(ids))
	for i, id := range ids {
		p := position{id: id, topic: topics[id.Topic], start: starts[id], end: ends[id]}
		if p.commit, p.committed = stored[id]; !p.committed || p.topic.Replaces(p.commit.Topic()) {
			p.commit, p.committed = p.topic.StartOf(p.start), false
		}
		positions[i] = p
	}
	return positions, nil
}

func selectPartitions(metadata *kmsg.MetadataResponse, numbers []int32) ([]cluster.PartitionID, error) {
	ids := cluster.PartitionsOf(metadata)
	for topic, partitions := range cluster.ByTopic(ids...) {
		for _, n := range numbers {
			if !slices.Contains(partitions, n) {
				return nil, fault.ConfigError("topic %q has no partition %d; its last is %d", topic, n, slices.Max(partitions))
			}
		}
	}
	slices.SortFunc(ids, func(a, b cluster.PartitionID) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return slices.DeleteFunc(ids, func(id cluster.PartitionID) bool { return len(numbers) > 0 && !slices.Contains(numbers, id.Partition) }), nil
}

// stoppedPositions is positions for a plan. With no topics it takes those that have commits.
func (g *Group) stoppedPositions(ctx context.Context, topics []string, numbers []int32) ([]position, commits, error) {
	if err := g.checkStopped(ctx); err != nil {
		return nil, nil, err
	}
	stored, err := g.commits(ctx, true)
	if err != nil {
		return nil, nil, err
	}
	metadata, err := g.describe(ctx, topics, slices.Collect(maps.Keys(stored)))
	if err != nil {
		return nil, nil, err
	}
	positions, err := g.positions(ctx, metadata, numbers, stored)
	return positions, stored, err
}

// unfinished counts the offsets of the log before limit that would be delivered after the commit.
func (p position) unfinished(commit progress.Commit, limit int64) int64 {
	return commit.Unfinished(p.start, min(limit, p.end))
}

// lag counts the offsets of the log from the commit on.
func (p position) lag(commit progress.Commit) int64 { return max(p.end-max(commit.Offset, p.start), 0) }
