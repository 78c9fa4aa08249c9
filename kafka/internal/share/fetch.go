package share

import (
	"cmp"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/kafka/internal/wait"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// No verdict can be sent while a fetch waits for records, and the broker may have none to give until
	// it gets one. So a fetch waits briefly after any activity, and twice as long each time that it finds nothing.
	leastPatience, mostPatience = 2 * time.Millisecond, 250 * time.Millisecond
	// A smaller fetch than this uses the recordLimitMode, in which the broker locks only part of a batch.
	wholeBatchesFrom, recordLimitMode = 500, 1

	fetchBytes     = 1 << 20         // of one response, whose records may be many times larger once they are decompressed
	longestRenewal = 5 * time.Second // keeps the connection from being closed as idle
)

// fetch has the broker lock some records, and hands them to their lanes.
func (s *session) fetch(wanted assignment, records, bytes int32) error {
	s.patience = min(max(2*s.patience, leastPatience), mostPatience)
	request := &kmsg.ShareFetchRequest{
		GroupID: &s.Group, MemberID: &s.id, ShareSessionEpoch: s.epoch, MaxWaitMillis: int32(s.patience.Milliseconds()),
		MinBytes: 1, MaxBytes: bytes, MaxRecords: records, BatchSize: records,
	}
	if s.Prefetch > 0 || records < wholeBatchesFrom && s.pace.Window() < partitionLocks {
		request.ShareAcquireMode = recordLimitMode
	}
	for key := range wanted {
		if s.fetching[key] == "" {
			request.Topics = append(request.Topics, kmsg.ShareFetchRequestTopic{TopicID: key.topic, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: key.partition}}})
		}
	}
	for key := range s.fetching {
		if wanted[key] == "" {
			request.ForgottenTopicsData = append(request.ForgottenTopicsData, kmsg.ShareFetchRequestForgottenTopicsData{TopicID: key.topic, Partitions: []int32{key.partition}})
		}
	}
	response, err := request.RequestWith(s.lasting, s.broker)
	if err := s.answered("fetch from", err, func() int16 { return response.ErrorCode }); err != nil {
		return err
	}
	s.fetching, s.renewEvery = wanted, min(time.Duration(response.AcquisitionLockTimeoutMillis)*time.Millisecond/3, longestRenewal)
	var problem error
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			if key := (partitionKey{t.TopicID, answer.Partition}); wanted[key] != "" {
				p := s.partition(key, wanted[key])
				problem = cmp.Or(problem, p.judge(answer.ErrorCode))
				p.admit(answer)
			}
		}
	}
	if s.problems.Set(s.name, problem); problem != nil && s.patience > 0 { // a refusal is answered at once
		broker.Sleep(s.drained.Done(), wait.RetryPause)
	}
	return nil
}

// judge returns the error of a partition's code. A broker that no longer leads it has dropped its locks.
func (p *partition) judge(code int16) error {
	if code == 0 {
		return nil
	}
	err := fault.AboutTopic(p.id.Topic, fault.Explain(p.id.String(), kerr.ErrorForCode(code)))
	if fault.IsAny(err, kerr.NotLeaderForPartition, kerr.FencedLeaderEpoch, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID) {
		p.drop(p.session.out.Lose)
		p.session.stale.Raise()
	}
	return err
}

// admit notes the locks of a fetch. The broker sends whole batches, and says which of their offsets it has locked.
func (p *partition) admit(answer kmsg.ShareFetchResponseTopicPartition) {
	if len(answer.AcquiredRecords) == 0 {
		return
	}
	s, first := p.session, answer.AcquiredRecords[0]
	s.patience = 0
	decoded, end := kgo.ProcessFetchPartition(
		kgo.ProcessFetchPartitionOpts{Topic: p.id.Topic, Partition: p.id.Partition, Offset: first.FirstOffset},
		&kmsg.FetchResponseTopicPartition{Partition: p.id.Partition, RecordBatches: answer.Records}, s.Decompressor, nil)
	records, unread := decoded.Records, release
	if decoded.Err != nil {
		if end = 0; first.DeliveryCount > 1 { // It was no accident on the way, and more releases would make Kafka discard it.
			unread = undecided
			s.problems.Set(p.id.String(), fmt.Errorf("kafka: %v cannot be decoded from offset %d, and stays locked on delivery %d of %d: %w",
				p.id, first.FirstOffset, first.DeliveryCount, s.DeliveryLimit, decoded.Err))
		}
	}
	locks, locked := make([]lock, 0, len(records)), make([]*kgo.Record, 0, len(records))
	for _, span := range answer.AcquiredRecords {
		next := span.FirstOffset
		for ; len(records) > 0 && records[0].Offset <= span.LastOffset; records = records[1:] {
			if r := records[0]; r.Offset >= next {
				p.noteGap(next, r.Offset-1, end, unread)
				locks, locked = append(locks, lock{partition: p, first: r.Offset, last: r.Offset, deliveries: int(span.DeliveryCount)}), append(locked, r)
				next = r.Offset + 1
			}
		}
		p.noteGap(next, span.LastOffset, end, unread)
	}
	if len(locked) < len(decoded.Records)/2 { // or a few records would keep a large batch in memory
		locked = record.Detach(locked, false)
	}
	p.hold(locks, locked)
}

// noteGap settles locked offsets that came with no record. Before the end of what was decoded they are
// transaction markers or compacted records. Any others may yet be records, and get the verdict unread.
func (p *partition) noteGap(first, last, end int64, unread int32) {
	if first <= last {
		l := &lock{first: first, last: last}
		if l.verdict.Store(gap); last >= end {
			l.verdict.Store(unread)
		}
		p.locks = append(p.locks, l)
	}
}
