package crash

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

const (
	// idleLimit ends the turn of a suspect that is in no step: it is queued, or an operator holds it.
	// turnLimit ends that of one whose step hangs, or waits for another stream. See [Guard.stretch].
	idleLimit, turnLimit = time.Second, 2 * time.Minute
	// bystanderLimit is how long a turn waits for the steps of other elements. Those that take longer are
	// left running, like any other goroutine of the process, and it is up to the control to expose them.
	bystanderLimit = 30 * time.Second
	// withdrawalLimit is how long the process stands still for a note that cannot be withdrawn.
	withdrawalLimit = 30 * time.Second
	// These bound the wait between two looks at whether elements have been settled.
	shortestPoll, longestPoll = 100 * time.Microsecond, 20 * time.Millisecond
)

// suspect is a message that has entered a careful lane, and is not settled yet.
type suspect struct {
	Message
	guard    *Guard
	roots    []*engine.Element // several for a message in parts
	attempts int               // under way, in this turn or an earlier one
	route    engine.RouteID    // of its latest attempt
	evidence
}

// turn is a time in which one suspect may run, and nothing else in the process may. Its lane's notes
// name the suspect from before its first step until after its last, and no two turns overlap.
type turn struct {
	suspect *suspect
	alone   bool // the attempts of other elements wait
	noted   bool // the notes name the suspect
	open    bool // and they have been stored, so it may run
	yielded bool

	attempts  int // under way
	idleSince time.Time
}

func (t *turn) leave() { t.attempts, t.idleSince = t.attempts-1, time.Now() }

// takeTurn returns the suspect's turn with one more attempt counted, or nil if stop has ended or the
// guard has let go. entering says that the suspect has yet to be pushed.
func (p *Process) takeTurn(stop context.Context, s *suspect, entering bool) *turn {
	g := s.guard
	for p.awaitTurn(stop, s) {
		if t := p.turn; t != nil {
			t.attempts++
			return t
		}
		t := &turn{suspect: s, attempts: 1}
		p.turn = t
		p.isolate(stop, t, entering)
		if g.released() {
			break
		}
		g.tasks.Go(func() { p.supervise(t) })
		if p.announce(); t.open {
			return t
		}
		// The note could not be stored. The other lanes get their time before the next try.
		p.await(stop, func() bool { return p.turn != t })
		p.resumeIntake()
		p.unlocked(func() { syncx.Sleep(stop, 2*saveLimit) })
	}
	return nil
}

// awaitTurn reports whether the suspect may begin a turn, or go on with its own. Turns are given in
// the order of asking, so that the probe of a hold is not starved by the suspects that enter behind it.
func (p *Process) awaitTurn(stop context.Context, s *suspect) bool {
	place := p.queue.PushBack(nil)
	defer p.announce()
	defer p.queue.Remove(place)
	return p.await(stop, func() bool {
		switch t := p.turn; {
		case s.guard.released():
			return true
		case t != nil:
			return t.suspect == s && t.open && !t.yielded
		case p.control != nil:
			return p.control == s
		}
		return p.queue.Front() == place
	}) && !s.guard.released() && stop.Err() == nil
}

// isolate brings the rest of the process to a stand, and stores the note. It opens the turn if that has worked.
func (p *Process) isolate(stop context.Context, t *turn, entering bool) {
	s, g := t.suspect, t.suspect.guard
	if entering {
		p.suspendIntake(g)
		patience := g.stretch(idleLimit)
		if p.uncounted {
			patience, p.uncounted = max(patience, bystanderLimit), false
		}
		p.drain(stop, patience, slices.Collect(maps.Keys(p.guards))...)
	}
	t.alone = true
	patience, cancel := context.WithTimeout(stop, bystanderLimit)
	defer cancel()
	if !p.await(patience, func() bool { return len(p.bystanders) == 0 }) && stop.Err() == nil {
		p.bystanders = map[*engine.Element]int{}
	}
	if stop.Err() == nil {
		t.noted, s.lifetime = true, g.lifetime()
		t.open = g.save(stop)
	}
}

// supervise sees a turn through, and ends it once its note has been withdrawn.
func (p *Process) supervise(t *turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, g, began, earlier := t.suspect, t.suspect.guard, time.Now(), t.suspect.ran
	for pause := shortestPoll; t.open && !g.released(); pause = min(2*pause, longestPoll) {
		if t.attempts == 0 {
			p.unlocked(g.lane.Flush) // a batch of one is not waited for
		}
		poll, cancel := context.WithTimeout(g.ctx, pause)
		if p.awaitChange(poll) { // a step may just have ended, and a settlement follows at once
			pause = shortestPoll
		}
		cancel()
		g.forgetSettled()
		s.ran = earlier + time.Since(began)
		idle := t.attempts == 0 && time.Since(t.idleSince) >= g.stretch(idleLimit)
		if len(s.roots) == 0 || t.yielded || idle || time.Since(began) >= g.stretch(turnLimit) {
			break
		}
		if s.advance() {
			s.lifetime = g.lifetime()
			g.save(g.ctx)
		}
	}
	// A note whose Save has failed may be stored all the same, which matters if it is decisive.
	insist := t.open || t.noted && s.decisive()
	t.open, t.noted = false, false
	g.stragglers += int64(len(s.roots))
	g.review()
	// While the note stands, any death is blamed on the suspect.
	for since := time.Now(); !g.save(g.ctx) && insist && !g.released() && time.Since(since) < withdrawalLimit; {
		p.unlocked(func() { syncx.Sleep(g.ctx, reviewEvery) })
	}
	// After a release the note stands until the adapter has stored the last ones, so Close ends the turn.
	if !g.released() {
		p.endTurn()
	}
}

func (p *Process) endTurn() {
	p.turn, p.turnEnded = nil, time.Now()
	p.announce()
}
