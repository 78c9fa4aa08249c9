package testenv

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/kafkatest"
)

// maxAhead is how far in the future a strict topic lets a timestamp be.
const maxAhead = time.Hour

// RefusedTimestamp returns a timestamp that a strict topic refuses.
func RefusedTimestamp() time.Time { return time.Now().Add(24 * maxAhead) }

// CreateStrictTopic creates a topic that refuses a whole batch for one record with a
// [RefusedTimestamp]. A client cannot foresee that, so only the broker can find the record.
func CreateStrictTopic(cluster *kafkatest.Cluster, topic string, partitions int32) error {
	if fake := cluster.Fake(); fake != nil { // it has no such rule of its own
		for partition := range partitions {
			fake.Fault(kfake.Fault{
				Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Partitions: []int32{partition}, Err: kerr.InvalidTimestamp, Count: -1,
				When: func(r kmsg.Request) bool { return hasRefusedTimestamp(r.(*kmsg.ProduceRequest), partition) },
			})
		}
	}
	return cluster.CreateTopic(topic, partitions, map[string]string{"message.timestamp.after.max.ms": millis(maxAhead)})
}

func hasRefusedTimestamp(request *kmsg.ProduceRequest, partition int32) bool {
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			var batch kmsg.RecordBatch
			if p.Partition == partition && batch.ReadFrom(p.Records) == nil && time.Until(time.UnixMilli(batch.MaxTimestamp)) > maxAhead {
				return true
			}
		}
	}
	return false
}
