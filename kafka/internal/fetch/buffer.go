package fetch

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/kafka/internal/wait"
)

const (
	// patience is how long the poll loop waits for a partition before it goes on without it.
	// Waiting is free, while a pause costs a second fetch of what franz-go had buffered.
	patience = 100 * time.Millisecond
	// maxExtensions is how many times more it waits while all the lanes keep moving.
	maxExtensions = 4
	// maxRunBytes keeps a run small enough that one stuck record holds little memory.
	maxRunBytes = 128 << 10
)

// Buffer shares a member's memory among its partitions.
//
// A fetched record first waits in its partition's queue, where it keeps the whole poll that
// it came in alive, so that is what is counted. When the queues are full, the slow partitions
// keep a copy of their fair share and fetch the rest again later.
//
// A lane then copies a few records at a time into a run, which is in flight until all of
// them are settled. A partition with nothing in flight may always take a run, so no number
// of stuck partitions can starve another.
type Buffer struct {
	maxQueued, maxInFlight int
	client                 *kgo.Client
	room                   wait.Signal // the poll loop may be able to go on

	mu       sync.Mutex
	queues   map[*Queue]struct{}
	blocked  map[*Queue]struct{} // waiting for room in flight
	queued   int
	inFlight int
	finished bool // nothing more will be added
}

// Queue is one partition's part of the buffer. The buffer's lock guards it.
type Queue struct {
	id   cluster.PartitionID
	wake wait.Signal

	pieces    []piece
	tail      int64 // the offset after the last record added, or 0
	bytes     int
	inFlight  int
	paused    bool
	slow      bool // it has been paused, and has not run dry since
	exhausted bool
	moved     bool // its lane has taken a run since the poll loop last looked
	closed    bool
}

// piece is the records of one partition from one poll.
type piece struct {
	records []*kgo.Record
	backing *backing
}

// backing is the memory that some pieces share.
type backing struct {
	bytes, pieces int
	fetched       time.Time
}

type Arrival struct {
	Queue   *Queue
	Records []*kgo.Record
}

func NewBuffer(budget int) *Buffer {
	return &Buffer{
		maxQueued: budget / 16 * 5, maxInFlight: budget / 2, room: wait.NewSignal(),
		queues: map[*Queue]struct{}{}, blocked: map[*Queue]struct{}{},
	}
}

// Attach gives the buffer the client whose partitions it pauses. It comes before any other call.
func (b *Buffer) Attach(client *kgo.Client) { b.client = client }

func (b *Buffer) Open(id cluster.PartitionID) *Queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := &Queue{id: id, wake: wait.NewSignal()}
	b.queues[q] = struct{}{}
	b.room.Raise()
	return q
}

// Close forgets a partition. A pause would outlive the assignment, so it is lifted.
func (b *Buffer) Close(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.empty(q)
	b.setPaused(q, false)
	b.land(q, q.inFlight)
	q.closed = true
	delete(b.queues, q)
	delete(b.blocked, q)
}

// Exhaust stops fetching for a partition whose lane will take nothing more.
func (b *Buffer) Exhaust(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !q.closed {
		q.exhausted = true
		b.empty(q)
		b.setPaused(q, true)
	}
}

// Finish tells the lanes that nothing more will come.
func (b *Buffer) Finish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finished = true
	for q := range b.queues {
		q.wake.Raise()
	}
}

// Idle returns the queue's tail, and whether it is waiting for a fetch.
func (b *Buffer) Idle(q *Queue) (tail int64, idle bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return q.tail, len(q.pieces) == 0 && !q.paused && !q.closed
}

// Offer adds a record that did not come from a poll, if the queue still has that tail.
func (b *Buffer) Offer(q *Queue, tail int64, r *kgo.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q.tail == tail && !q.closed {
		b.queued += record.MemoryOf(r)
		b.enqueue(q, []*kgo.Record{r}, record.MemoryOf(r), &backing{bytes: record.MemoryOf(r), pieces: 1})
	}
}

func (b *Buffer) enqueue(q *Queue, records []*kgo.Record, bytes int, shared *backing) {
	if q.exhausted { // it was fetched before the pause
		b.drop(shared)
		return
	}
	q.pieces, q.bytes = append(q.pieces, piece{records, shared}), q.bytes+bytes
	q.tail = records[len(records)-1].Offset + 1
	if q.slow && b.behind(q) {
		b.setPaused(q, true)
	}
	q.wake.Raise()
}

