package kafka

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/produce"
)

// Partitioner says how a record's key picks its partition. All who write to a topic must use the
// same one, or a key's records end up in two partitions and lose their order.
type Partitioner string

const (
	// Murmur2 is that of Kafka's Java client, and the default. Records with a nil key are spread
	// over the partitions. librdkafka's name for it, "murmur2_random", works too.
	Murmur2 Partitioner = "murmur2"
	// CRC32 is the default of librdkafka, and so of kcat, Silverback and Confluent's clients for
	// .NET, Python and Go. Records with a nil or empty key are spread over the partitions.
	// librdkafka's name for it, "consistent_random", works too.
	CRC32 Partitioner = "crc32"
)

func (p Partitioner) options() ([]kgo.Opt, error) {
	switch Partitioner(strings.ToLower(strings.TrimSpace(string(p)))) {
	case "", Murmur2, "murmur2_random":
		return nil, nil
	case CRC32, "consistent_random":
		return []kgo.Opt{kgo.RecordPartitioner(produce.CRC32Partitioner{})}, nil
	}
	return nil, fault.ConfigError("Config.Partitioner is %q, and must be %q or %q", p, Murmur2, CRC32)
}
