package group

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// deletionTimeout is longer than cluster.Describe waits for a broker that lists no topics.
const deletionTimeout = 5 * time.Second

// suggestsDeletion reports whether err is how a broker answers for a topic that has been deleted.
func suggestsDeletion(err error) bool {
	return fault.IsAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition)
}

// describeDoubted describes a topic that may have been deleted. It asks with a wait, since only then
// does cluster.Describe doubt a broker that has just started and lists no topics.
func (m *member) describeDoubted(ctx context.Context, topic string) (*kmsg.MetadataResponse, error) {
	return cluster.Describe(ctx, m.client, []string{topic}, wait.RetryPause)
}

// dropIfDeleted stops reading a topic that only a pattern asks for, if it no longer exists, and
// reports whether it did. franz-go then revokes its partitions, and finds it again if it returns.
func (m *member) dropIfDeleted(ctx context.Context, topic string) bool {
	if m.Pattern == nil || slices.Contains(m.Named, topic) {
		return false
	}
	if !slices.Contains(m.client.GetConsumeTopics(), topic) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, deletionTimeout)
	defer cancel()
	if _, err := m.describeDoubted(ctx, topic); !errors.Is(err, fault.ErrMissingTopic) {
		return false
	}
	if slices.Contains(m.client.GetConsumeTopics(), topic) { // the poll loop and the prober may both have asked
		m.out.Log(slog.LevelInfo, "a topic of the pattern has been deleted, and is no longer read", slog.String("topic", topic))
		m.client.PurgeTopicsFromClient(topic)
	}
	return true
}

// dropDeleted calls dropIfDeleted for the topics of the partitions whose ends a probe has not
// found, and reports whether that accounts for all of them.
func (m *member) dropDeleted(ctx context.Context, probed []cluster.PartitionID, ends cluster.Offsets) bool {
	unanswered := slices.DeleteFunc(slices.Clone(probed), func(id cluster.PartitionID) bool {
		_, ok := ends[id]
		return ok
	})
	all := len(unanswered) > 0
	for topic := range cluster.ByTopic(unanswered...) {
		all = m.dropIfDeleted(ctx, topic) && all
	}
	return all
}

// withoutDeleted leaves out the partitions whose topics have been deleted, and perhaps made again.
// Their commits can never succeed, and nobody needs them.
func (c *committer) withoutDeleted(ctx context.Context, partitions []*partition) []*partition {
	deleted := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(partitions), func(p *partition) bool {
		if _, asked := deleted[p.id.Topic]; !asked {
			metadata, err := c.member.describeDoubted(ctx, p.id.Topic)
			deleted[p.id.Topic] = errors.Is(err, fault.ErrMissingTopic) ||
				err == nil && len(metadata.Topics) == 1 && p.topicID != nil && *p.topicID != metadata.Topics[0].TopicID
		}
		return deleted[p.id.Topic]
	})
}