func (b *Buffer) Add(arrivals []Arrival) {
	shared := &backing{pieces: len(arrivals), fetched: time.Now()}
	sizes := make([]int, len(arrivals))
	for i, a := range arrivals {
		_, sizes[i] = record.Prefix(a.Records, -1)
		shared.bytes += sizes[i]
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queued += shared.bytes
	for i, a := range arrivals {
		b.enqueue(a.Queue, a.Records, sizes[i], shared)
	}
}

// share is what each queue can keep when all are stuck, leaving half for the healthy ones.
func (b *Buffer) share() int { return b.maxQueued / 2 / max(len(b.queues), 1) }

func (b *Buffer) behind(q *Queue) bool { return len(q.pieces) > 1 && q.bytes > b.share() }

// AwaitRoom waits briefly for the lanes to catch up, and then pauses those that have not.
// It returns false if the queues are still full and some partition has nothing to do.
func (b *Buffer) AwaitRoom(ctx context.Context) bool {
	var timeout <-chan time.Time
	for late, extensions := false, 0; ; {
		b.mu.Lock()
		room, waiting, hungry := b.queued < b.maxQueued, false, false
		for q := range b.queues {
			hungry = hungry || len(q.pieces) == 0 && !q.exhausted
			if !q.paused && b.behind(q) {
				waiting = true
				b.setPaused(q, late)
			}
		}
		b.mu.Unlock()
		if late && (room || hungry) || room && !waiting {
			return room
		}
		if timeout == nil {
			timeout = time.After(patience)
		}
		select {
		case <-b.room:
		case <-timeout:
			if late = extensions == maxExtensions || !b.allMoving(); !late {
				timeout, extensions = nil, extensions+1
			}
		case <-ctx.Done():
			return false
		}
	}
}

func (b *Buffer) allMoving() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := true
	for q := range b.queues {
		all = all && (q.moved || len(q.pieces) == 0)
		q.moved = false
	}
	return all
}

// Shed cuts every queue down to a copy of its share, and returns where to fetch the rest from.
func (b *Buffer) Shed(recycle bool) map[string]map[int32]kgo.EpochOffset {
	b.mu.Lock()
	defer b.mu.Unlock()
	rewinds := map[string]map[int32]kgo.EpochOffset{}
	for q := range b.queues {
		if len(q.pieces) == 0 {
			continue
		}
		var all []*kgo.Record
		for _, p := range q.pieces {
			all = append(all, p.records...)
		}
		fetched := q.pieces[len(q.pieces)-1].backing.fetched
		n, bytes := record.Prefix(all, b.share())
		b.empty(q)
		if bytes > b.share() {
			n = 0
		} else {
			q.pieces, q.bytes = []piece{{record.Detach(all[:n], recycle), &backing{bytes: bytes, pieces: 1, fetched: fetched}}}, bytes
			b.queued += bytes
		}
		if n < len(all) {
			cluster.SetPosition(rewinds, q.id, kgo.EpochOffset{Epoch: all[n].LeaderEpoch, Offset: all[n].Offset})
			q.tail = all[n].Offset
			b.setPaused(q, true)
			q.wake.Raise()
		}
	}
	return rewinds
}

func (b *Buffer) pop(q *Queue) {
	b.drop(q.pieces[0].backing)
	q.pieces[0] = piece{}
	q.pieces = q.pieces[1:]
}

func (b *Buffer) drop(shared *backing) {
	if shared.pieces--; shared.pieces == 0 {
		b.queued -= shared.bytes
	}
	b.room.Raise()
}

func (b *Buffer) empty(q *Queue) {
	for len(q.pieces) > 0 {
		b.pop(q)
	}
	q.bytes = 0
}

func (b *Buffer) setPaused(q *Queue, paused bool) {
	switch {
	case q.paused == paused:
	case paused:
		q.paused, q.slow = true, true
		b.client.PauseFetchPartitions(cluster.ByTopic(q.id))
	default:
		q.paused = false
		b.client.ResumeFetchPartitions(cluster.ByTopic(q.id))
	}
}
