package crash

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/fault"
)

const (
	// reach is how far beyond its last commit a process at full speed is taken to have got.
	reach = 1 << 21
	// Wide windows double from narrowWindow to wideWindow, so a culprit near the commit has few neighbours.
	narrowWindow, wideWindow = 32, 1024
	// carefulDeaths is how many deaths make a lane careful. One less is enough if it has fewSuspects.
	carefulDeaths = 3
	fewSuspects   = 2 * narrowWindow
)

// Push calls push for a message when and if the notes allow it, and reports whether the lane has taken it.
func (g *Guard) Push(m Message, d *engine.Delivery, origin engine.Origin, push func() bool) (taken bool) {
	if m.Position < g.clearUntil.Load() {
		return push()
	}
	p, stop := g.process, g.lane.Stopping()
	p.mu.Lock()
	defer p.mu.Unlock()
	// Only another part of the same message may join a suspect.
	if !p.await(stop, func() bool { return !g.hasTurn() || p.turn.suspect.ID == m.ID }) || g.released() {
		return false
	}
	if g.began.IsZero() {
		g.begin(m.Position)
	}
	if g.queue != nil && m.Redeliveries == 0 {
		g.forgetNamesake(m.ID)
	} else {
		g.review()
	}
	noted := g.notes.suspect(m.ID)
	switch {
	case noted != nil && noted.Convicted:
		g.log(slog.LevelError, "a message has killed the process twice, so it fails without being run", m.Position)
		p.unlocked(func() { taken = g.lane.PushFailed(d, origin, fault.ErrCrashed) })
		return taken
	case g.suspects(m):
		return g.pushSuspect(stop, m, d.Element(), push)
	case g.queue == nil && g.notes.Deaths > 0 && m.Position >= g.notes.Until:
		g.openWindow(stop, m.Position)
	case g.ownerUnsaved:
		g.save(stop)
	}
	g.ownerUnsaved = false
	g.setClear()
	p.unlocked(func() { taken = push() })
	return taken
}

// suspects reports whether the message has to run alone.
func (g *Guard) suspects(m Message) bool {
	if g.queue != nil {
		return g.suspectsByCount(m)
	}
	return g.careful && (m.Position < g.suspectsEnd() || g.inHand[m.ID] != nil)
}

// begin decides how to go about the lane, now that its first message is known.
func (g *Guard) begin(position int64) {
	n := &g.notes
	if g.end = n.Until; n.Deaths < 2 {
		g.end = position + reach
	}
	n.Owner, g.began, g.ownerUnsaved = g.process.name, time.Now(), true
	g.review()
	g.careful = g.queue == nil && (n.Deaths >= carefulDeaths || n.Deaths == carefulDeaths-1 && g.suspectsEnd()-position <= fewSuspects)
	if !g.careful {
		n.Until = 0
	}
	if n.Deaths > 0 || n.Convictions > 0 || len(n.Suspects) > 0 {
		g.tasks.Go(g.watch)
	}
	if deaths := slog.Int("deaths", n.Deaths); g.careful {
		g.log(slog.LevelWarn, "processes keep dying at one place, so the messages from there run one at a time", position, deaths)
	} else if n.Deaths > 0 && g.queue != nil {
		g.log(slog.LevelWarn, "a process has died with messages in hand, so those that keep coming back run one at a time", position, deaths)
	} else if n.Deaths > 0 {
		g.log(slog.LevelWarn, "a process has died with messages in hand, so this one notes how far it gets", position, deaths)
	}
}

// suspectsEnd returns the position of the first message that no dead process can have had.
func (g *Guard) suspectsEnd() int64 { return min(g.end, g.store.FirstNew()) }

// openWindow notes how far the lane may get from position.
func (g *Guard) openWindow(stop context.Context, position int64) {
	size := int64(narrowWindow)
	if g.notes.Deaths > 1 && position < g.suspectsEnd() {
		g.process.drain(stop, idleLimit, g)
	} else {
		g.window = min(max(2*g.window, narrowWindow), wideWindow)
		size = g.window
	}
	if g.notes.Deaths > 0 {
		g.notes.Until = position + size
	}
	g.save(stop)
}

// setClear lets those messages go straight into the lane that need no further note.
func (g *Guard) setClear() {
	switch n := g.notes; {
	case g.began.IsZero() || g.ownerUnsaved || g.careful || slices.ContainsFunc(n.Suspects, func(s Suspect) bool { return s.Convicted }):
	case n.Deaths == 0:
		g.clearUntil.Store(math.MaxInt64)
	default:
		g.clearUntil.Store(n.Until)
	}
}

// pushSuspect pushes a message in a turn of its own, and after a control if a process has died with it.
func (g *Guard) pushSuspect(stop context.Context, m Message, root *engine.Element, push func() bool) (taken bool) {
	p, s := g.process, g.inHand[m.ID]
	if g.released() {
		return false
	}
	if s == nil {
		s = &suspect{Message: m, guard: g}
	}
	g.inHand[m.ID], p.suspects[root], s.roots = s, s, append(s.roots, root)
	g.entering = true
	p.setCareful(g, true)
	var t *turn
	if g.notes.suspect(m.ID) == nil || s.control > 0 || p.runControl(stop, s) {
		t = p.takeTurn(stop, s, true)
	}
	p.endControl(s)
	if g.entering, g.lastSuspect = false, time.Now(); t != nil {
		g.ownerUnsaved = false
		t.leave() // only its steps keep the turn, and not a wait in the push
		p.unlocked(func() { taken = push() })
	}
	if !taken {
		delete(p.suspects, root)
		s.roots = slices.DeleteFunc(s.roots, func(el *engine.Element) bool { return el == root })
	}
	p.announce()
	return taken
}
