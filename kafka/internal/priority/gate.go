package priority

import (
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/stream/broker"
)

// recheckInterval is how often a waiting partition looks whether those ahead of it are stuck.
const recheckInterval = patience / 10

// Gate is where the records of one partition wait for their turn. A nil gate is always open.
type Gate struct {
	scheduler *Scheduler
	level     int   // how many priorities are higher
	bound     int64 // the end of a bounded read
	opened    broker.Signal

	position atomic.Int64 // the first offset that the stream has not taken
	limit    atomic.Int64 // the records before this offset may pass

	// The scheduler's lock guards these.
	end      int64     // of the partition, or -1
	furthest int64     // the highest position so far; repeating records after a rewind is no progress
	moved    time.Time // when the partition last got further, had no backlog, or waited here
	waiting  bool
}

// NewGate returns the gate of a partition that is read from start, and not beyond bound. The gate
// has joined.
func (s *Scheduler) NewGate(topic string, start, bound int64) *Gate {
	if s == nil {
		return nil
	}
	g := &Gate{
		scheduler: s, level: s.rules.level(topic), bound: bound, opened: broker.NewSignal(),
		end: -1, furthest: start, moved: time.Now(),
	}
	g.position.Store(start)
	g.Join()
	return g
}

// Join lets the partition's backlog hold back the partitions that come after it.
func (g *Gate) Join() {
	if g != nil {
		g.scheduler.change(func() { g.scheduler.gates[g] = struct{}{} })
	}
}

// Leave undoes Join, for a partition that will deliver nothing for now.
func (g *Gate) Leave() {
	if g != nil {
		g.scheduler.change(func() { delete(g.scheduler.gates, g) })
	}
}

// SetEnd notes where the partition ends at the broker.
func (g *Gate) SetEnd(end int64) {
	if g != nil {
		g.scheduler.change(func() { g.end = min(end, g.bound) })
	}
}

// Advance notes that the stream has taken everything before offset.
func (g *Gate) Advance(offset int64) {
	if g != nil {
		g.scheduler.change(func() { g.position.Store(offset) })
	}
}

// Pass waits until the record at offset may enter the stream. It returns false if stop closes first.
func (g *Gate) Pass(offset int64, stop <-chan struct{}) bool {
	return g == nil || g.pass(offset, stop)
}

func (g *Gate) pass(offset int64, stop <-chan struct{}) bool {
	if g.position.Store(offset); offset < g.limit.Load() {
		return true
	}
	defer g.scheduler.change(func() { g.waiting = false })
	for {
		if g.scheduler.change(func() { g.waiting = true }); offset < g.limit.Load() {
			return true
		}
		select {
		case <-g.opened:
		case <-time.After(recheckInterval):
		case <-stop:
			return false
		}
	}
}

func (g *Gate) lag() int64 {
	if g.end < 0 {
		return unknownLag
	}
	return g.end - g.position.Load()
}

func (g *Gate) noteMovement(now time.Time) {
	if position := g.position.Load(); position > g.furthest || g.waiting || g.lag() <= 0 {
		g.furthest, g.moved = max(g.furthest, position), now
	}
}

func (g *Gate) setLimit(limit int64) {
	if g.limit.Store(limit); g.waiting && g.position.Load() < limit {
		g.opened.Raise()
	}
}
