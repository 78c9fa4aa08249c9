package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// SetPosition adds a partition's position to a map for franz-go's SetOffsets.
func SetPosition(positions map[string]map[int32]kgo.EpochOffset, id PartitionID, position kgo.EpochOffset) {
	if positions[id.Topic] == nil {
		positions[id.Topic] = map[int32]kgo.EpochOffset{}
	}
	positions[id.Topic][id.Partition] = position
}

// The times that stand for the two ends of a partition.
const (
	AtEnd   = -1
	AtStart = -2
)

// PartitionID names a partition.
type PartitionID struct {
	Topic     string
	Partition int32
}

func (id PartitionID) String() string {
	return fmt.Sprintf("topic %q partition %d", id.Topic, id.Partition)
}

// Offsets has an offset for each of some partitions.
type Offsets map[PartitionID]int64

// ByTopic groups partitions in the way that franz-go takes them.
func ByTopic(ids ...PartitionID) map[string][]int32 {
	topics := map[string][]int32{}
	for _, id := range ids {
		topics[id.Topic] = append(topics[id.Topic], id.Partition)
	}
	return topics
}

// PartitionsOf lists the partitions of all topics in the metadata.
func PartitionsOf(metadata *kmsg.MetadataResponse) (ids []PartitionID) {
	for _, t := range metadata.Topics {
		for _, p := range t.Partitions {
			ids = append(ids, PartitionID{Topic: Text(t.Topic), Partition: p.Partition})
		}
	}
	return ids
}

// ListOffsets returns each partition's first offset at or after a time in milliseconds, or
// -1 if it has none. With an error it still returns what it found.
func (o *Options) ListOffsets(ctx context.Context, client *kgo.Client, ids []PartitionID, millis int64) (Offsets, error) {
	found := Offsets{}
	if len(ids) == 0 {
		return found, nil
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = o.Isolation
	for topic, partitions := range ByTopic(ids...) {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, partition := range partitions {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = partition, millis
			t.Partitions = append(t.Partitions, p)
		}
		request.Topics = append(request.Topics, t)
	}
	var cause error
	for _, shard := range client.RequestSharded(ctx, request) {
		response, ok := shard.Resp.(*kmsg.ListOffsetsResponse)
		if cause = cmp.Or(cause, shard.Err); !ok || shard.Err != nil {
			continue
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if cause = cmp.Or(cause, kerr.ErrorForCode(p.ErrorCode)); p.ErrorCode == 0 {
					found[PartitionID{Topic: t.Topic, Partition: p.Partition}] = p.Offset
				}
			}
		}
	}
	var missing []string
	for _, id := range ids {
		if _, ok := found[id]; !ok {
			missing = append(missing, id.String())
		}
	}
	if len(missing) == 0 {
		return found, nil
	}
	if slices.Sort(missing); len(missing) > 3 {
		missing = append(missing[:3], fmt.Sprintf("%d more", len(missing)-3))
	}
	return found, fault.Explain("no answer for "+strings.Join(missing, ", "), cmp.Or[error](cause, kerr.LeaderNotAvailable))
}

// AwaitOffsets is listOffsets, outlasting a change of leader.
func (o *Options) AwaitOffsets(ctx context.Context, client *kgo.Client, ids []PartitionID, millis int64) (found Offsets, err error) {
	err = wait.Persist(ctx, kerr.IsRetriable, func() (err error) {
		found, err = o.ListOffsets(ctx, client, ids, millis)
		return err
	})
	return found, err
}

// Commits has the coordinator's answer for each partition that a group has committed.
type Commits map[PartitionID]kmsg.OffsetFetchResponseTopicPartition

// GroupCommits returns all the commits of a group. stable waits for those of an open transaction.
func GroupCommits(ctx context.Context, client *kgo.Client, group string, stable bool) (Commits, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.RequireStable = group, stable // with no topics it asks for all
	var commits Commits
	err := wait.Persist(ctx, func(err error) bool { return errors.Is(err, kerr.UnstableOffsetCommit) }, func() error {
		response, err := request.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		commits = Commits{}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == kerr.UnstableOffsetCommit.Code {
					return kerr.UnstableOffsetCommit
				}
				if p.ErrorCode == 0 && p.Offset >= 0 {
					commits[PartitionID{Topic: t.Topic, Partition: p.Partition}] = p
				}
			}
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fault.Explain(fmt.Sprintf("read the commits of group %q", group), err)
	}
	return commits, nil
}

// GroupPositions returns the group's commit for each partition of starts, or else its start.
func GroupPositions(ctx context.Context, client *kgo.Client, group string, starts Offsets) (Offsets, error) {
	commits, err := GroupCommits(ctx, client, group, false)
	if err != nil {
		return nil, err
	}
	positions := maps.Clone(starts)
	for id, commit := range commits {
		positions[id] = commit.Offset
	}
	return positions, nil
}
