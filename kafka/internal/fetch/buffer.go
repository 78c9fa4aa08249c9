package fetch

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// laneWait is how long the poll loop waits for a partition before it goes on without it.
	laneWait = 100 * time.Millisecond
	// maxExtensions is how many times more it waits while all the lanes keep moving.
	maxExtensions = 4
	// turnWait is how long the poll loop must have run freely before every partition has surely been fetched for.
	turnWait = 2 * time.Second
	// maxSlabBytes keeps a slab small enough that one stuck record holds little memory.
	maxSlabBytes = 128 << 10
)

// Buffer shares a member's memory among its partitions.
//
// A fetched record first waits in its partition's queue, where it keeps the whole poll that
// it came in alive, so that is what is counted. When the queues are full, the stuck partitions
// keep a copy of their fair share and fetch the rest again later, and only the quick ones fetch.
//
// A lane then copies a few records at a time into a slab, which is in flight until all of
// them are settled. A partition with nothing in flight may always take a slab, so no number
// of stuck partitions can starve another.
type Buffer struct {
	maxQueued, maxInFlight int
	client                 *kgo.Client
	room                   broker.Signal // the poll loop may be able to go on

	mu                   sync.Mutex
	queues               map[*Queue]struct{}
	byID                 map[cluster.PartitionID]*Queue
	blocked              map[*Queue]struct{} // waiting for room in flight
	fullSince            time.Time           // of the first Trim since there was room
	heldBackAt           time.Time           // when the poll loop last had to wait for the lanes
	queued               int
	takenBytes, cutBytes int64 // the bytes that lanes have taken so far, and that have been cut from lanes that were moving
	inFlight             int
}

// Queue is one partition's part of the buffer. The buffer's lock guards it.
type Queue struct {
	id      cluster.PartitionID
	wake    broker.Signal
	settled func() int // how many records its lane has settled

	pause
	pace
	lastSettled int
	movedAt     time.Time // when its lane was last seen to take or settle a record

	fetches  []partitionFetch
	tail     int64            // the offset after the last record added, or else where the partition starts
	end      int64            // of the partition at the broker, as far as it is known
	lowest   int64            // the lowest offset that has been fetched
	seek     *kgo.EpochOffset // where to fetch from after a rewind, until the poll loop has seen it
	bytes    int
	inFlight int
	exempt   int  // the bytes that are in the stream, but left out of inFlight
	reserved int  // the bytes in flight that it leaves to partitions of higher priority
	slow     bool // it has been paused, and has not run dry since
	stopped  bool
	moved    bool // its lane has taken a slab since the poll loop last looked
	closed   bool
}

// partitionFetch is the records of one partition from one poll.
type partitionFetch struct {
	records []*kgo.Record
	memory  *pollMemory
}

// pollMemory is the memory of one poll, which lives for as long as any of its records is queued.
type pollMemory struct {
	bytes, users int
	fetched      time.Time
}

// Arrival is what one poll has brought for one partition.
type Arrival struct {
	Queue   *Queue
	Records []*kgo.Record
}

// NewBuffer returns a buffer for a member that may use budget bytes.
func NewBuffer(budget int) *Buffer {
	return &Buffer{
		maxQueued: budget / 16 * 5, maxInFlight: budget / 2, room: broker.NewSignal(),
		queues: map[*Queue]struct{}{}, blocked: map[*Queue]struct{}{}, byID: map[cluster.PartitionID]*Queue{},
	}
}

// Attach gives the buffer the client whose partitions it pauses. It comes before any other call.
func (b *Buffer) Attach(client *kgo.Client) { b.client = client }

// Open returns the queue of a newly assigned partition, which is fetched from start on. settled
// counts the records that its lane has settled, and is called under the buffer's lock.
func (b *Buffer) Open(id cluster.PartitionID, start int64, settled func() int) *Queue {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := &Queue{id: id, tail: start, end: unknownEnd, lowest: math.MaxInt64, wake: broker.NewSignal(), settled: settled, movedAt: time.Now()}
	b.queues[q], b.byID[id] = struct{}{}, q
	b.room.Raise()
	return q
}

// Close forgets a partition. A pause would outlive the assignment, so it is lifted.
func (b *Buffer) Close(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clear(q)
	q.shutOut = false
	b.setPaused(q, false)
	b.releaseLocked(q, q.inFlight)
	q.closed = true
	delete(b.queues, q)
	delete(b.byID, q.id)
	delete(b.blocked, q)
}

// Stop stops fetching for a partition whose lane will take nothing more, unless it is rewound.
func (b *Buffer) Stop(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !q.closed {
		q.stopped, q.seek = true, nil
		b.clear(q)
		b.pauseAtOnce(q)
	}
}

