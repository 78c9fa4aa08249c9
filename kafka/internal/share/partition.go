package share

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// partition is the records of one partition that a session has locked, and their lane.
type partition struct {
	session *session
	key     partitionKey
	id      cluster.PartitionID
	lane    *broker.Lane[*kgo.Record] // nil if the stream was draining already
	guard   *broker.QueueGuard[*kgo.Record]
	context context.Context // of its records

	locks  []*lock // only the session's goroutine uses these three
	bytes  int
	queued int64 // unstarted, as the session last knew it

	unstarted, head   atomic.Int64
	arrived           broker.Signal
	mu                sync.Mutex
	waiting, returned []*lock // for the feed, and for the feed after a rewind
}

// partition returns a partition of the session, and opens its lane the first time.
func (s *session) partition(key partitionKey, topic string) *partition {
	if p := s.partitions[key]; p != nil {
		return p
	}
	p := &partition{session: s, key: key, id: cluster.PartitionID{Topic: topic, Partition: key.partition}, arrived: broker.NewSignal()}
	s.partitions[key], p.context = p, record.From(p)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.draining {
		// The head is the first offset that this member has yet to finish, and the lag is the whole group's.
		progress := func() observe.Progress { return observe.Progress{Head: p.head.Load(), Lag: s.lags.Of(p.id)} }
		p.lane = s.out.Open(lane.Info{System: cluster.System, Server: s.Server, Topic: topic, Group: s.Group, Partition: key.partition, DeliveryLimit: s.resendFrom, Progress: progress})
		p.guard = p.lane.GuardQueue(s.CrashNotes)
		p.lane.Feed(p.feed)
	}
	return p
}

// drop ends the lane in the given way, and forgets the partition.
func (p *partition) drop(end func(...*broker.Lane[*kgo.Record])) {
	if p.lane != nil {
		end(p.lane)
		p.guard.Close()
	}
	for _, l := range p.locks {
		l.decide(release) // so that it no longer counts as working
	}
	p.session.problems.Set(p.id.String(), nil)
	delete(p.session.partitions, p.key)
}

// hold takes newly locked records, and queues them for the lane.
func (p *partition) hold(locks []lock, records []*kgo.Record) {
	p.session.working.Add(int64(len(locks)))
	queued, f := make([]*lock, 0, len(locks)), &fetched{at: time.Now()}
	f.working.Store(int64(len(locks)))
	for i, r := range records {
		l := &locks[i]
		l.record, l.fetched, l.bytes = r, f, 2*record.Memory(r) // the steps get a copy
		p.locks, p.bytes = append(p.locks, l), p.bytes+l.bytes
		if l.deliveries < p.session.resendFrom {
			queued = append(queued, l)
		} else {
			p.session.resend(l)
		}
	}
	p.queued += int64(len(queued))
	p.put(&p.waiting, queued...)
}

func (p *partition) put(to *[]*lock, locks ...*lock) {
	p.unstarted.Add(int64(len(locks)))
	p.mu.Lock()
	defer p.mu.Unlock()
	*to = append(*to, locks...)
	p.arrived.Raise()
}

func (p *partition) take(from *[]*lock) (locks []*lock) {
	p.mu.Lock()
	defer p.mu.Unlock()
	locks, *from = *from, nil
	return locks
}

func (p *partition) feed() {
	locks, done := p.take(&p.returned), p.lane.Done()
	slices.SortFunc(locks, func(a, b *lock) int { return cmp.Compare(a.first, b.first) })
	for ; p.push(locks); locks = p.take(&p.waiting) {
		select {
		case <-p.arrived:
		case <-done:
			return
		}
	}
}

// push gives the steps copies of the records, and reports whether the lane has taken them all.
func (p *partition) push(locks []*lock) bool {
	originals, deliveries := make([]*kgo.Record, len(locks)), make([]delivery, len(locks))
	for i, l := range locks {
		originals[i] = l.record
	}
	for i, r := range record.Detach(originals, false) {
		d, l := &deliveries[i], locks[i]
		if p.unstarted.Add(-1) == 0 {
			p.session.wake.Raise()
		}
		if d.lock, d.redeliveries, r.Context = l, l.deliveries-1, p.context; !p.guard.Push(r, &d.Delivery, d) {
			p.unstarted.Add(int64(i + 1 - len(locks)))
			p.put(&p.returned, locks[i:]...)
			return false
		}
	}
	return true
}

// ExpectChunks implements record.Partition.
func (p *partition) ExpectChunks() {
	p.session.out.Fail(fault.ConfigError("JoinChunks cannot follow ReceiveShared, since a share group gives a message's chunks to different members"))
}

func (*partition) Exempt(int)        {}
func (*partition) KeepWhole([]int64) {}

// delivery is one passage of a record through the stream.
type delivery struct {
	broker.Delivery
	lock         *lock
	redeliveries int
}

// Message implements broker.Origin.
func (d *delivery) Message() (alo.Message, bool) {
	r := d.lock.record
	return alo.Message{
		Position: alo.Position{System: cluster.System, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset},
		Group:    d.lock.partition.session.Group, ID: fmt.Sprintf("%s/%d/%d", r.Topic, r.Partition, r.Offset), Redeliveries: d.redeliveries,
		Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: record.MessageHeaders(r.Headers),
	}, true
}

// Settled implements broker.Origin. Nothing else accepts a record that has entered the stream.
func (d *delivery) Settled(outcome alo.Outcome, err error) {
	l, s := d.lock, d.lock.partition.session
	switch {
	case outcome.Acked():
		l.decide(accept)
	case outcome != alo.Nacked:
		l.partition.put(&l.partition.returned, l) // it stays locked, so a rewind costs no delivery
	case s.OnNack.For(err) == broker.NackRequeue:
		l.notBefore = time.Now().Add(broker.NackDelay(err))
		l.decide(release)
	case s.OnNack.For(err) == broker.NackReject:
		s.out.Log(slog.LevelWarn, "rejected a failed element", slog.Any("error", err))
		l.decide(reject)
	default:
		s.out.Fail(err)
	}
}
