package produce

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/record"
)

// partitioner leaves the choice to another, except for a record that names its partition.
type partitioner struct{ inner kgo.Partitioner }

func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	t := &topicPartitioner{TopicPartitioner: p.inner.ForTopic(topic)}
	t.byBackup, _ = t.TopicPartitioner.(kgo.TopicBackupPartitioner)
	// franz-go takes a slower path for a partitioner that has this method.
	if onNewBatch, ok := t.TopicPartitioner.(kgo.TopicPartitionerOnNewBatch); ok {
		return struct {
			*topicPartitioner
			kgo.TopicPartitionerOnNewBatch
		}{t, onNewBatch}
	}
	return t
}

type topicPartitioner struct {
	kgo.TopicPartitioner
	byBackup kgo.TopicBackupPartitioner
}

func (t *topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	return t.TopicPartitioner.RequiresConsistency(r) || record.IsPinned(r)
}

func (t *topicPartitioner) PartitionByBackup(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	switch {
	case record.IsPinned(r):
		return int(r.Partition)
	case t.byBackup != nil:
		return t.byBackup.PartitionByBackup(r, n, backup)
	}
	return t.Partition(r, n)
}
