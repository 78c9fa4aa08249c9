package engine

import (
	"container/list"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/internal/syncx"
)

const (
	// relapseDivisor shortens the wait for a hold's first probe while elements are held aside. The
	// failure that began the hold is then most likely one more of their kind, and no outage.
	relapseDivisor = 20
	// A round has one more probe for each membersPerProbe waiting elements, up to maxRound.
	membersPerProbe = 64
	maxRound        = 3
	// relapseRound is the size of a hold's first relapseRounds rounds while elements are held aside.
	relapseRound  = 16
	relapseRounds = 4
)

// gate says whether one step may be called, and has its holds.
type gate struct {
	// shut is set while stepHold is, and from a RetryAfter until somebody sees that it has passed.
	shut atomic.Bool

	mu sync.Mutex
	// stepHold stops every element that reaches the step.
	stepHold *hold
	// outlierHold holds the outliers: elements that went on failing after another had succeeded.
	// They are probed in the same way, but stop nothing else. Otherwise one poison element
	// would stop the step again after every release.
	outlierHold *hold
	notBefore   time.Time // of the next call
	arrivals    int64
}

// hold is one period in which waiting elements take turns to probe a step. The gate's mutex
// guards it.
//
// Any number of them may be poison that looks like an outage, and they may be anywhere in the
// queue. So when many are waiting, the probes come in rounds, one directly after another, and
// each is chosen in a different way.
type hold struct {
	aside   bool
	since   time.Time
	over    chan struct{}
	members list.List // of *waiter, first the one that has waited longest for a turn
	prober  *waiter   // has the turn
	timer   *time.Timer
	rounds  int // that have failed
	probes  int // that have failed in the present round
}

func (g *gate) slot(aside bool) **hold {
	if aside {
		return &g.outlierHold
	}
	return &g.stepHold
}

// throttle keeps the step from being called for d.
func (g *gate) throttle(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if until := time.Now().Add(d); until.After(g.notBefore) {
		g.notBefore = until
	}
	g.shut.Store(true)
}

// begin makes w a member of the hold that its failure calls for. It reports whether that is new.
func (g *gate) begin(w *waiter, firstProbe time.Duration) (began bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	slot := g.slot(w.outlier)
	if began = *slot == nil; began {
		if g.outlierHold != nil {
			firstProbe /= relapseDivisor
		}
		*slot = &hold{aside: w.outlier, since: time.Now(), over: make(chan struct{})}
		g.schedule(*slot, firstProbe)
		g.shut.Store(g.shut.Load() || !w.outlier)
	}
	g.move(w, *slot)
	return began
}

// admit returns the hold that w must wait in, or else how long it must wait before a call.
func (g *gate) admit(w *waiter) (_ *hold, wait time.Duration) {
	if w.hold == nil && !g.shut.Load() {
		return nil, 0
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.hold == nil && g.stepHold != nil {
		g.move(w, g.stepHold)
	}
	wait = max(time.Until(g.notBefore), 0)
	g.shut.Store(g.stepHold != nil || wait > 0)
	return w.hold, wait
}

// schedule gives out the hold's next turn after d.
func (g *gate) schedule(h *hold, d time.Duration) {
	throttled := time.Until(g.notBefore)
	if h.aside {
		// An outlier that asks for a pause at every probe must leave the others time to work.
		throttled += max(throttled, 0)
	}
	h.prober = nil
	h.timer = time.AfterFunc(max(d, throttled), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		switch {
		case *g.slot(h.aside) != h:
		case time.Now().Before(g.notBefore):
			g.schedule(h, 0)
		default:
			h.prober = h.next()
			h.members.MoveToBack(h.prober.member)
			h.prober.turn.Raise()
		}
	})
}

// next returns the member whose turn it is.
func (h *hold) next() *waiter {
	var better func(w, than *waiter) bool
	switch seen := 0; {
	case h.probes == 0 && h.rounds%2 == 1: // the one that has waited longest, so that each gets a turn
		return h.members.Front().Value.(*waiter)
	case h.probes == 0: // the newest of those that have failed least
		better = func(w, than *waiter) bool {
			return w.refusals < than.refusals || w.refusals == than.refusals && w.arrival > than.arrival
		}
	case h.probes == 1: // the newest, which is the least likely to be like those that began the hold
		better = func(w, than *waiter) bool { return w.arrival > than.arrival }
	default: // any, with equal chances
		better = func(_, _ *waiter) bool { seen++; return rand.N(seen) == 0 }
	}
	next := h.members.Front().Value.(*waiter)
	for e := h.members.Front(); e != nil; e = e.Next() {
		if w := e.Value.(*waiter); better(w, next) {
			next = w
		}
	}
	return next
}

// failed counts a failed attempt of w.
func (g *gate) failed(w *waiter) {
	if w.hold == nil { // so nobody else looks at it
		w.refusals++
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.refusals++; !w.probing {
		return
	}
	h := w.hold
	size := min(1+h.members.Len()/membersPerProbe, maxRound)
	if !h.aside && g.outlierHold != nil && h.rounds < relapseRounds {
		size = min(h.members.Len(), relapseRound)
	}
	if h.probes++; h.probes >= size {
		h.rounds, h.probes = h.rounds+1, 0
	}
}

func (g *gate) rounds(h *hold) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return h.rounds
}

// passTurn ends w's probe. If that ends a round, the next begins after d.
func (g *gate) passTurn(w *waiter, d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.hold.probes > 0 {
		d = 0
	}
	if *g.slot(w.hold.aside) == w.hold {
		g.schedule(w.hold, d)
	}
}

// succeeded ends the hold that w has probed, and reports whether it was still on. An outlier's
// success shows that the step works, and so ends the other hold too.
func (g *gate) succeeded(w *waiter) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	on := g.release(w.hold)
	if g.stepHold != nil && w.hold.aside {
		g.release(g.stepHold)
	}
	return on
}

func (g *gate) quit(w *waiter) {
	if w.hold != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.move(w, nil)
	}
}

// move changes w's membership. A hold ends with its last member, having nobody to probe with.
func (g *gate) move(w *waiter, to *hold) {
	if from := w.hold; from != nil {
		if from.members.Remove(w.member); from.members.Len() == 0 {
			g.release(from)
		} else if from.prober == w && *g.slot(from.aside) == from {
			g.schedule(from, 0)
		}
	}
	if w.hold, w.probing = to, false; to != nil {
		if w.arrival == 0 {
			g.arrivals++
			w.arrival = g.arrivals
		}
		w.member, w.turn = to.members.PushBack(w), syncx.NewSignal()
	}
	w.step.sub.run.monitor.held(w, to)
}

// release ends a hold, and reports whether it was still on.
func (g *gate) release(h *hold) bool {
	slot := g.slot(h.aside)
	if *slot != h {
		return false
	}
	*slot = nil
	h.timer.Stop()
	close(h.over)
	g.shut.Store(g.stepHold != nil || time.Now().Before(g.notBefore))
	return true
}
