package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/progress"
)

const (
	probeInterval = 2 * time.Second
	probeTimeout  = 3 * time.Second
)

// probe keeps asking the leaders for the ends of the partitions. That keeps the lag of a
// paused partition true, and it shows a lost broker, which franz-go would wait for in silence.
func (m *member) probe(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.probeSoon:
		case <-time.After(probeInterval):
		}
		partitions := m.owned()
		ids := make([]cluster.PartitionID, len(partitions))
		for i, p := range partitions {
			ids[i] = p.id
		}
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		ends, err := m.ListOffsets(attempt, m.client, ids, cluster.AtEnd)
		if len(ids) == 0 {
			if err = m.Reach(attempt, m.client); err == nil {
				err = m.findCoordinator(attempt)
			}
		}
		for _, p := range partitions {
			if end, ok := ends[p.id]; ok {
				p.observe(end, -1)
				m.skipGap(attempt, p, end)
			}
		}
		cancel()
		if suggestsDeletion(err) && m.dropDeleted(ctx, ids, ends) {
			err = nil
		}
		if ctx.Err() == nil {
			m.problems.Set(brokerProblem, err)
		}
		if !m.fetchFailed.Swap(false) {
			m.problems.Set(fetchProblem, nil)
		}
	}
}

// findCoordinator returns the cluster's reason, if it has no coordinator for the group. franz-go
// keeps asking in silence.
func (m *member) findCoordinator(ctx context.Context) error {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorKey = m.Group
	response, err := request.RequestWith(ctx, m.client)
	if response != nil {
		err = cmp.Or(kerr.ErrorForCode(response.ErrorCode), err)
	}
	if err != nil {
		return fault.Explain(fmt.Sprintf("find the coordinator of group %q", m.Group), err)
	}
	return nil
}

// skipGap moves an idle partition over offsets at its end that hold no record, as compaction or a
// deletion can leave them. franz-go passes them without telling, so the lag would never reach zero,
// and a bounded read would never end.
func (m *member) skipGap(ctx context.Context, p *partition, end int64) {
	from, idle := m.buffer.Idle(p.queue)
	stuck := idle && from < end && from == p.probed
	if p.probed = from; !stuck {
		return
	}
	mayJump := m.ResetOutOfRange || from == p.guessedStart
	if to := m.gapEnd(ctx, p, from, mayJump); to > from {
		marker := kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: true})
		m.buffer.Offer(p.queue, from, &kgo.Record{Offset: to - 1, LeaderEpoch: progress.NoEpoch, Attrs: marker})
	}
}

// gapEnd returns the first offset, counting from the given one, at which the partition may have a
// record. mayJump lets it pass over offsets that have been deleted.
func (m *member) gapEnd(ctx context.Context, p *partition, from int64, mayJump bool) int64 {
	id := p.id
	leader, _, _ := m.client.PartitionLeader(id.Topic, id.Partition)
	metadata, err := cluster.Describe(ctx, m.client, []string{id.Topic}, 0)
	if err != nil || leader < 0 || len(metadata.Topics) != 1 {
		return from
	}
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition, want.FetchOffset, want.PartitionMaxBytes = id.Partition, from, fetch.InitialBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = m.Isolation
	request.Topics = []kmsg.FetchRequestTopic{
		{Topic: id.Topic, TopicID: metadata.Topics[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{want}},
	}
	response, err := request.RequestWith(ctx, m.client.Broker(int(leader)))
	if err != nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return from
	}
	answer := &response.Topics[0].Partitions[0]
	if answer.ErrorCode == kerr.OffsetOutOfRange.Code && mayJump {
		starts, _ := m.ListOffsets(ctx, m.client, []cluster.PartitionID{id}, cluster.AtStart)
		p.noteLogStart(starts[id])
		return starts[id]
	}
	if refusal := kerr.ErrorForCode(answer.ErrorCode); kerr.IsRetriable(refusal) { // franz-go retries these in silence
		m.fetchFailed.Store(true)
		m.problems.Set(fetchProblem, fault.Explain(fmt.Sprintf("fetch %v", id), refusal))
	}
	how := kgo.ProcessFetchPartitionOpts{Topic: id.Topic, Partition: id.Partition, Offset: from, KeepControlRecords: true}
	if m.Isolation != 0 {
		how.IsolationLevel = kgo.ReadCommitted()
	}
	fetched, next := kgo.ProcessFetchPartition(how, answer, m.decompressor, nil)
	if fetched.Err != nil || len(fetched.Records) > 0 {
		return from
	}
	return next
}

// awaitEnds returns once a bounded read has nothing left to start: this member has pushed all
// of its own records, and the group has committed the others.
func (m *member) awaitEnds(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.endsChanged:
		case <-time.After(m.CommitInterval):
		}
		m.mu.Lock()
		opening := len(m.unopened) > 0
		m.mu.Unlock()
		partitions := m.owned()
		if opening || slices.ContainsFunc(partitions, func(p *partition) bool { return !p.allPushed.Load() }) {
			continue
		}
		others := maps.Clone(m.ends)
		for _, p := range partitions {
			delete(others, p.id)
		}
		if len(others) == 0 || m.committedTo(ctx, others) {
			return
		}
		m.out.Flush() // the other members may be waiting for this one's commits too
	}
}

func (m *member) committedTo(ctx context.Context, ends cluster.Offsets) bool {
	starts := cluster.Offsets{}
	maps.Copy(starts, m.earliest)
	maps.Copy(starts, m.starts)
	positions, err := cluster.GroupPositions(ctx, m.client, m.Group, starts)
	for id, end := range ends {
		if err != nil || positions[id] < end {
			return false
		}
		if positions[id] > end { // a commit beyond the log is no progress, and the partition's owner has to deal with it
			if logEnd, err := m.logEnd(ctx, id); err != nil || positions[id] > logEnd {
				return false
			}
		}
	}
	return true
}
