package crash

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/engine"
)

const (
	// suspicion is for how long after a death a queue's redeliveries are suspects. The messages of
	// a dead process come back only when their leases have run out, and then in any order.
	suspicion = 15 * time.Minute
	// tightLimit is the delivery limit below which no delivery can be spared to narrow the suspects down.
	tightLimit = 8
	// maxAcquitted bounds the memory of the suspects that were requeued.
	maxAcquitted = 1 << 14
)

// queue is what the guard of a queue's lane has in place of positions. After a death, a message is
// a suspect if the broker has delivered it twice before, or once if the process has died twice.
// The count is no evidence beyond that, since stops, lost connections and requeues raise it too.
type queue struct {
	// acquitted has the suspects that have had their turn in this process, and were requeued.
	acquitted map[uint64]struct{}
}

func (q *queue) acquit(id uint64) {
	if len(q.acquitted) >= maxAcquitted {
		clear(q.acquitted)
	}
	q.acquitted[id] = struct{}{}
}

// NewQueueGuard is [Process.NewGuard] for a lane whose messages have a count of deliveries, and no positions.
func (p *Process) NewQueueGuard(lane engine.LaneControl, notes Notes, save func(context.Context, Notes) error) *Guard {
	always := func() int64 { return math.MaxInt64 }
	g := p.NewGuard(lane, notes, Store{Save: save, Committed: always, FirstNew: always})
	p.change(func() { g.queue = &queue{acquitted: map[uint64]struct{}{}} })
	return g
}

// Careful reports whether another death is likely soon.
func (g *Guard) Careful() bool {
	if !g.Active() {
		return false
	}
	g.process.mu.Lock()
	defer g.process.mu.Unlock()
	return g.needsTurnstile || slices.ContainsFunc(g.notes.Suspects, func(s Suspect) bool { return !s.Convicted })
}

func (g *Guard) suspectsByCount(m Message) bool {
	if _, acquitted := g.queue.acquitted[m.ID]; acquitted || g.notes.Deaths == 0 || m.Redeliveries == 0 {
		return false
	}
	limit := g.lane.Info().DeliveryLimit
	return m.Redeliveries > 1 || g.notes.Deaths > 1 || limit > 0 && limit < tightLimit
}

// forgetNamesake drops the conviction of a message with the ID of a first delivery. The new message
// is a replay or a second copy, and deserves its own try.
func (g *Guard) forgetNamesake(id uint64) {
	g.notes.remove(func(s Suspect) bool { return s.ID == id })
}

// outlivedSuspicion reports whether the process has worked on the queue for so long that its last death no longer counts.
func (g *Guard) outlivedSuspicion() bool {
	return !g.began.IsZero() && len(g.inHand) == 0 && g.lifetime() >= suspicion
}
