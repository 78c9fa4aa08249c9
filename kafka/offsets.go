package kafka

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
)

// The times that stand for the two ends of a partition.
const (
	atEnd   = -1
	atStart = -2
)

type partitionID struct {
	topic     string
	partition int32
}

func (id partitionID) String() string {
	return fmt.Sprintf("topic %q partition %d", id.topic, id.partition)
}

// offsets has an offset for each of some partitions.
type offsets map[partitionID]int64

func byTopic(ids ...partitionID) map[string][]int32 {
	topics := map[string][]int32{}
	for _, id := range ids {
		topics[id.topic] = append(topics[id.topic], id.partition)
	}
	return topics
}

func partitionsOf(metadata *kmsg.MetadataResponse) (ids []partitionID) {
	for _, t := range metadata.Topics {
		for _, p := range t.Partitions {
			ids = append(ids, partitionID{text(t.Topic), p.Partition})
		}
	}
	return ids
}

// listOffsets returns each partition's first offset at or after a time in milliseconds, or
// -1 if it has none. With an error it still returns what it found.
func (o *options) listOffsets(ctx context.Context, client *kgo.Client, ids []partitionID, millis int64) (offsets, error) {
	found := offsets{}
	if len(ids) == 0 {
		return found, nil
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = o.isolation
	for topic, partitions := range byTopic(ids...) {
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
					found[partitionID{t.Topic, p.Partition}] = p.Offset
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
	return found, explain("no answer for "+strings.Join(missing, ", "), cmp.Or[error](cause, kerr.LeaderNotAvailable))
}

// awaitOffsets is listOffsets, outlasting a change of leader.
func (o *options) awaitOffsets(ctx context.Context, client *kgo.Client, ids []partitionID, millis int64) (found offsets, err error) {
	err = persist(ctx, kerr.IsRetriable, func() (err error) {
		found, err = o.listOffsets(ctx, client, ids, millis)
		return err
	})
	return found, err
}

// groupPositions returns the group's commit for each partition of starts, or else its start.
func groupPositions(ctx context.Context, client *kgo.Client, group string, starts offsets) (offsets, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group // with no topics it asks for all
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	positions := maps.Clone(starts)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return positions, nil
	}
	if err != nil {
		return nil, explain(fmt.Sprintf("read the commits of group %q", group), err)
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				positions[partitionID{t.Topic, p.Partition}] = p.Offset
			}
		}
	}
	return positions, nil
}

// GroupLag returns how many offsets of the topics lie beyond the group's commits. A partition
// without a commit counts whole, and an open transaction does not count yet. Each call
// connects anew. A missing topic is an error that wraps stream.ErrConfig.
func GroupLag(ctx context.Context, config Config, group string, topics ...string) (int64, error) {
	lag, err := groupLag(ctx, config, group, topics)
	return lag, new(history).mark(err)
}

func groupLag(ctx context.Context, config Config, group string, topics []string) (int64, error) {
	if group == "" || len(topics) == 0 {
		return 0, configError("GroupLag needs a group and at least one topic")
	}
	o, err := config.check()
	if err != nil {
		return 0, err
	}
	client, err := newClient(o.common)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := o.reach(ctx, client); err != nil {
		return 0, err
	}
	metadata, err := describe(ctx, client, slices.Compact(slices.Sorted(slices.Values(topics))), topicPatience)
	if err != nil {
		return 0, err
	}
	ids := partitionsOf(metadata)
	starts, err := o.awaitOffsets(ctx, client, ids, atStart)
	if err != nil {
		return 0, err
	}
	positions, err := groupPositions(ctx, client, group, starts)
	if err != nil {
		return 0, err
	}
	ends, err := o.awaitOffsets(ctx, client, ids, atEnd)
	if err != nil {
		return 0, err
	}
	var lag int64
	for id, end := range ends {
		lag += max(end-max(positions[id], starts[id]), 0)
	}
	return lag, nil
}
