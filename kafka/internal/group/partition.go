package group

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/priority"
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
	gate    *priority.Gate
	delay   time.Duration // positive on a retry topic

	context context.Context // of its records
	guarded

	// guessedStart is where the log began at the start-up check, if the partition has neither a commit
	// nor a resolved start. The log may begin later by now. Otherwise it is -1.
	guessedStart int64
	fed          bool        // feed has been called before; only feed's
	allPushed    atomic.Bool // every record of a bounded read has entered the stream
	probed       int64       // where the last probe found it; only the prober's
	topicID      *[16]byte   // set at the latest by its first commit; only the committer's

	skipped   atomic.Int64 // offsets that were deleted unread, and have not been logged yet
	countedTo atomic.Int64 // the offset after the last of them

	transacted
}

// open starts the lane of an assigned partition, now that its start is known. stored says that the
// start need not be committed, and guessed that the log may begin later.
func (m *member) open(id cluster.PartitionID, topic progress.Topic, start progress.Commit, stored, guessed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.unopened[id] || m.stopping {
		return
	}
	bound := int64(math.MaxInt64)
	if m.Bounded {
		bound = m.ends[id]
	}
	newTracker := progress.NewTracker
	if m.ExactlyOnce {
		newTracker = progress.NewExactTracker
	}
	tracker := newTracker(topic, start, stored, bound)
	p := &partition{
		member: m, id: id, queue: m.buffer.Open(id, start.Offset, tracker.Settled), tracker: tracker,
		delay: m.RetryTopics[id.Topic], guessedStart: -1, probed: -1,
	}
	p.turn = make(chan struct{}, 1)
	p.gate = m.scheduler.NewGate(id.Topic, start.Offset, bound)
	m.buffer.Reserve(p.queue, m.Priority.Reserved(id.Topic))
	if p.context = record.From(p); guessed {
		p.guessedStart = start.Offset
	}
	if topic.Known() {
		p.topicID = new(topic.ID())
	}
	info := lane.Info{
		System: cluster.System, Server: m.Server, Topic: id.Topic, Group: m.Group, Partition: id.Partition, Progress: p.tracker.Progress, KeepsNacked: true,
	}
	if m.changelogs.reader != nil {
		p.storage = newStorage(p)
		info.Storage, info.Progress = p.storage, p.storage.progress
	}
	p.lane = m.out.Open(info)
	p.guardCrashes(start)
	delete(m.unopened, id)
	m.partitions[id] = p
	p.lane.Feed(p.feed)
}

// feed pushes the partition's records through the stream, from the first unfinished one until there
// will be no more. It is called again after each rewind.
//
// The lane counts as stalled all the while, except when it has had every record that the broker has.
// That covers a lack of memory, a paused or slow fetch, and the wait for a record to be due.
func (p *partition) feed() {
	m := p.member
	defer m.buffer.Stop(p.queue)
	defer p.gate.Leave()
	fed := p.fed
	if p.fed = true; m.transactions != nil && !m.transactions.restart(p) {
		return
	}
	if fed {
		p.allPushed.Store(false)
		m.buffer.Rewind(p.queue, p.tracker.Rewind())
		m.interruptPoll()
		p.gate.Join()
	}
	done, flush, resume := p.lane.Done(), m.starved, p.lane.Stall()
	defer func() { resume() }()
	for !m.Bounded || !p.tracker.AtBound() {
		next, ok := m.buffer.Take(p.queue, done, flush)
		switch {
		case !ok:
		case next.Records != nil:
			end := next.Records[len(next.Records)-1].Offset + 1
			if ok = p.push(p.newSlab(next), next.Fetched); ok {
				p.gate.Advance(end)
			}
		default:
			resume()
			ok = p.queue.Await(done)
			resume = p.lane.Stall()
		}
		if !ok {
			return
		}
	}
	p.allPushed.Store(true)
	m.endsChanged.Raise()
}

// starved asks for whatever would free some of the memory budget.
func (m *member) starved() {
	if m.out.Flush(); m.transactions != nil {
		m.transactions.starved.Raise()
	}
}

// observe notes the end of what can be read, and of the log, which is -1 if it is not known.
func (p *partition) observe(end, logEnd int64) {
	p.tracker.Observe(end, logEnd)
	p.firstEnd.CompareAndSwap(math.MaxInt64, end)
	p.gate.SetEnd(end)
	p.member.buffer.SetEnd(p.queue, end)
}

// ExpectChunks implements record.Partition.
func (p *partition) ExpectChunks() { p.tracker.ExpectChunks() }

// Exempt implements record.Partition.
func (p *partition) Exempt(bytes int) { p.member.buffer.Exempt(p.queue, bytes) }

// KeepWhole implements record.Partition.
func (p *partition) KeepWhole(offsets []int64) { p.tracker.KeepWhole(offsets) }

// push reports whether the lane has taken all of the records. It settles those that it has not, so
// that their slab is released.
func (p *partition) push(deliveries []delivery, fetched time.Time) bool {
	done, guarded := p.lane.Done(), p.guard.Active()
	var inputs []input
	if p.inputs != nil {
		inputs = p.admit(deliveries)
	}
	for i := range deliveries {
		d := &deliveries[i]
		var origin broker.Origin = d
		if inputs != nil {
			origin = &inputs[i]
		}
		if p.delay > 0 && !p.awaitDue(d, fetched) || !p.gate.Pass(d.offset, done) || !p.enter(d, origin, guarded) {
			for rest := i; rest < len(deliveries); rest++ {
				deliveries[rest].Settled(alo.Abandoned, nil)
			}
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
	if left <= 0 {
		return true
	}
	p.gate.Leave() // records that are not due are no backlog
	defer p.gate.Join()
	return broker.Sleep(p.lane.Done(), left)
}
