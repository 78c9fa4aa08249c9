package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

// mover has what the moves of one step share.
//
// It finishes them off the goroutine that answers them. Finishing can run user code, which may
// send again; on a client's own callback goroutine that would deadlock. Each lane of the source
// has a queue of its own, so that a move which is held keeps no other lane waiting.
type mover struct {
	recoveries atomic.Int64 // counts the outages that have ended

	mu     sync.Mutex
	count  int64 // numbers the moves
	queues map[*Lane]moveQueue
	steps  map[delegate.Destination]*step
}

// moveQueue has the unfinished moves of one lane.
type moveQueue struct {
	unanswered int
	answered   []*move
	held       []*move // an outage has failed them, or an earlier one
	firstHeld  int64   // the lowest number among those
	draining   bool    // a goroutine is finishing them
}

// heldAreDue reports whether the held moves may be sent again. They wait for the unanswered ones,
// any of which may be earlier and fail too.
func (q moveQueue) heldAreDue() bool { return len(q.held) > 0 && q.unanswered == 0 }

var holdAlways, _ = delegate.NewChain(delegate.Hold())

// stepOf returns the step in which the moves to one endpoint are held.
func (q *mover) stepOf(failed *step, to delegate.Destination) *step {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.steps[to] == nil {
		if q.steps == nil {
			q.steps = map[delegate.Destination]*step{}
		}
		config := failed.StepConfig
		config.Name = fmt.Sprintf("MoveTo(%q)", to.Topic)
		q.steps[to] = config.open(Env{Sub: failed.sub, handlers: []Handler{holdAlways.Decide}})
	}
	return q.steps[to]
}

// begin notes that a move is about to be sent. Each call is followed by one of end.
func (q *mover) begin(m *move) {
	l := m.retrier.el.lane
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queues == nil {
		q.queues = map[*Lane]moveQueue{}
	}
	if m.number == 0 {
		q.count++
		m.number = q.count
	}
	queue := q.queues[l]
	queue.unanswered++
	q.queues[l] = queue
}

// alone reports whether m is the only move of its lane that awaits an answer.
func (q *mover) alone(m *move) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.queues[m.retrier.el.lane].unanswered == 1
}

// heldBefore reports whether an earlier move of m's lane waits in its queue.
func (q *mover) heldBefore(m *move) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.queues[m.retrier.el.lane]
	return len(queue.held) > 0 && queue.firstHeld < m.number
}

// end notes that a move has been answered. If queued is not set, the caller finishes it.
func (q *mover) end(m *move, queued bool) {
	l := m.retrier.el.lane
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.queues[l]
	queue.unanswered--
	if queued && fault.Of(m.err) == fault.Unavailable {
		if len(queue.held) == 0 || m.number < queue.firstHeld {
			queue.firstHeld = m.number
		}
		queue.held = append(queue.held, m)
	} else if queued {
		queue.answered = append(queue.answered, m)
	}
	if !queue.draining && (len(queue.answered) > 0 || queue.heldAreDue()) {
		queue.draining = true
		m.retrier.step.sub.Go(func() { q.drain(l) })
	}
	q.store(l, queue)
}

func (q *mover) store(l *Lane, queue moveQueue) {
	if queue.draining || queue.unanswered > 0 {
		q.queues[l] = queue
	} else {
		delete(q.queues, l)
	}
}

func (q *mover) drain(l *Lane) {
	for batch := q.take(l, nil); len(batch) > 0; batch = q.take(l, batch[:0]) {
		for _, m := range batch {
			m.finish(m.retrier.seq.DetachedChild())
		}
		clear(batch)
	}
}

// take returns the moves to finish next, and keeps spare for later ones.
func (q *mover) take(l *Lane, spare []*move) (batch []*move) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queue := q.queues[l]
	if len(queue.answered) == 0 && queue.heldAreDue() {
		batch, queue.held = queue.held, nil
		slices.SortFunc(batch, func(a, b *move) int { return cmp.Compare(a.number, b.number) })
	} else {
		batch, queue.answered = queue.answered, spare
	}
	queue.draining = len(batch) > 0
	q.store(l, queue)
	return batch
}
