package group

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/stream/broker"
)

// standalone takes the place of the group's coordinator for kafka.Read. It assigns every selected
// partition to its one member, and keeps that member's commits in memory for the length of a Run.
type standalone struct {
	selected []cluster.PartitionID // when the subscription began
	topicIDs map[string][16]byte

	mu      sync.Mutex
	commits map[cluster.PartitionID]progress.Commit
}

// newStandalone counts the offsets that the read is to start from as its first commits.
func newStandalone(from cluster.Offsets) *standalone {
	s := &standalone{topicIDs: map[string][16]byte{}, commits: map[cluster.PartitionID]progress.Commit{}}
	for id, offset := range from {
		s.commits[id] = progress.Commit{Offset: offset, Epoch: progress.NoEpoch}
	}
	return s
}

func (s *standalone) commit(commits map[*partition]progress.Commit) {
	for p, c := range commits {
		s.mu.Lock()
		s.commits[p.id] = c
		s.mu.Unlock()
		p.tracker.Confirm(c)
	}
}

// committed returns the partitions' commits, both as a coordinator gives them and as positions to
// fetch from.
func (s *standalone) committed(ids []cluster.PartitionID) (*kmsg.OffsetFetchResponse, map[string]map[int32]kgo.Offset) {
	s.mu.Lock()
	defer s.mu.Unlock()
	response, positions := new(kmsg.OffsetFetchResponse), map[string]map[int32]kgo.Offset{}
	for topic, partitions := range cluster.ByTopic(ids...) {
		t := kmsg.OffsetFetchResponseTopic{Topic: topic}
		positions[topic] = map[int32]kgo.Offset{}
		for _, n := range partitions {
			c, ok := s.commits[cluster.PartitionID{Topic: topic, Partition: n}]
			if positions[topic][n] = kgo.NewOffset().At(c.Offset).WithEpoch(c.Epoch); !ok {
				c.Offset, positions[topic][n] = -1, kgo.NewOffset().AtStart()
			}
			t.Partitions = append(t.Partitions, kmsg.OffsetFetchResponseTopicPartition{
				Partition: n, Offset: c.Offset, LeaderEpoch: c.Epoch, Metadata: &c.Metadata,
			})
		}
		response.Topics = append(response.Topics, t)
	}
	return response, positions
}

// selectPartitions prepares a subscription that has no group, and returns the partitions that it reads.
func (s *source) selectPartitions(p *Settings, metadata *kmsg.MetadataResponse, out *broker.Outlet[*kgo.Record]) ([]cluster.PartitionID, error) {
	ids, err := p.Selection.choose(cluster.PartitionsOf(metadata), s.resolved)
	if err != nil {
		return nil, err
	}
	if !s.resolved {
		s.standalone = newStandalone(p.Selection.FromOffsets)
	}
	s.standalone.selected = ids
	return ids, s.forgetRecreated(p, metadata.Topics, out)
}

// forgetRecreated drops the positions in each topic that has been made again since the last
// subscription, so that the new topic is read from its start. A bounded read cannot be completed then.
func (s *source) forgetRecreated(p *Settings, topics []kmsg.MetadataResponseTopic, out *broker.Outlet[*kgo.Record]) error {
	for _, t := range topics {
		name := cluster.Text(t.Topic)
		if old, known := s.standalone.topicIDs[name]; known && old != t.TopicID {
			if p.Bounded && !p.ResetOutOfRange {
				return errRecreated(name)
			}
			out.Log(slog.LevelWarn, "a topic was made again, and what was unread of the old one is gone", slog.String("topic", name))
			maps.DeleteFunc(s.standalone.commits, func(id cluster.PartitionID, _ progress.Commit) bool { return id.Topic == name })
			for _, offsets := range []cluster.Offsets{s.starts, s.ends} {
				maps.DeleteFunc(offsets, func(id cluster.PartitionID, _ int64) bool { return id.Topic == name })
			}
		}
		s.standalone.topicIDs[name] = t.TopicID
	}
	return nil
}

// assignSelf makes the calls that franz-go makes when a group assigns partitions, and starts to fetch them.
func (m *member) assignSelf(ctx context.Context, ids []cluster.PartitionID) {
	m.assigned(ctx, m.client, cluster.ByTopic(ids...))
	commits, positions := m.standalone.committed(ids)
	err := m.fetched(ctx, m.client, commits)
	if err == nil {
		positions, err = m.position(ctx, positions)
	}
	if err == nil {
		m.client.AddConsumePartitions(positions)
	} else if ctx.Err() == nil {
		m.out.Fail(m.history.Mark(err))
	}
}

// assignNewPartitions looks for partitions that have been added to the topics, until ctx ends.
func (m *member) assignNewPartitions(ctx context.Context) {
	interval, _ := m.client.OptValue(kgo.MetadataMaxAge).(time.Duration)
	for !m.Bounded && len(m.Selection.Topics) > 0 && broker.Sleep(ctx.Done(), interval) {
		metadata, err := cluster.Describe(ctx, m.client, m.Selection.Topics, 0)
		if err != nil {
			continue // the prober and the poll loop report it
		}
		added := slices.DeleteFunc(cluster.PartitionsOf(metadata), func(id cluster.PartitionID) bool { return m.lookup(id) != nil })
		if len(added) > 0 {
			m.assignSelf(ctx, added)
		}
	}
}
