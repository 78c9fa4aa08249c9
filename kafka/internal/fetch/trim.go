package fetch

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/kafka/internal/record"
)

// stuckAfter is how long a lane may neither take nor settle a record before it counts as stuck.
const stuckAfter = time.Second

// Slow lanes may keep the queues full only for so long. The wait is short if it delays a partition that
// has caught up, and long if the others have a backlog too.
const (
	caughtUpPatience = time.Second
	backlogPatience  = 10 * time.Second
)

// wasteDivisor sets the part of the queues, and of a poll, that records which have left may keep alive.
const wasteDivisor = 8

// cutParts bounds what is fetched again for the sake of other backlogs. Moving lanes are not cut for
// those while more than one part in so many of what has been delivered has been cut.
const cutParts = 16

// Trim makes room in full queues. It cuts those of stuck lanes down to their share, and returns where
// to fetch the rest from. A lane that is only slow keeps its records, since it will make room itself.
// Once the others have waited for long, it loses no more than it takes to make some room.
func (b *Buffer) Trim(recycle bool) map[string]map[int32]kgo.EpochOffset {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.fullSince.IsZero() {
		b.fullSince = time.Now()
	}
	needed := 0 // the rest of b.queued has left the queues, but its polls are still kept alive
	for q := range b.queues {
		needed += q.bytes
	}
	starving, seeks := b.starving(), map[string]map[int32]kgo.EpochOffset{}
	for q := range b.queues {
		surplus := q.bytes - b.share()
		if !q.stuck() {
			if surplus = min(surplus, needed-b.maxQueued/16*13); !starving || surplus <= 0 {
				continue
			}
			b.cutBytes += int64(surplus)
		}
		if surplus > 0 {
			dropped := b.cut(q, q.bytes-surplus)
			cluster.SetPosition(seeks, q.id, kgo.EpochOffset{Epoch: dropped.LeaderEpoch, Offset: dropped.Offset})
			q.tail, needed = dropped.Offset, needed-surplus
			b.pauseAtOnce(q)
			q.wake.Raise()
		}
	}
	if starving || len(seeks) > 0 || b.queued-needed >= b.maxQueued/wasteDivisor {
		b.releasePolls(recycle)
	}
	return seeks
}

// starving reports whether a partition with records at the broker has waited too long for room.
func (b *Buffer) starving() bool {
	waited := time.Since(b.fullSince)
	for q := range b.queues {
		switch {
		case len(q.fetches) > 0 || q.stopped || q.tail >= q.end || b.mayUseReserve(q):
		case q.caughtUp() && waited >= caughtUpPatience:
			return true
		case waited >= backlogPatience && b.cutBytes <= b.takenBytes/cutParts:
			return true
		}
	}
	return false
}

func (q *Queue) stuck() bool {
	if n := q.settled(); n != q.lastSettled {
		q.lastSettled, q.movedAt = n, time.Now()
	}
	return time.Since(q.movedAt) >= stuckAfter
}

// cut shortens a queue that has more than limit, and returns the first record that does not fit.
func (b *Buffer) cut(q *Queue, limit int) (dropped *kgo.Record) {
	q.bytes = 0
	for i, f := range q.fetches {
		n, bytes := record.Prefix(f.records, limit-q.bytes)
		if dropped != nil || q.bytes+bytes > limit {
			n, bytes = 0, 0
			b.unref(f.memory)
		}
		if dropped == nil && n < len(f.records) {
			dropped = f.records[n]
		}
		q.fetches[i].records, q.bytes = f.records[:n], q.bytes+bytes
	}
	q.fetches = slices.DeleteFunc(q.fetches, func(f partitionFetch) bool { return len(f.records) == 0 })
	return dropped
}

// releasePolls lets go of the polls of which many records have left, by copying those that are still queued.
func (b *Buffer) releasePolls(recycle bool) {
	needed := map[*pollMemory]int{}
	for q := range b.queues {
		for _, f := range q.fetches {
			_, bytes := record.Prefix(f.records, -1)
			needed[f.memory] += bytes
		}
	}
	for q := range b.queues {
		for i, f := range q.fetches {
			if poll := f.memory; poll.bytes-needed[poll] > poll.bytes/wasteDivisor {
				_, bytes := record.Prefix(f.records, -1)
				q.fetches[i] = partitionFetch{record.Detach(f.records, recycle), &pollMemory{bytes: bytes, users: 1, fetched: poll.fetched}}
				b.queued += bytes
				b.unref(poll)
			}
		}
	}
}

// Demand is what the queues ask of the next fetches.
type Demand struct {
	// share is how much memory one fetch should bring for a partition, so that all the lanes that lag
	// can have records waiting at once. It is 0 if none lags.
	share int
	// crowded says that lanes lag and the queues are filling up, so a large fetch would overfill them.
	crowded bool
}

// Demand returns what the queues ask of the next fetches.
func (b *Buffer) Demand() Demand {
	b.mu.Lock()
	defer b.mu.Unlock()
	lagging, now := 0, time.Now()
	for q := range b.queues {
		if len(q.fetches) > 0 && now.Sub(q.fetches[0].memory.fetched) >= laneWait {
			lagging++
		}
	}
	if lagging == 0 {
		return Demand{}
	}
	return Demand{share: b.maxQueued / 4 / lagging, crowded: b.queued > b.maxQueued/4}
}