// Rewind asks for a stopped queue to be fetched again from a position. It stays stopped until the
// poll loop has called Seeks.
func (b *Buffer) Rewind(q *Queue, to kgo.EpochOffset) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q.seek = &to
}

// Seeks restarts the queues that have been rewound, and returns where to fetch them from. The caller
// must move the client there before it polls again.
func (b *Buffer) Seeks() map[string]map[int32]kgo.EpochOffset {
	b.mu.Lock()
	defer b.mu.Unlock()
	seeks := map[string]map[int32]kgo.EpochOffset{}
	for q := range b.queues {
		if q.seek == nil {
			continue
		}
		// A partition without a commit may start below the log, so it never seeks below what was fetched.
		if q.lowest != math.MaxInt64 {
			q.tail = max(q.seek.Offset, q.lowest)
			cluster.SetPosition(seeks, q.id, kgo.EpochOffset{Offset: q.tail, Epoch: q.seek.Epoch})
		}
		q.seek, q.stopped = nil, false
		b.setPaused(q, false)
		q.wake.Raise()
	}
	return seeks
}

// SetEnd notes where the partition ends at the broker.
func (b *Buffer) SetEnd(q *Queue, end int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q.end != end {
		q.end = end
		q.wake.Raise()
	}
}

// Idle returns the offset after the last record that was queued, and whether the queue is waiting
// for a fetch. One with a backlog is not, while the lanes keep holding the poll loop back: it is waiting for its turn.
func (b *Buffer) Idle(q *Queue) (tail int64, idle bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return q.tail, len(q.fetches) == 0 && !q.paused && !q.closed && (q.caughtUp() || time.Since(b.heldBackAt) > turnWait)
}

// Offer queues a record that did not come from a poll, unless other records have come since Idle
// returned tail.
func (b *Buffer) Offer(q *Queue, tail int64, r *kgo.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q.tail == tail && !q.closed {
		b.queued += record.Memory(r)
		b.enqueue(q, []*kgo.Record{r}, record.Memory(r), &pollMemory{bytes: record.Memory(r), users: 1})
	}
}

func (b *Buffer) enqueue(q *Queue, records []*kgo.Record, bytes int, shared *pollMemory) {
	q.lowest = min(q.lowest, records[0].Offset)
	if q.stopped { // it was fetched before the pause
		b.unref(shared)
		return
	}
	q.fetches, q.bytes = append(q.fetches, partitionFetch{records, shared}), q.bytes+bytes
	q.tail = records[len(records)-1].Offset + 1
	q.noteArrival()
	if q.slow && b.behind(q) {
		b.setPaused(q, true)
	}
	q.wake.Raise()
}

// Add queues the records of one poll.
func (b *Buffer) Add(arrivals []Arrival) {
	shared := &pollMemory{users: len(arrivals), fetched: time.Now()}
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

// share is how much each queue may keep when all lanes are stuck. It leaves half of the room for
// partitions that recover.
func (b *Buffer) share() int { return b.maxQueued / 2 / max(len(b.queues), 1) }

// behind reports whether more than one fetch, and more than its share, waits in the queue.
func (b *Buffer) behind(q *Queue) bool { return len(q.fetches) > 1 && q.bytes > b.share() }

// AwaitRoom waits briefly for the lanes to catch up, and then pauses those that have not.
// It returns false if the queues are still full and some partition has nothing to do.
func (b *Buffer) AwaitRoom(ctx context.Context) bool {
	var timeout <-chan time.Time
	for late, extensions := false, 0; ; {
		b.mu.Lock()
		room, waiting, starved := b.queued < b.maxQueued, false, false
		if room {
			b.fullSince = time.Time{}
		}
		for q := range b.queues {
			if room {
				b.setShutOut(q, false)
			}
			starved = starved || len(q.fetches) == 0 && !q.stopped
			if !q.paused && b.behind(q) {
				waiting = true
				b.setPaused(q, late)
			}
		}
		if !room || waiting {
			b.heldBackAt = time.Now()
		}
		b.mu.Unlock()
		if late && (room || starved) || room && !waiting {
			return room
		}
		if timeout == nil {
			timeout = time.After(laneWait)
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
		all = all && (q.moved || len(q.fetches) == 0)
		q.moved = false
	}
	return all
}

func (b *Buffer) pop(q *Queue) {
	b.unref(q.fetches[0].memory)
	q.fetches[0] = partitionFetch{}
	q.fetches = q.fetches[1:]
}

func (b *Buffer) unref(shared *pollMemory) {
	if shared.users--; shared.users == 0 {
		b.queued -= shared.bytes
	}
	b.room.Raise()
}

func (b *Buffer) clear(q *Queue) {
	for len(q.fetches) > 0 {
		b.pop(q)
	}
	q.bytes = 0
}
