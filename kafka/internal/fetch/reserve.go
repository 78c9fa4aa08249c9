package fetch

import "time"

const (
	// unknownEnd is the end of a partition that the broker has not been asked about.
	unknownEnd = -1
	// quickLimit is how long a lane may take over its records and still count as quick.
	quickLimit = time.Second
	// caughtUpLag is the most records that a partition may have left to fetch and count as caught up.
	caughtUpLag = 16
)

// pace says whether a partition's lane keeps up with what it is given.
type pace struct {
	busySince time.Time // when records came for the idle lane, or zero if it is idle
	quick     bool      // it is idle, and was quick with its last records
}

func (p *pace) noteArrival() {
	if p.quick = false; p.busySince.IsZero() {
		p.busySince = time.Now()
	}
}

func (p *pace) noteIdle() {
	if !p.busySince.IsZero() {
		p.quick, p.busySince = time.Since(p.busySince) < quickLimit, time.Time{}
	}
}

// caughtUp reports whether the lane is idle, with next to nothing left at the broker.
func (q *Queue) caughtUp() bool {
	return q.busySince.IsZero() && q.end > unknownEnd && q.end-q.tail <= caughtUpLag
}

// mayUseReserve reports whether a partition may fetch beyond the queues' limit. There is memory for that,
// since fetches are small by then. The second half is kept for the partitions that have caught up.
func (b *Buffer) mayUseReserve(q *Queue) bool {
	return !q.stopped && (q.caughtUp() && b.queued < b.maxQueued/2*3 || q.quick && b.queued < b.maxQueued/4*5)
}

// OpenReserve lets only the quick and the caught-up partitions fetch while the queues are full, and reports whether
// there are any to poll for. So slow lanes do not hold those up, and yet keep what has been fetched
// for them. AwaitRoom lets the others fetch again once there is room.
func (b *Buffer) OpenReserve() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := false
	for q := range b.queues {
		wanted = wanted || b.mayUseReserve(q)
	}
	if !wanted || b.queued < b.maxQueued {
		return false
	}
	for q := range b.queues {
		b.setShutOut(q, !b.mayUseReserve(q))
	}
	return true
}
