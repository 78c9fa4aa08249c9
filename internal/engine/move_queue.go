package engine

import (
	"cmp"
	"slices"
	"sync"

	"github.com/aloestream/aloe/internal/fault"
)

// moveQueue has the unfinished moves of one lane, and keeps their order through an outage.
//
// A goroutine drains it, because finishing a move can run user code, which may send again; on a
// client's own callback goroutine that would deadlock.
//
// A move that an outage has failed is held, and so is every later one. Once no move is on its way,
// the first of them probes its endpoint. When that has got through, the others follow without waiting.
type moveQueue struct {
	mu         sync.Mutex
	count      int64   // numbers the moves
	unanswered int     // of those that are on their way
	answered   []*move // these only have to be finished
	held       []*move // by number
	outage     error   // what last failed a move, unless a probe has got through since
	sending    bool    // the drainer is sending a move that was held
	draining   bool
}

// enter numbers a new move, and reports whether it may be sent now. If so, leave must follow.
func (q *moveQueue) enter(m *move) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count++
	if m.number = q.count; len(q.held) > 0 || q.sending {
		q.hold(m)
		return false
	}
	q.unanswered++
	return true
}

// leave notes that a move has its answer. If inline is set, and the answer is a verdict, it leaves
// the move for the caller to finish, and reports true.
func (q *moveQueue) leave(m *move, inline bool) (finish bool) {
	unavailable := fault.Of(m.err) == fault.Unavailable
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unanswered--
	if unavailable {
		q.outage = m.err
		q.hold(m)
	} else if !inline {
		q.answered = append(q.answered, m)
	}
	if !q.draining && (len(q.answered) > 0 || q.heldAreDue()) {
		q.draining = true
		m.step.sub.Go(q.drain)
	}
	return inline && !unavailable
}

// hold puts a move in its place among the held ones, and holds its lanes at the source.
func (q *moveQueue) hold(m *move) {
	if m.resume == nil {
		resumes := map[*Lane]func(){}
		for _, letter := range m.letters {
			if l := letter.root.lane; resumes[l] == nil {
				resumes[l] = l.intake.Suspend()
			}
		}
		m.resume = func() {
			for _, resume := range resumes {
				resume()
			}
		}
	}
	i, _ := slices.BinarySearchFunc(q.held, m.number, func(h *move, n int64) int { return cmp.Compare(h.number, n) })
	q.held = slices.Insert(q.held, i, m)
}

// heldAreDue reports whether the first held move may be sent. A probe waits for the moves that are
// on their way, any of which may be earlier and fail too.
func (q *moveQueue) heldAreDue() bool {
	return len(q.held) > 0 && (q.outage == nil || q.unanswered == 0)
}

func (q *moveQueue) drain() {
	q.mu.Lock()
	for batch := []*move(nil); len(q.answered) > 0 || q.heldAreDue(); {
		if len(q.answered) == 0 {
			q.sendHeld()
			continue
		}
		batch, q.answered = q.answered, batch[:0]
		q.mu.Unlock()
		for _, m := range batch {
			m.finish()
		}
		clear(batch)
		q.mu.Lock()
	}
	q.draining = false
	q.mu.Unlock()
}

// sendHeld sends the first held move. It is called with the queue locked, and unlocks it meanwhile.
func (q *moveQueue) sendHeld() {
	m, outage := q.held[0], q.outage
	q.held[0], q.held, q.sending = nil, q.held[1:], true
	if outage == nil {
		q.unanswered++
		q.mu.Unlock()
		if m.send() {
			q.leave(m, false)
		}
		q.mu.Lock()
	} else {
		q.mu.Unlock()
		over := m.probe(outage)
		if q.mu.Lock(); over {
			q.outage, q.answered = nil, append(q.answered, m)
		}
	}
	q.sending = false
}
