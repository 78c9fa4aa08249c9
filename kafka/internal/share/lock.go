package share

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

// The verdicts on a lock. Each is the protocol's type of acknowledgement plus one.
const (
	undecided int32 = iota
	gap
	accept
	release
	reject
	renew
)

// lock is the broker's lock on one record, or on some offsets that have none.
type lock struct {
	partition   *partition
	first, last int64
	record      *kgo.Record // as it was received
	bytes       int
	deliveries  int       // this one included
	notBefore   time.Time // of a release; it is written before the verdict
	verdict     atomic.Int32
	fetched     *fetched
}

// fetched is the records that one fetch has brought from a partition. A broker keeps one state for a
// batch until it gets verdicts on only a part of it, so those wait a moment for the rest.
type fetched struct {
	at      time.Time
	working atomic.Int64
}

// decide gives the verdict unless there is one, and wakes the session if a fetch has become worth its while.
func (l *lock) decide(verdict int32) {
	if l.verdict.CompareAndSwap(undecided, verdict) && l.record != nil {
		s := l.partition.session
		if left := s.working.Add(-1); l.fetched.working.Add(-1) == 0 || left == s.prefetch/2 {
			s.wake.Raise()
		}
	}
}

type ackBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// acknowledge sends the verdicts, and renews the other locks if that is due. With the closeEpoch it releases them.
func (s *session) acknowledge(epoch int32) error {
	now, others := time.Now(), undecided
	if epoch == closeEpoch {
		others = release
	} else if now.Sub(s.renewed) >= s.renewEvery {
		others, s.renewed = renew, now
	}
	request := &kmsg.ShareAcknowledgeRequest{GroupID: &s.Group, MemberID: &s.id, ShareSessionEpoch: epoch, IsRenewAck: others == renew}
	for key, p := range s.partitions {
		if batches := p.collect(now, others); len(batches) > 0 {
			request.Topics = append(request.Topics, kmsg.ShareAcknowledgeRequestTopic{
				TopicID: key.topic, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{Partition: key.partition, AcknowledgementBatches: batches}},
			})
		}
	}
	if len(request.Topics) == 0 && epoch != closeEpoch {
		return nil
	}
	response, err := request.RequestWith(s.lasting, s.broker)
	if err := s.answered("acknowledge to", err, func() int16 { return response.ErrorCode }); err != nil {
		return err
	}
	for _, t := range response.Topics {
		for _, answer := range t.Partitions {
			// The broker refuses all of a partition's verdicts if one of their locks has run out.
			if p := s.partitions[partitionKey{t.TopicID, answer.Partition}]; p != nil {
				if refusal := p.judge(answer.ErrorCode); s.partitions[p.key] == p { // or it has a new leader
					err = cmp.Or(err, refusal)
				}
			}
		}
	}
	return err
}

// collect takes out the locks that have a verdict, and returns their acknowledgements in the order
// of their offsets. The verdict on those that stay is others.
func (p *partition) collect(now time.Time, others int32) (batches []ackBatch) {
	slices.SortFunc(p.locks, func(a, b *lock) int { return cmp.Compare(a.first, b.first) })
	p.locks = slices.DeleteFunc(p.locks, func(l *lock) bool {
		if others == undecided && l.record != nil && l.fetched.working.Load() > 0 && now.Sub(l.fetched.at) < ackInterval {
			return false
		}
		verdict := l.due(now, others == release)
		if v := cmp.Or(verdict, others); v != undecided {
			if n := len(batches) - 1; n >= 0 && batches[n].LastOffset+1 == l.first && batches[n].AcknowledgeTypes[0] == int8(v-1) {
				batches[n].LastOffset = l.last
			} else {
				batches = append(batches, ackBatch{FirstOffset: l.first, LastOffset: l.last, AcknowledgeTypes: []int8{int8(v - 1)}})
			}
		}
		if verdict != undecided {
			p.bytes, p.session.patience = p.bytes-l.bytes, 0
		}
		return verdict != undecided
	})
	if i := slices.IndexFunc(p.locks, func(l *lock) bool { return l.verdict.Load() == undecided }); i >= 0 {
		p.head.Store(p.locks[i].first)
	}
	return batches
}

// due returns the verdict that can be sent now. Kafka has no delayed release, so a requeued record stays
// locked for its delay. Nor is it released to its last delivery: it then comes again in this process.
func (l *lock) due(now time.Time, closing bool) int32 {
	verdict := l.verdict.Load()
	switch {
	case verdict != release || l.record == nil || closing:
		return verdict
	case now.Before(l.notBefore):
		return undecided
	case l.deliveries+1 < l.partition.session.resendFrom:
		return release
	}
	l.deliveries++
	l.verdict.Store(undecided)
	l.partition.session.working.Add(1)
	l.fetched.working.Add(1)
	l.partition.put(&l.partition.waiting, l)
	return undecided
}

// resend replaces a record that is on its last delivery with a copy, whose count starts again. If the
// record entered the stream, a stop, a crash or a lost connection would make Kafka discard it.
func (s *session) resend(l *lock) {
	r, resume := l.record, sync.OnceFunc(s.out.Suspend()) // for a moment, since a step might end the process
	where := fmt.Sprintf("%v offset %d", l.partition.id, r.Offset)
	s.out.Log(slog.LevelWarn, "a record has used up its deliveries, so it is resent", slog.String("record", where), slog.Int("deliveries", l.deliveries))
	s.resends.Go(func() {
		defer resume()
		defer time.AfterFunc(2*time.Second, resume).Stop()
		err := wait.Persist(s.lasting, func(error) bool { return true }, func() error {
			err := s.sender.SendRecord(s.lasting, &kgo.Record{Topic: cmp.Or(s.ResendTopic, r.Topic), Key: r.Key, Value: r.Value, Headers: r.Headers})
			s.problems.Set("resend "+l.partition.id.Topic, err)
			return err
		})
		if err == nil {
			l.decide(accept)
		} else if l.deliveries >= s.DeliveryLimit {
			s.out.Log(slog.LevelError, "could not resend a record, so the share group discards it", slog.String("record", where), slog.Any("error", err))
			s.discarded.CompareAndSwap(nil, new(fault.Explain(where+" is discarded by the share group, since it could not be resent", err)))
		}
	})
}
