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

// Slow lanes may keep the queues full, and so stop all fetching, only for so long. The wait is short if
// it delays a partition that has caught up, and long if the others have a backlog too.
const (
	caughtUpPatience = time.Second
	backlogPatience  = 10 * time.Second
)

// wasteDivisor sets the part of the queues, and of a poll, that records which have left may keep alive.
const wasteDivisor = 8

// Trim makes room in full queues. It cuts those of stuck lanes down to their share, and returns where
// to fetch the rest from. A lane that is only slow keeps its records, since it will make room itself.
// That does not hold if its batches are far larger than its share, or few lanes would have work at a time,
// nor once the others have waited for long.
func (b *Buffer) Trim(recycle bool) map[string]map[int32]kgo.EpochOffset {
	b.mu.Lock()
	defer b.mu.Unlock()
	patience := backlogPatience
	for q := range b.queues {
		if q.caughtUp && len(q.fetches) == 0 && q.inFlight == 0 && !q.stopped {
			patience = caughtUpPatience
		}
	}
	if b.fullSince.IsZero() {
		b.fullSince = time.Now()
	}
	starving := time.Since(b.fullSince) >= patience
	seeks, needed := map[string]map[int32]kgo.EpochOffset{}, 0
	for q := range b.queues {
		if (q.stuck() || q.batchBytes > 2*b.share() || starving) && q.bytes > b.share() {
			dropped := b.cut(q, b.share())
			cluster.SetPosition(seeks, q.id, kgo.EpochOffset{Epoch: dropped.LeaderEpoch, Offset: dropped.Offset})
			q.tail, q.caughtUp = dropped.Offset, false
			b.pauseAtOnce(q)
			q.wake.Raise()
		}
		needed += q.bytes
	}
	if len(seeks) > 0 || b.queued-needed >= b.maxQueued/wasteDivisor {
		b.releasePolls(recycle)
	}
	return seeks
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

// FetchShare returns how much memory one fetch should bring for a partition, so that all the lanes
// that lag can have records waiting at once. It returns 0 if none lags.
func (b *Buffer) FetchShare() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	lagging, now := 0, time.Now()
	for q := range b.queues {
		if len(q.fetches) > 0 && now.Sub(q.fetches[0].memory.fetched) >= laneWait {
			lagging++
		}
	}
	if lagging == 0 {
		return 0
	}
	return b.maxQueued / 4 / lagging
}
