package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamenv"
)

func TestPartitionersByName(t *testing.T) {
	w := anyBroker(t)
	topic := w.topic(7)
	// The CRC32 of "123456789" is the algorithm's check value, whose highest bit is set.
	const crc32, murmur2 = 0xcbf43926 % 7, (-790332482 & 0x7fffffff) % 7
	for name, want := range map[kafka.Partitioner]struct {
		key       string
		partition int32
	}{
		kafka.CRC32: {"123456789", crc32}, " CRC32": {"123456789", crc32}, "consistent_random": {"123456789", crc32},
		kafka.Murmur2: {"foobar", murmur2}, "murmur2_random": {"foobar", murmur2},
	} {
		w.config.Partitioner = name
		r := recordsFor(topic, want.key)[0]
		results, err := sendAll(w.sender(), r, kafka.ToPartition(r, 1)).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, []int32{want.partition, 1}, []int32{results[0].Partition, results[1].Partition}, name)
	}

	w.config.Partitioner = "fnv1a"
	_, err := kafka.NewSender(w.config)
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, `"fnv1a"`)
}

func TestPartitionerFromTheEnvironment(t *testing.T) {
	t.Setenv("ORDERS_PARTITIONER", "crc32")
	config, err := streamenv.Load[kafka.Config]("ORDERS_")
	require.NoError(t, err)
	assert.Equal(t, kafka.CRC32, config.Partitioner)
}

// partitionsByKey returns the partitions that each key of a topic is in. A nil key is called "nil".
func (w *world) partitionsByKey(topic string) map[string]map[int32]bool {
	found := map[string]map[int32]bool{}
	for _, r := range w.records(topic) {
		key := keyOf(r)
		if r.Key == nil {
			key = "nil"
		}
		if found[key] == nil {
			found[key] = map[int32]bool{}
		}
		found[key][r.Partition] = true
	}
	return found
}

func TestCRC32SpreadsNilAndEmptyKeys(t *testing.T) {
	w := anyBroker(t)
	w.config.Partitioner = kafka.CRC32
	for name, key := range map[string][]byte{"nil": nil, "": {}} {
		topic := w.topic(7)
		records := bulky(topic, 100, 30_000)
		for _, r := range records {
			r.Key = key
		}
		require.NoError(t, finish(w, sendAll(w.sender(), records...)))
		assert.Greater(t, len(w.partitionsByKey(topic)[name]), 1, "key %q", name)
	}
}
