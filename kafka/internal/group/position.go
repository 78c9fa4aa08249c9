package group

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/progress"
)

// topicsOf identifies the topics that the metadata describes.
func topicsOf(metadata *kmsg.MetadataResponse) map[string]progress.Topic {
	topics := map[string]progress.Topic{}
	for _, t := range metadata.Topics {
		if t.ErrorCode == 0 || t.ErrorCode == kerr.LeaderNotAvailable.Code {
			topics[cluster.Text(t.Topic)] = progress.NewTopic(cluster.Text(metadata.ClusterID), t.TopicID)
		}
	}
	return topics
}

// identify returns the assigned topics as they are now, without those that do not exist.
func (m *member) identify(ctx context.Context, assigned []kmsg.OffsetFetchResponseTopic) (map[string]progress.Topic, error) {
	if len(assigned) == 0 {
		return nil, nil
	}
	request := kmsg.NewPtrMetadataRequest()
	for _, t := range assigned {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &t.Topic})
	}
	metadata, err := cluster.RequestMetadata(ctx, m.client, request)
	if err != nil {
		return nil, fmt.Errorf("describe the assigned topics: %w", err)
	}
	return topicsOf(metadata), nil
}

// openAt opens a partition at its commit, or else at its resolved start or its earliest offset.
func (m *member) openAt(ctx context.Context, id cluster.PartitionID, commit progress.Commit, topics map[string]progress.Topic) error {
	topic, exists := topics[id.Topic]
	committedFor := commit.Topic()
	if !exists && committedFor.Known() {
		return fault.AboutTopic(id.Topic, fmt.Errorf("check the commit of %v: %w", id, kerr.UnknownTopicOrPartition))
	}
	// Before Kafka 4.2 a commit names its topic, so one that is made late lands on the topic's successor.
	if topic.Replaces(committedFor) {
		m.out.Log(slog.LevelWarn, "a commit belongs to a deleted topic, so the new topic of that name is read from its start",
			slog.String("topic", id.Topic), slog.Int("partition", int(id.Partition)))
		m.open(id, topic, topic.StartOf(0), true, true)
		return nil
	}
	// A bounded read would take a commit beyond the log for finished, and never fetch from it.
	outOfRange := false
	if m.Bounded && commit.Offset > m.ends[id] {
		end, err := m.logEnd(ctx, id)
		if err != nil {
			return fmt.Errorf("check the commit of %v: %w", id, err)
		}
		outOfRange = commit.Offset > end
	}
	switch start, resolved := m.starts[id]; {
	case outOfRange && !m.ResetOutOfRange:
		m.failOutOfRange(id, commit.Offset, kerr.OffsetOutOfRange)
	case commit.Offset >= 0 && !outOfRange:
		m.open(id, topic, commit, true, false)
	case commit.Offset < 0 && resolved:
		m.open(id, topic, topic.StartOf(start), false, false)
		m.commits.soon.Raise()
	case topic != m.topics[id.Topic]: // the start-up check saw another log, or none
		m.open(id, topic, topic.StartOf(0), true, true)
	default:
		m.open(id, topic, topic.StartOf(m.earliest[id]), true, true)
	}
	return nil
}

func (m *member) logEnd(ctx context.Context, id cluster.PartitionID) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	everything := new(cluster.Options) // open transactions included
	ends, err := everything.AwaitOffsets(ctx, m.client, []cluster.PartitionID{id}, cluster.AtEnd)
	return ends[id], err
}

// position has the client fetch from where openAt has opened the partitions that did not begin at a commit.
func (m *member) position(_ context.Context, positions map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	for topic, partitions := range positions {
		for n, position := range partitions {
			id := cluster.PartitionID{Topic: topic, Partition: n}
			if p := m.lookup(id); p != nil && p.guessedStart >= 0 {
				partitions[n] = kgo.NewOffset().AtStart()
			} else if start, ok := m.starts[id]; ok && position.EpochOffset().Offset < 0 {
				partitions[n] = kgo.NewOffset().At(start)
			}
		}
	}
	return positions, nil
}
