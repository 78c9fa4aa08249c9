package crash

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

const (
	// saveLimit is how long the notes may take to be stored. Then a suspect tries again later, and any
	// other message goes ahead without them.
	saveLimit = 2 * time.Second
	// reviewEvery is how often a guard looks whether its lane is past the suspects.
	reviewEvery = 100 * time.Millisecond
)

// Store is broker.CrashStore, which explains the fields.
type Store struct {
	Save      func(context.Context, Notes) error
	Committed func() int64
	FirstNew  func() int64
}

// Guard is broker.CrashGuard, which explains its methods.
type Guard struct {
	process *Process
	lane    engine.LaneControl
	store   Store
	queue   *queue // nil unless the lane is a queue's

	ctx    context.Context // ends at Release
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// clearUntil is the position before which messages need no attention.
	clearUntil atomic.Int64

	saving    syncx.Turn // guards saved and confirmed
	saved     Notes
	confirmed bool

	// The process's mutex guards the rest.
	notes  Notes     // as they would stand after a clean stop, but for the Owner
	began  time.Time // of the first push
	end    int64     // the position before which the suspects lie
	window int64     // the size of the last wide window
	// processed is the lane's count of processed messages at the last look, and passed that of the notes' route.
	processed, passed int64
	// ownerUnsaved is set until a message has waited for the first notes.
	ownerUnsaved bool

	careful        bool
	needsTurnstile bool
	inHand         map[uint64]*suspect
	entering       bool      // one is waiting for its control or its first turn
	lastSuspect    time.Time // when one last entered
	stragglers     int64     // how many elements in flight a drain does not wait for

	// These are set while the run is diverted, while the intake is suspended, and while the run's status says Careful.
	undivert, resume, hideCare func()
}

// NewGuard returns the guard of a lane whose last owner has left the given notes.
func (p *Process) NewGuard(lane engine.LaneControl, notes Notes, store Store) *Guard {
	g := &Guard{process: p, lane: lane, store: store, saving: syncx.NewTurn(), notes: notes.inheritedBy(p.name), inHand: map[uint64]*suspect{}}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	if g.clearUntil.Store(math.MinInt64); store.Save == nil {
		g.clearUntil.Store(math.MaxInt64)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.notes.Convictions > 0 {
		g.renewAllowance() // what was processed before those convictions does not count
		g.passed, _ = lane.PassedRoute(g.notes.route)
	}
	p.guards[g] = struct{}{}
	g.followProcess()
	return g
}

// Active reports whether messages have to go through Push.
func (g *Guard) Active() bool { return g.clearUntil.Load() < math.MaxInt64 }

// Release ends the guard's work, and returns the last notes.
func (g *Guard) Release() Notes {
	p := g.process
	p.change(g.cancel)
	g.tasks.Wait()
	g.saving <- struct{}{} // a Save that is under way must not overwrite the last notes
	defer g.saving.Release()
	p.mu.Lock()
	defer p.mu.Unlock()
	g.review()
	last := g.notes.clone()
	if last.Owner = 0; last.Deaths > 1 {
		last.Until = max(last.Until, g.end)
	}
	return last
}

func (g *Guard) released() bool { return g.ctx.Err() != nil }

// Close takes the guard out of its process.
func (g *Guard) Close() {
	p := g.process
	p.change(g.cancel)
	g.tasks.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.hasTurn() {
		p.endTurn()
	}
	g.endCare()
	delete(p.guards, g)
	g.divert(false)
	g.suspend(false)
}

// watch reviews the lane until it needs no more attention.
func (g *Guard) watch() {
	p := g.process
	for active := true; active && syncx.Sleep(g.ctx, reviewEvery); {
		p.mu.Lock()
		if p.turn == nil && time.Since(p.turnEnded) >= reviewEvery/2 {
			p.resumeIntake()
		}
		if g.review(); g.notes.Deaths > 0 && !g.careful {
			g.notes.Control = max(g.notes.Control, g.lifetimes(lifetimeFactor, hastyLimit))
		}
		if active = g.Active() || g.notes.Convictions > 0; g.save(g.ctx) {
			g.ownerUnsaved = false
		}
		p.mu.Unlock()
	}
}

// save stores what the next owner should know if the process dies now, and reports whether that has worked.
// It releases the process's mutex meanwhile.
func (g *Guard) save(stop context.Context) bool {
	p := g.process
	p.mu.Unlock()
	defer p.mu.Lock()
	ctx, cancel := context.WithTimeout(g.ctx, saveLimit)
	defer cancel()
	defer context.AfterFunc(stop, cancel)()
	if !g.saving.Take(ctx) {
		return false
	}
	defer g.saving.Release()
	p.mu.Lock()
	notes := g.notesForDeath()
	p.mu.Unlock()
	if g.released() {
		return false
	}
	if !g.confirmed || !notes.equal(g.saved) {
		err := g.store.Save(ctx, notes)
		if g.saved, g.confirmed = notes, err == nil; err != nil && stop.Err() == nil && !g.released() {
			g.lane.Log(slog.LevelWarn, "could not store the crash notes", slog.String("topic", g.lane.Info().Topic), slog.Any("error", err))
		}
	}
	return g.confirmed
}

// hasTurn reports whether the process's turn is that of one of the guard's suspects.
func (g *Guard) hasTurn() bool {
	t := g.process.turn
	return t != nil && t.suspect.guard == g
}

func (g *Guard) notesForDeath() Notes {
	p, notes := g.process, g.notes.clone()
	if t := p.turn; g.hasTurn() && t.noted {
		s := notes.add(t.suspect.Message)
		s.Running, s.Decisive = true, t.suspect.decisive() && g.mayConvict()
		if s.Decisive {
			notes.route = t.suspect.route
		}
		notes.Control = max(notes.Control, t.suspect.nextControl())
	} else if s := p.control; s != nil && s.guard == g && s.control == 0 {
		notes.Control = max(notes.Control, g.lifetimes(doubtFactor, lifetimeLimit))
	}
	return notes
}

// followProcess diverts the lane's run while any guard is careful. Nobody gets a turn during a
// control, so then only a lane with suspects in flight needs that.
func (g *Guard) followProcess() {
	if p := g.process; p.resting {
		g.divert(g.needsTurnstile && g.lane.InFlight() > 0)
	} else {
		g.divert(p.careful > 0)
	}
}

func (g *Guard) divert(on bool) {
	toggle(&g.undivert, on, func() func() { return g.lane.Divert(g.process) })
	toggle(&g.hideCare, on || g.needsTurnstile, g.lane.ShowCare)
}

func (g *Guard) suspend(on bool) { toggle(&g.resume, on, g.lane.SuspendIntake) }

// toggle begins or ends something that is on while *end is set.
func toggle(end *func(), on bool, begin func() (end func())) {
	switch {
	case on && *end == nil:
		*end = begin()
	case !on && *end != nil:
		(*end)()
		*end = nil
	}
}

// log writes a line about a position of the lane. It releases the process's mutex meanwhile.
func (g *Guard) log(level slog.Level, message string, position int64, attrs ...slog.Attr) {
	info := g.lane.Info()
	where := []slog.Attr{slog.String("topic", info.Topic)}
	if info.Partition >= 0 {
		where = append(where, slog.Int("partition", int(info.Partition)), slog.Int64("offset", position))
	}
	g.process.unlocked(func() { g.lane.Log(level, message, append(where, attrs...)...) })
}
