package crash

import (
	"maps"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/engine"
)

// longestStretch is how often a limit of a turn can double.
const longestStretch = 5

// review forgets what the lane's progress has disproved or left behind.
func (g *Guard) review() {
	if g.store.Save == nil {
		return
	}
	g.forgetSettled()
	if g.notes.Convictions > 0 {
		g.renewAllowance()
	}
	p, n := g.process, &g.notes
	idle := time.Since(g.lastSuspect)
	switch {
	case !g.released() && (g.entering || g.hasTurn()):
	case n.Deaths > 0 && g.pastSuspects():
		n.forgetDeaths()
		g.endCare()
	case !g.needsTurnstile:
	case len(g.inHand) == 0 && idle >= idleLimit: // no more suspects are coming for now
		p.setCareful(g, false)
	case g.attempting() && idle < turnLimit<<longestStretch:
		// That step may yet kill, and the next owner needs the count of deaths to wait longer for it.
	case idle >= g.stretch(turnLimit): // a suspect that is held for ever must not slow the process for ever
		n.Deaths = 1
		g.endCare()
	}
	if n.Deaths == 0 {
		// A conviction stays for as long as its message can be delivered again.
		committed := g.store.Committed()
		n.remove(func(s Suspect) bool { return !s.Convicted || s.Position < committed })
	}
	g.setClear()
}

// pastSuspects reports whether the lane has finished every message that a dead process can have had.
func (g *Guard) pastSuspects() bool {
	if g.queue != nil {
		return g.outlivedSuspicion()
	}
	end := g.store.FirstNew()
	if !g.began.IsZero() {
		end = min(end, g.end)
	}
	return g.lane.Info().Progress().Head >= end
}

// attempting reports whether one of the lane's suspects is in a step.
func (g *Guard) attempting() bool {
	for _, s := range g.inHand {
		if s.attempts > 0 {
			return true
		}
	}
	return false
}

// forgetSettled drops the suspects that have left the stream, and acquits those that were acked or requeued.
func (g *Guard) forgetSettled() {
	maps.DeleteFunc(g.inHand, func(id uint64, s *suspect) bool {
		acked, nacked := false, false
		s.roots = slices.DeleteFunc(s.roots, func(root *engine.Element) bool {
			outcome := root.Outcome()
			nacked = nacked || outcome == alo.Nacked
			if acked = acked || outcome.Acked(); outcome != 0 {
				delete(g.process.suspects, root)
			}
			return outcome != 0
		})
		requeued := nacked && g.queue != nil
		if (acked || requeued) && len(s.roots) == 0 {
			g.notes.remove(func(noted Suspect) bool { return noted.ID == id })
		}
		if requeued {
			g.queue.acquit(id)
		}
		return len(s.roots) == 0
	})
}

// endCare has the lane's messages run like any others from now on.
func (g *Guard) endCare() {
	for _, s := range g.inHand {
		for _, root := range s.roots {
			delete(g.process.suspects, root)
		}
	}
	clear(g.inHand)
	g.careful = false
	g.process.setCareful(g, false)
}

// stretch doubles a limit of a turn for each careful process that has died with no suspect running,
// since the culprit may have outlasted that limit.
func (g *Guard) stretch(limit time.Duration) time.Duration {
	unexplained := g.notes.Deaths - carefulDeaths
	for _, s := range g.notes.Suspects {
		unexplained -= s.Deaths
	}
	return limit << min(max(unexplained, 0), longestStretch)
}
