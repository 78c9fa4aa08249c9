package kafka

import (
	"fmt"
	"hash/maphash"
	"math"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// partition is one assignment of a partition to this member. Its records point to it, so one
// that is settled late cannot touch a later assignment.
type partition struct {
	member  *member
	id      partitionID
	lane    *broker.Lane[*Record]
	queue   *queue
	tracker tracker
	delay   time.Duration // positive on a retry topic

	floating atomic.Bool // it had no commit, so it starts wherever the log does
	probed   int64       // where the last probe found it; only the prober's
	topicID  *[16]byte   // set by its first commit; only the committer's
}

// run is some consecutive records of a partition, which share their memory.
type run struct {
	partition *partition
	arena     arena
	bytes     int
	era       int // how often the log had been cut back when the run was made
	unsettled int // guarded by the tracker's lock
}

// slot is one record in the stream: the user's copy, and what is needed of the original.
type slot struct {
	broker.Delivery
	record Record

	run                    *run
	start                  int32 // in the arena, of the key, the value and the headers' values, side by side
	keyLength, valueLength int32
	checksum               uint32 // of those bytes
	headers                span
	offset, timestamp      int64
}

var (
	_ broker.SharedOrigin = (*slot)(nil)

	checksumSeed = maphash.MakeSeed()
)

func (m *member) open(id partitionID) *partition {
	p := &partition{member: m, id: id, queue: m.buffer.open(id), delay: m.RetryTopics[id.topic], probed: -1}
	p.tracker.end, p.tracker.bound = -1, math.MaxInt64
	if m.Bounded {
		p.tracker.bound = m.ends[id]
	}
	p.lane = m.out.Open(lane.Info{
		System: system, Topic: id.topic, Group: m.Group, Partition: id.partition, Progress: p.tracker.progress, KeepsNacked: true,
	})
	m.out.Go(p.feed)
	return p
}

// feed pushes the partition's records through the stream, until there will be no more.
func (p *partition) feed() {
	m := p.member
	flush := m.out.Flush
	defer m.buffer.exhaust(p.queue)
	for {
		next, ok := m.buffer.take(p.queue, p.lane.Done(), flush)
		if !ok || !p.push(p.newRun(next), next.fetched) {
			return
		}
		if m.Bounded && p.tracker.atBound() {
			p.tracker.markPushed()
			m.arrived.raise()
			return
		}
	}
}

// newRun enters the records in the tracker, and returns copies of those to be delivered.
func (p *partition) newRun(next portion) []slot {
	r := &run{partition: p, bytes: next.bytes}
	records, recycle := p.tracker.admit(r, next.records), p.member.recycle
	if recycle {
		defer func() {
			for _, original := range next.records {
				original.Recycle()
			}
		}()
	}
	if len(records) == 0 {
		p.member.buffer.release(p.queue, r.bytes)
		return nil
	}
	r.arena = newArena(records, 2)
	a, slots := &r.arena, make([]slot, len(records))
	for i, from := range records {
		s := &slots[i]
		start := len(a.bytes)
		a.copyRecord(&s.record, from)
		s.start, s.keyLength, s.valueLength = int32(start), lengthOf(from.Key), lengthOf(from.Value)
		s.checksum = uint32(maphash.Bytes(checksumSeed, a.bytes[start:]))
		markReceived(&s.record, !recycle)
		s.run, s.offset, s.timestamp = r, from.Offset, from.Timestamp.UnixMilli()
		s.headers = span{int32(len(a.headers)), lengthOf(s.record.Headers)}
		a.copyHeaders(s.record.Headers)
	}
	return slots
}

func (p *partition) push(slots []slot, fetched time.Time) bool {
	for i := range slots {
		s := &slots[i]
		if p.delay > 0 && !p.awaitDue(s, fetched) || !p.lane.Push(&s.record, &s.Delivery, s) {
			return false
		}
	}
	return true
}

func (s *slot) original() (key, value []byte, headers []kgo.RecordHeader) {
	a := &s.run.arena
	key = within(a.bytes, span{s.start, s.keyLength})
	return key, within(a.bytes, span{s.start + int32(len(key)), s.valueLength}), within(a.headers, s.headers)
}

// Intact implements broker.SharedOrigin.
func (s *slot) Intact() bool {
	key, value, headers := s.original()
	size := len(key) + len(value)
	for _, h := range headers {
		size += len(h.Value)
	}
	return s.checksum == uint32(maphash.Bytes(checksumSeed, s.run.arena.bytes[s.start:][:size]))
}

// Settled implements broker.Origin.
func (s *slot) Settled(outcome alo.Outcome, err error) {
	p := s.run.partition
	if outcome == alo.Nacked {
		p.member.out.Fail(s.nack(err))
	}
	if p.tracker.settle(s.run, s.offset, outcome.Acked()) {
		p.member.buffer.release(p.queue, s.run.bytes)
	}
}

// nack returns the error that ends the subscription, if it is to end.
func (s *slot) nack(cause error) (err error) {
	p := s.run.partition
	nacknowledge := p.member.Nacknowledger
	if nacknowledge == nil {
		return cause
	}
	if !s.Intact() {
		return fmt.Errorf("%w; and a step has written to the record's bytes, so the nacknowledger cannot have it as it was received", cause)
	}
	defer func() {
		if value := recover(); value != nil {
			err = &stream.PanicError{Value: value, Stack: debug.Stack()}
		}
		if err != nil && !isAny(err, cause) {
			err = fmt.Errorf("%w; then the nacknowledger failed: %w", cause, err)
		}
	}()
	key, value, headers := s.original()
	return nacknowledge(p.lane.Context(), &Record{
		Topic: p.id.topic, Partition: p.id.partition, Offset: s.offset, Timestamp: time.UnixMilli(s.timestamp),
		Key: key, Value: value, Headers: slices.Clone(headers), Context: receivedContext,
	}, cause)
}

// Message implements broker.Origin.
func (s *slot) Message() (alo.Message, bool) {
	p := s.run.partition
	key, value, headers := s.original()
	m := alo.Message{
		Position: alo.Position{System: system, Topic: p.id.topic, Partition: p.id.partition, Offset: s.offset},
		Group:    p.member.Group, Timestamp: time.UnixMilli(s.timestamp), Key: key, Value: value,
	}
	if len(headers) > 0 {
		m.Headers = make([]alo.Header, len(headers))
		for i, h := range headers {
			m.Headers[i] = alo.Header(h)
		}
	}
	return m, true
}
