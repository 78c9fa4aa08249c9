package produce

import (
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"
)

// keylessBytes is how much goes to one partition before records without a key move on to another.
// It is franz-go's default.
const keylessBytes = 64 << 10

// CRC32Partitioner is librdkafka's "consistent_random", for which an empty key is no key.
type CRC32Partitioner struct{}

// ForTopic implements kgo.Partitioner.
func (CRC32Partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return crc32TopicPartitioner{kgo.UniformBytesPartitioner(keylessBytes, true, false, nil).ForTopic(topic).(kgo.TopicBackupPartitioner)}
}

type crc32TopicPartitioner struct {
	kgo.TopicBackupPartitioner // for records without a key
}

func (crc32TopicPartitioner) RequiresConsistency(r *kgo.Record) bool { return len(r.Key) > 0 }

func (p crc32TopicPartitioner) PartitionByBackup(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	if len(r.Key) == 0 {
		return p.TopicBackupPartitioner.PartitionByBackup(r, n, backup)
	}
	return int(crc32.ChecksumIEEE(r.Key) % uint32(n))
}
