package crash

import (
	"context"
	"log/slog"
	"time"

	"github.com/aloestream/aloe/internal/syncx"
)

// A process that is killed whatever it reads also dies while one message is in hand alone, and if that is
// slow, twice. So a second death counts only if the process has first lived for far longer without the
// message than it then lives with it, and for far longer than the earlier processes did.
const (
	shortestControl = 2 * time.Second
	// A control lasts lifetimeFactor times as long as the earlier processes have lived, up to lifetimeLimit.
	// A life in which no suspect has run counts only up to hastyLimit, since it may have ended by chance.
	lifetimeFactor            = 4
	lifetimeLimit, hastyLimit = 10 * time.Minute, 30 * time.Second
	// It also lasts runFactor times as long as the suspect is known to have run. That time is noted at
	// firstMark, and whenever it has doubled. A death is decisive up to one mark after the earlier death's.
	runFactor = 12
	firstMark = 50 * time.Millisecond
	// A death during a control shows that something else kills, so that life counts doubtFactor times.
	doubtFactor = 10
)

// evidence is what a death would show about a suspect.
type evidence struct {
	control  time.Duration // how long the process has lived without it, or 0 if there was no need
	lifetime time.Duration // how long the lane had been at work when that was last noted
	ran      time.Duration // in all of its turns
	mark     time.Duration // the last that ran has passed
}

// advance reports whether the suspect's time has passed another mark.
func (e *evidence) advance() (passed bool) {
	for next := max(2*e.mark, firstMark); e.ran >= next; next *= 2 {
		e.mark, passed = next, true
	}
	return passed
}

// decisive reports whether a death now would convict the suspect.
func (e *evidence) decisive() bool { return e.control > 0 && runFactor*e.mark <= 2*e.control }

// nextControl returns how long the control must be if the process dies now.
func (e *evidence) nextControl() time.Duration {
	return max(runFactor*e.mark, min(lifetimeFactor*e.lifetime, lifetimeLimit))
}

// lifetime returns how long the lane has been at work. It leaves out the time up to the end of a control,
// or else each of several culprits would make the next one's control longer.
func (g *Guard) lifetime() time.Duration {
	return min(time.Since(g.began), time.Since(g.process.controlEnded))
}

// lifetimes returns so many of the lane's lifetimes. A lifetime of more than a second is rounded up
// to whole seconds, so that the notes seldom change.
func (g *Guard) lifetimes(n int, limit time.Duration) time.Duration {
	lifetime := g.lifetime()
	if lifetime > time.Second {
		lifetime = (lifetime + time.Second - 1).Truncate(time.Second)
	}
	return min(time.Duration(n)*lifetime, limit).Truncate(time.Second)
}

// runControl keeps a suspect out of the stream for the length of its control, and reports whether stop
// has let that end. The lanes that are not careful go on meanwhile. The caller must call endControl.
func (p *Process) runControl(stop context.Context, s *suspect) bool {
	g := s.guard
	if !p.await(stop, func() bool { return p.control == nil }) {
		return false
	}
	if p.control = s; !p.await(stop, func() bool { return p.turn == nil }) {
		return false
	}
	p.resumeIntake()
	p.setResting(true)
	defer p.setResting(false)
	defer g.lane.ShowControl(s.Position)()
	length, passed := max(g.notes.Control, shortestControl), false
	g.log(slog.LevelWarn, "a process has died while one message was in hand alone; that waits, to see whether this process lives without it",
		s.Position, slog.Duration("wait", length))
	g.save(stop)
	p.unlocked(func() { passed = syncx.Sleep(stop, length) })
	if p.controlEnded = time.Now(); passed {
		s.control = length
	}
	if passed && !g.mayConvict() {
		g.log(slog.LevelError, "processes die at one message after another, so no more are blamed until one gets through", s.Position)
		p.endControl(s) // the suspects of other lanes go first, since one of them may be that message
	}
	return passed
}

func (p *Process) endControl(s *suspect) {
	if p.control == s {
		p.control = nil
		p.announce()
	}
}
