package produce

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestNullBatchesBecomeEmpty(t *testing.T) {
	for version := int16(3); version <= new(kmsg.ProduceRequest).MaxVersion(); version++ {
		request := func(batches ...[]byte) []byte {
			topic := kmsg.ProduceRequestTopic{Topic: "orders", TopicID: [16]byte{1}}
			for i, batch := range batches {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: batch})
			}
			body := &kmsg.ProduceRequest{Version: version, Acks: -1, Topics: []kmsg.ProduceRequestTopic{topic, topic}}
			return kmsg.NewRequestFormatter(kmsg.FormatterClientID("aloe")).AppendRequest(nil, body, 7)
		}
		null := request([]byte("batch"), nil)
		assert.Equal(t, request([]byte("batch"), []byte{}), withoutNullBatches(null), "version %d", version)
		assert.Equal(t, request([]byte("batch"), nil), null, "it wrote to the client's buffer")

		whole := request([]byte("batch"))
		assert.Same(t, &whole[0], &withoutNullBatches(whole)[0])
		for n := range null {
			assert.Equal(t, null[:n], withoutNullBatches(slices.Clone(null[:n])))
		}
	}
}
