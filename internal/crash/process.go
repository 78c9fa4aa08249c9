package crash

import (
	"container/list"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// thisProcess has the guards of all streams, since a crash takes them all.
var thisProcess = newProcess()

type processKey struct{}

// Of returns the process of the streams that run under ctx.
func Of(ctx context.Context) *Process {
	if p, ok := ctx.Value(processKey{}).(*Process); ok {
		return p
	}
	return thisProcess
}

// Apart returns a context under which streams count as a process of their own.
func Apart(ctx context.Context) context.Context {
	return context.WithValue(ctx, processKey{}, newProcess())
}

// Process is the guards that die together. While any of them is careful, it is the turnstile of all their runs.
type Process struct {
	name uint32 // its Owner in notes

	mu      sync.Mutex
	changed chan struct{} // closes when the state changes; nil while nobody waits
	guards  map[*Guard]struct{}
	careful int // how many of the guards need the turnstile

	suspects map[*engine.Element]*suspect // by their unsettled roots
	// bystanders counts the attempts under way of all other elements, by their first roots.
	bystanders map[*engine.Element]int

	turn         *turn
	queue        list.List // of those that wait for a turn
	turnEnded    time.Time
	control      *suspect // the one that is waiting out its control; no other gets a turn meanwhile
	controlEnded time.Time
	// resting is set while the runs are not diverted because of a control. uncounted is set from then
	// until the next drain, since bystanders lacks the attempts that began meanwhile.
	resting, uncounted bool
}

func newProcess() *Process {
	return &Process{
		name: 1 + rand.Uint32N(math.MaxUint32), guards: map[*Guard]struct{}{},
		suspects: map[*engine.Element]*suspect{}, bystanders: map[*engine.Element]int{},
	}
}

// Enter implements engine.Turnstile. A suspect needs the turn, and any other element waits while a suspect has it.
func (p *Process) Enter(stop context.Context, el *engine.Element, route engine.RouteID) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, root := p.identify(el)
	if s != nil {
		t := p.takeTurn(stop, s, false)
		if t == nil {
			return nil
		}
		s.attempts++
		if s.route != route {
			if s.route = route; s.decisive() {
				s.guard.save(stop)
			}
		}
		return func() {
			p.change(func() {
				s.attempts--
				t.leave()
			})
		}
	}
	// An attempt may lie within another of the same element, which the turn would be waiting for.
	if !p.await(stop, func() bool { return p.turn == nil || !p.turn.alone || p.bystanders[root] > 0 }) {
		return nil
	}
	attempts := p.bystanders
	attempts[root]++
	return func() {
		p.change(func() {
			if attempts[root]--; attempts[root] == 0 {
				delete(attempts, root)
			}
		})
	}
}

// Park implements engine.Turnstile. A suspect that waits gives up its turn, so that the others
// go on, and so that it is not blamed for a death meanwhile.
func (p *Process) Park(el *engine.Element) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s, _ := p.identify(el); s != nil && p.turn != nil && p.turn.suspect == s {
		p.turn.yielded = true
		p.announce()
	}
}

// identify returns the element's first root, and the suspect that all of it comes from. That is nil for
// a batch of several messages, since a death could not be blamed on any one.
func (p *Process) identify(el *engine.Element) (s *suspect, first *engine.Element) {
	el.Roots(func(root *engine.Element) {
		if first == nil {
			s, first = p.suspects[root], root
		} else if p.suspects[root] != s {
			s = nil
		}
	})
	return s, first
}

// setCareful notes whether a guard needs the turnstile.
func (p *Process) setCareful(g *Guard, needed bool) {
	if g.needsTurnstile == needed {
		return
	}
	if g.needsTurnstile = needed; needed {
		p.careful++
	} else if p.careful--; p.careful == 0 {
		p.resumeIntake()
	}
	for g := range p.guards {
		g.followProcess()
	}
}

// setResting lets the runs go at full speed for a control, or ends that.
func (p *Process) setResting(on bool) {
	p.resting, p.uncounted = on, true
	for g := range p.guards {
		if g.undivert == nil {
			g.stragglers = 0
		}
		g.followProcess()
	}
}

// suspendIntake keeps new messages out of every lane but one, so that none joins a suspect's batch or
// queues ahead of it.
func (p *Process) suspendIntake(except *Guard) {
	for g := range p.guards {
		g.suspend(g != except)
	}
}

func (p *Process) resumeIntake() {
	for g := range p.guards {
		g.suspend(false)
	}
}

// drain flushes the guards' lanes, and waits until they have nothing in flight. When nothing has finished
// for the length of patience, the rest count as stragglers, which no later drain waits for.
func (p *Process) drain(stop context.Context, patience time.Duration, guards ...*Guard) {
	least, moved := int64(math.MaxInt64), time.Now()
	for pause := shortestPoll; stop.Err() == nil; pause = min(2*pause, longestPoll) {
		var left int64
		var busy []*Guard
		for _, g := range guards {
			n := g.lane.InFlight()
			if g.stragglers = min(g.stragglers, n); n > g.stragglers {
				left, busy = left+n-g.stragglers, append(busy, g)
			}
		}
		if left < least {
			least, moved = left, time.Now()
		}
		if left == 0 || time.Since(moved) >= patience {
			for _, g := range busy {
				g.stragglers = g.lane.InFlight()
			}
			return
		}
		p.unlocked(func() {
			for _, g := range busy {
				g.lane.Flush()
			}
			syncx.Sleep(stop, pause)
		})
	}
}

// change runs f under the mutex, and wakes those who wait.
func (p *Process) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.announce()
}

func (p *Process) announce() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// await reports whether ready came to hold before ctx ended. The caller holds the mutex, which is released for the wait.
func (p *Process) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		if !p.awaitChange(ctx) {
			return false
		}
	}
	return true
}

func (p *Process) awaitChange(ctx context.Context) bool {
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	changed := p.changed
	p.unlocked(func() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	})
	return ctx.Err() == nil
}

// unlocked runs f without the mutex, which the caller holds.
func (p *Process) unlocked(f func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	f()
}
