package group

import (
	"log/slog"
	"slices"
	"time"
)

// noteLogStart counts the offsets that a partition passes over because its log now begins at start. It
// comes before the records from there on are queued.
func (p *partition) noteLogStart(start int64) {
	tail, _ := p.member.buffer.Idle(p.queue)
	if tail == p.guessedStart { // it was to begin at the earliest offset, wherever that is
		return
	}
	for counted := p.countedTo.Load(); start > max(tail, counted); counted = p.countedTo.Load() {
		if p.countedTo.CompareAndSwap(counted, start) {
			p.skipped.Add(start - max(tail, counted))
		}
	}
}

// logSkips logs what the partitions have passed over, before a commit makes that final. They share one
// line, since the log's rate limit would drop most of a line for each.
// For the same reason the counts wait for a second after each line, unless last is set.
func (c *committer) logSkips(partitions []*partition, last bool) {
	const maxNamed = 20
	if !last && time.Since(c.skipsLogged) < time.Second {
		return
	}
	var total int64
	var names []string
	for _, p := range partitions {
		if n := p.skipped.Swap(0); n > 0 {
			total, names = total+n, append(names, p.id.String())
		}
	}
	if total > 0 {
		slices.Sort(names)
		c.skipsLogged = time.Now()
		c.member.out.Log(slog.LevelWarn, "records were deleted before they were read, and ResetOutOfRange passes over them",
			slog.Int64("skipped", total), slog.Int("partitions", len(names)), slog.Any("in", names[:min(len(names), maxNamed)]))
	}
}
