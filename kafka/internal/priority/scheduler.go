package priority

import (
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// patience is how long a partition with a backlog may stand still before the others go on without it.
	patience = 5 * time.Second
	// lagStep is how far a partition's lag may be below the greatest before it has to wait.
	lagStep = 500
	// unknownLag stands for the lag of a partition whose end is not known yet. It is above any other.
	unknownLag = math.MaxInt64 / 2
)

// Rules say in what order partitions deliver. The zero value lets all of them deliver at once.
type Rules struct {
	// Topics has the priority of each topic. The higher goes first, and a topic that is missing has 0.
	Topics map[string]int
	// Levels are the priorities that are in use, each once, from the highest down.
	Levels []int
	// ByLag lets the partitions with the greatest lag go first among those of one priority.
	ByLag bool
}

// Reserved returns the part of a memory budget that a topic leaves for those of higher priority.
func (r Rules) Reserved(topic string) float64 {
	return float64(r.level(topic)) / float64(max(len(r.Levels), 1))
}

// level returns how many priorities are higher than the topic's.
func (r Rules) level(topic string) int { return max(slices.Index(r.Levels, r.Topics[topic]), 0) }

// Scheduler opens and closes the gates of a member's partitions. It has no goroutine: whoever changes
// a gate has it decide again.
type Scheduler struct {
	rules Rules

	mu    sync.Mutex
	gates map[*Gate]struct{}
}

// NewScheduler returns nil if the rules hold back no partition.
func NewScheduler(rules Rules) *Scheduler {
	if len(rules.Levels) < 2 && !rules.ByLag {
		return nil
	}
	return &Scheduler{rules: rules, gates: map[*Gate]struct{}{}}
}

// change calls f under the lock, and then sets each gate's limit.
func (s *Scheduler) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A partition that f wakes from idling has not been standing still until now.
	now := time.Now()
	for g := range s.gates {
		g.noteMovement(now)
	}
	f()

	// The leader is the most important partition that has a backlog and is not stuck.
	level, lag := math.MaxInt, int64(0)
	for g := range s.gates {
		g.noteMovement(now)
		if own := g.lag(); own > 0 && now.Sub(g.moved) < patience && (g.level < level || g.level == level && own > lag) {
			level, lag = g.level, own
		}
	}
	for g := range s.gates {
		switch {
		case g.level > level:
			g.setLimit(math.MinInt64)
		case g.level == level && s.rules.ByLag:
			g.setLimit(g.end - lag + lagStep)
		default:
			g.setLimit(math.MaxInt64)
		}
	}
}
