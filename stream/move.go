package stream

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// move is the moving of one element: of one message, or of every member of a batch.
type move struct {
	trouble  *trouble
	decision delegate.Decision

	mu      sync.Mutex
	pending int
	err     error
}

// move sends the element's messages without waiting. It is settled when all are confirmed.
func (t *trouble) move(d delegate.Decision) {
	m := &move{trouble: t, decision: d, pending: 1}
	err := safely(func() (err error) {
		t.st.roots(0, func(root *state, failures int) {
			if err == nil {
				err = m.send(root, failures)
			}
		})
		return err
	})
	// A refusal that is already known is emitted here, before the lane's next element starts.
	if m.confirm(err) {
		m.finish()
	}
}

func (m *move) send(root *state, failures int) error {
	t, d := m.trouble, m.decision
	source := t.failure.Source
	if root != t.st {
		own, ok := root.message()
		if !ok {
			return errors.New("a member of the batch did not come from a broker")
		}
		source = &own
	}
	switch {
	case root.scope.gone():
		t.lane.abandon(root)
		return nil
	case !root.claimMove():
		// Whoever moved it keeps it unsettled until that move is confirmed.
		return nil
	}
	letter := delegate.Letter(delegate.Failure{
		Err:      t.failure.Err,
		Step:     t.step.name,
		Attempts: addSaturated(delegate.PriorAttempts(*source), failures),
		Source:   source,
	}, d.Endpoint.Destination().Topic, d.Delay)
	if d.Transform != nil {
		letter = d.Transform(letter, t.failure.Err)
	}

	ctx, done := root.Context(), m.confirmed
	if r := t.step.sub.run; len(r.observers) > 0 {
		to := d.Endpoint.Destination()
		var report func(alo.Outcome, error)
		if ctx, report = r.begin(ctx, Operation{Kind: OperationMove, Step: t.step.name, System: to.System, Topic: to.Topic}); report != nil {
			done = func(err error) { reportSent(report, err); m.confirmed(err) }
		}
	}
	m.mu.Lock()
	m.pending++
	m.mu.Unlock()
	if err := safely(func() error { d.Endpoint.Send(ctx, letter, done); return nil }); err != nil {
		done(err)
	}
	return nil
}

// confirm counts one answer, and reports whether it was the last.
func (m *move) confirm(err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil {
		m.err = err
	}
	m.pending--
	return m.pending == 0
}

func (m *move) confirmed(err error) {
	if m.confirm(err) {
		m.trouble.step.moves.add(m)
	}
}

func (m *move) finish() {
	t := m.trouble
	switch {
	case m.err == nil:
		t.log(slog.LevelWarn, "moved a failed element")
		t.st.Settle(alo.Moved, t.failure.Err)
		t.published(m.decision)
	case t.st.scope.closed.Load():
		t.lane.abandon(t.st)
	default:
		t.emit(aggravate(t.error(""), fmt.Errorf("its move was refused: %w", m.err)))
	}
}

// completions finishes moves off the goroutine that confirms them. Finishing can run user
// code, which may send again; on a client's own callback goroutine that would deadlock.
type completions struct {
	mu       sync.Mutex
	queue    []*move
	draining bool
}

func (c *completions) add(m *move) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, m)
	if !c.draining {
		c.draining = true
		m.trouble.step.sub.spawn(c.drain)
	}
}

func (c *completions) drain() {
	var batch []*move
	for {
		c.mu.Lock()
		batch, c.queue = c.queue, batch[:0]
		c.draining = len(batch) > 0
		c.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, m := range batch {
			m.finish()
		}
		clear(batch)
	}
}
