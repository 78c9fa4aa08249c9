package group

import (
	"hash/maphash"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// partition is one assignment of a partition to this member. Its records point to it, so one
// that is settled late cannot touch a later assignment.
type partition struct {
	member  *member
	id      cluster.PartitionID
	lane    *broker.Lane[*kgo.Record]
	queue   *fetch.Queue
	tracker *progress.Tracker
	delay   time.Duration // positive on a retry topic

	uncommitted atomic.Bool // it had no commit, so it starts wherever the log does
	probed      int64       // where the last probe found it; only the prober's
	topicID     *[16]byte   // set by its first commit; only the committer's
}

// slab is some consecutive records of a partition, which share their memory and are released
// together.
type slab struct {
	partition *partition
	arena     record.Arena
	bytes     int
	entry     progress.Entry
}

func (m *member) open(id cluster.PartitionID) *partition {
	p := &partition{member: m, id: id, queue: m.buffer.Open(id), delay: m.RetryTopics[id.Topic], probed: -1}
	bound := int64(math.MaxInt64)
	if m.Bounded {
		bound = m.ends[id]
	}
	p.tracker = progress.NewTracker(bound)
	p.lane = m.out.Open(lane.Info{
		System: cluster.System, Topic: id.Topic, Group: m.Group, Partition: id.Partition, Progress: p.tracker.Progress, KeepsNacked: true,
	})
	m.out.Go(p.feed)
	return p
}

// feed pushes the partition's records through the stream, until there will be no more.
func (p *partition) feed() {
	m := p.member
	flush := m.out.Flush
	defer m.buffer.Stop(p.queue)
	for {
		next, ok := m.buffer.Take(p.queue, p.lane.Done(), flush)
		if !ok || !p.push(p.newSlab(next), next.Fetched) {
			return
		}
		if m.Bounded && p.tracker.AtBound() {
			p.tracker.MarkPushed()
			m.endsChanged.Raise()
			return
		}
	}
}

// newSlab enters the records in the tracker, and returns copies of those to be delivered.
func (p *partition) newSlab(next fetch.Slab) []delivery {
	s := &slab{partition: p, bytes: next.Bytes}
	records, recycle := p.tracker.Admit(&s.entry, next.Records), p.member.recycle
	if recycle {
		defer func() {
			for _, original := range next.Records {
				original.Recycle()
			}
		}()
	}
	if len(records) == 0 {
		p.member.buffer.Release(p.queue, s.bytes)
		return nil
	}
	s.arena = record.NewArena(records, 2)
	a, deliveries := &s.arena, make([]delivery, len(records))
	for i, from := range records {
		d := &deliveries[i]
		start := len(a.Bytes)
		a.CopyRecord(&d.record, from)
		d.start, d.keyLength, d.valueLength = int32(start), record.LengthOf(from.Key), record.LengthOf(from.Value)
		d.checksum = uint32(maphash.Bytes(checksumSeed, a.Bytes[start:]))
		record.MarkReceived(&d.record, !recycle)
		d.slab, d.offset, d.timestamp = s, from.Offset, from.Timestamp.UnixMilli()
		d.headers = record.Span{Start: int32(len(a.Headers)), Length: record.LengthOf(d.record.Headers)}
		a.CopyHeaders(d.record.Headers)
	}
	return deliveries
}

func (p *partition) push(deliveries []delivery, fetched time.Time) bool {
	for i := range deliveries {
		d := &deliveries[i]
		if p.delay > 0 && !p.awaitDue(d, fetched) || !p.lane.Push(&d.record, &d.Delivery, d) {
			return false
		}
	}
	return true
}

// awaitDue waits until a record of a retry topic is due, and reports whether its lane is
// still open. Meanwhile the partition's queue fills, which pauses it.
func (p *partition) awaitDue(d *delivery, fetched time.Time) bool {
	m, _ := d.Message()
	header, _ := delegate.PriorHeader(m, delegate.HeaderDueAt)
	due, err := time.Parse(time.RFC3339, string(header))
	if err != nil {
		return true
	}
	written := m.Timestamp.Add(time.Millisecond) // the timestamp was rounded down
	left := min(time.Until(due), time.Until(written.Add(p.delay)), time.Until(fetched.Add(p.delay)))
	return left <= 0 || broker.Sleep(p.lane.Done(), left)
}
