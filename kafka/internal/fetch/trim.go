package fetch

import (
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

// Trim makes room in full queues. It cuts those of stuck lanes down to their share, and returns where
// to fetch the rest from. A lane that is only slow keeps its records, since it will make room itself.
// That does not hold if its batches are far larger than its share, or few lanes would have work at a time,
// nor once the others have waited for long.
func (b *Buffer) Trim(recycle bool) map[string]map[int32]kgo.EpochOffset {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.queued // records that have left the queues, but whose polls are still kept alive
	patience := backlogPatience
	for q := range b.queues {
		taken -= q.bytes
		if q.caughtUp && len(q.fetches) == 0 && q.inFlight == 0 && !q.stopped {
			patience = caughtUpPatience
		}
	}
	if b.fullSince.IsZero() {
		b.fullSince = time.Now()
	}
	starving := time.Since(b.fullSince) >= patience
	seeks := map[string]map[int32]kgo.EpochOffset{}
	for q := range b.queues {
		limit := q.bytes
		if q.stuck() || q.batchBytes > 2*b.share() || starving {
			limit = min(limit, b.share())
		}
		if len(q.fetches) == 0 || limit == q.bytes && taken < b.maxQueued/8 {
			continue
		}
		if dropped := b.keepCopy(q, limit, recycle); dropped != nil {
			cluster.SetPosition(seeks, q.id, kgo.EpochOffset{Epoch: dropped.LeaderEpoch, Offset: dropped.Offset})
			q.tail, q.caughtUp = dropped.Offset, false
			b.pauseAtOnce(q)
			q.wake.Raise()
		}
	}
	return seeks
}

func (q *Queue) stuck() bool {
	if n := q.settled(); n != q.lastSettled {
		q.lastSettled, q.movedAt = n, time.Now()
	}
	return time.Since(q.movedAt) >= stuckAfter
}

// keepCopy replaces a queue's records with a copy of those that fit in limit, which keeps no poll
// alive. It returns the first record that does not fit, or nil.
func (b *Buffer) keepCopy(q *Queue, limit int, recycle bool) (dropped *kgo.Record) {
	var all []*kgo.Record
	for _, f := range q.fetches {
		all = append(all, f.records...)
	}
	fetched := q.fetches[len(q.fetches)-1].memory.fetched
	n, bytes := record.Prefix(all, limit)
	b.clear(q)
	if bytes > limit {
		return all[0]
	}
	q.fetches, q.bytes = []partitionFetch{{record.Detach(all[:n], recycle), &pollMemory{bytes: bytes, users: 1, fetched: fetched}}}, bytes
	b.queued += bytes
	if n < len(all) {
		return all[n]
	}
	return nil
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
