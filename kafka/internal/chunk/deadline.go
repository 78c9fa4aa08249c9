package chunk

import (
	"time"

	"github.com/aloestream/aloe/stream/lane"
)

// catchUps is how often a busy lane has to catch up before a chunk is overdue. The first time only
// starts the count, and the second may rest on an end that was read before an outage.
const catchUps = 3

// deadline decides when a message has waited too long for its next chunk. The wait counts only
// while the lane could have received that chunk, which the lane's Stalled clock tells.
//
// That clock stands still in a lane that is never idle. There a chunk is overdue once the lane has
// read, without finding it, all that its partition held at some time well past the timeout.
type deadline struct {
	began   time.Time
	stalled time.Duration // the lane's reading then

	caughtUp int
	endRead  time.Time
	end      int64 // of the partition, at endRead
}

func newDeadline(l lane.Lane) deadline {
	now := time.Now()
	return deadline{began: now, stalled: l.Stalled(), endRead: now, end: -1}
}

// left returns the least time that has yet to pass. reached is the lane's latest offset.
func (d *deadline) left(l lane.Lane, reached int64, timeout time.Duration) time.Duration {
	if progress := l.Info().Progress; progress != nil && reached >= d.end && time.Since(d.endRead) >= timeout {
		if p := progress(); p.Lag >= 0 {
			d.caughtUp, d.endRead, d.end = d.caughtUp+1, time.Now(), p.Head+p.Lag
		}
	}
	if d.caughtUp >= catchUps {
		return 0
	}
	return timeout - (time.Since(d.began) - (l.Stalled() - d.stalled))
}
