package engine

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/delegate"
)

// mover has what the moves of one step share.
//
// It finishes them off the goroutine that answers them. Finishing can run user code, which may
// send again; on a client's own callback goroutine that would deadlock. Each lane of the source
// has a queue of its own, so that a move which is held keeps no other lane waiting.
type mover struct {
	recoveries atomic.Int64 // counts the outages that have ended

	mu     sync.Mutex
	queues map[*Lane][]*move // has a key while a goroutine is working on that queue
	steps  map[delegate.Destination]*step
}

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

func (q *mover) add(m *move) {
	l := m.retrier.el.lane
	q.mu.Lock()
	defer q.mu.Unlock()
	queue, draining := q.queues[l]
	if q.queues == nil {
		q.queues = map[*Lane][]*move{}
	}
	q.queues[l] = append(queue, m)
	if !draining {
		m.retrier.step.sub.Go(func() { q.drain(l) })
	}
}

func (q *mover) drain(l *Lane) {
	var batch []*move
	for {
		q.mu.Lock()
		batch, q.queues[l] = q.queues[l], batch[:0]
		if len(batch) == 0 {
			delete(q.queues, l)
			q.mu.Unlock()
			return
		}
		q.mu.Unlock()
		for _, m := range batch {
			m.finish(m.retrier.seq.DetachedChild())
		}
		clear(batch)
	}
}
