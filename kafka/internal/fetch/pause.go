package fetch

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
)

// maxLateFetches is how many fetches a queue still takes after it was paused. One is usually on its
// way, and a second if franz-go asks for it before Polled has run.
const maxLateFetches = 2

// pause is a queue's pause. franz-go always fetches one poll ahead, and a poll drops the records of a
// paused partition, which then cross the network again. So from when such records arrive until they
// have been polled, the client is not told of the pause.
type pause struct {
	paused      bool
	shutOut     bool // the queues are full, and it may not use the reserve
	inClient    bool // the client has the partition paused
	arriving    bool // the client has records of the partition for the next poll
	lateFetches int  // how many more fetches the queue takes during this pause
}

// update reports whether the client has to be told of a change.
func (p *pause) update() bool {
	was := p.inClient
	p.inClient = (p.paused || p.shutOut) && (!p.arriving || p.lateFetches == 0)
	return p.inClient != was
}

func (b *Buffer) setPaused(q *Queue, paused bool) {
	if paused && !q.paused {
		q.slow, q.lateFetches = true, maxLateFetches
	}
	q.paused = paused
	b.tellClient(q)
}

func (b *Buffer) setShutOut(q *Queue, shut bool) {
	if shut && !q.shutOut && !q.paused {
		q.lateFetches = maxLateFetches
	}
	q.shutOut = shut
	b.tellClient(q)
}

// pauseAtOnce is for a queue that has no use for what the client has fetched.
func (b *Buffer) pauseAtOnce(q *Queue) {
	q.slow, q.paused, q.lateFetches = true, true, 0
	b.tellClient(q)
}

func (b *Buffer) tellClient(q *Queue) {
	switch {
	case !q.update():
	case q.inClient:
		b.client.PauseFetchPartitions(cluster.ByTopic(q.id))
	default:
		b.client.ResumeFetchPartitions(cluster.ByTopic(q.id))
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (b *Buffer) OnFetchBatchRead(_ kgo.BrokerMetadata, topic string, partition int32, batch kgo.FetchBatchMetrics) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q := b.byID[cluster.PartitionID{Topic: topic, Partition: partition}]; q != nil && batch.NumRecords > 0 {
		q.arriving = true
		b.tellClient(q)
	}
}

// Polled passes on the pauses that were waiting for a poll. It must follow the poll at once, to come
// before the client's next request.
func (b *Buffer) Polled(fetches kgo.Fetches) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var ids []cluster.PartitionID
	fetches.EachPartition(func(f kgo.FetchTopicPartition) {
		if q := b.byID[cluster.PartitionID{Topic: f.Topic, Partition: f.Partition}]; q != nil {
			if q.arriving, q.lateFetches = false, max(q.lateFetches-1, 0); q.update() {
				ids = append(ids, q.id)
			}
		}
	})
	if len(ids) > 0 {
		b.client.PauseFetchPartitions(cluster.ByTopic(ids...))
	}
}
