package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

var errAltered = configError("a step has written to the bytes of the message, so the original is gone; " +
	"have the step write to a copy")

// move is the moving of one element: of one message, or of every member of a batch.
type move struct {
	trouble  *trouble
	decision delegate.Decision
	letters  []deadLetter
	first    [1]deadLetter // room for the usual single letter

	mu      sync.Mutex
	pending int
	err     error
	outages int64  // how many had ended when the letters were last sent
	waiter  signal // set while the letters are being sent again
	resume  func() // set while the source's lane is held
}

// deadLetter is the copy of one message that a move sends.
type deadLetter struct {
	root    *state
	message alo.Message
}

// move sends the element's messages without waiting. It is settled when all are confirmed.
func (t *trouble) move(d delegate.Decision) {
	m := &move{trouble: t, decision: d}
	m.letters = m.first[:0]
	m.err = safely(func() (err error) {
		t.st.roots(func(root *state) {
			if err == nil {
				err = m.write(root)
			}
		})
		return err
	})
	// A refusal that is already known is dealt with here, before the lane's next element starts.
	if m.err != nil || m.send() {
		m.finish(t.lane)
	}
}

// write adds the letter of one message.
func (m *move) write(root *state) error {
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
	case !root.intact():
		return errAltered
	}
	letter := delegate.Letter(delegate.Failure{
		Err:      t.failure.Err,
		Step:     t.step.name,
		Attempts: addSaturated(delegate.PriorAttempts(*source), t.failures),
		Source:   source,
	}, d.Endpoint.Destination().Topic, d.Delay)
	if d.Transform != nil {
		letter = d.Transform(letter, t.failure.Err)
	}
	m.letters = append(m.letters, deadLetter{root, letter})
	return nil
}

// send hands the letters to the endpoint, and reports whether all have been answered already.
func (m *move) send() (answered bool) {
	t, endpoint := m.trouble, m.decision.Endpoint
	m.pending, m.err, m.outages = len(m.letters)+1, nil, t.step.moves.outages.Load()
	for _, letter := range m.letters {
		if letter.root.scope.gone() {
			t.lane.abandon(letter.root)
			m.count(nil)
			continue
		}
		ctx, done := letter.root.Context(), m.answered
		if r := t.step.sub.run; len(r.observers) > 0 {
			to := endpoint.Destination()
			var report func(alo.Outcome, error)
			if ctx, report = r.begin(ctx, Operation{Kind: OperationMove, Step: t.step.name, System: to.System, Topic: to.Topic}); report != nil {
				done = func(err error) { reportSent(report, err); m.answered(err) }
			}
		}
		if err := safely(func() error { endpoint.Send(ctx, letter.message, done); return nil }); err != nil {
			done(fault.FromUser(err))
		}
	}
	return m.count(nil)
}

// count notes one answer, and reports whether it was the last.
func (m *move) count(err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil && err != nil {
		m.err = fault.Since(m.trouble.step.sub.run.began, fault.FromAdapter(err))
	}
	m.pending--
	return m.pending == 0
}

// answered is called by the endpoint.
func (m *move) answered(err error) {
	switch {
	case !m.count(err):
	case m.waiter != nil:
		m.waiter.raise()
	default:
		if fault.Of(m.err) == fault.Unavailable && m.resume == nil {
			// The lane has gone on meanwhile, so it is held at its source.
			m.resume = m.letters[0].root.scope.intake.suspend()
		}
		m.trouble.step.moves.add(m)
	}
}

// finish settles the element, after waiting out any outage of the endpoint on the given lane.
func (m *move) finish(l *lane) {
	t := m.trouble
	// It failed in an outage that has ended since, so it need not wait for a probe.
	if fault.Of(m.err) == fault.Unavailable && m.outages < t.step.moves.outages.Load() && !m.send() {
		return
	}
	if m.resume != nil {
		defer m.resume()
	}
	if fault.Of(m.err) == fault.Unavailable && !m.outlast(l) {
		return
	}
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

// outlast sends the letters again until the endpoint is no longer unavailable. It reports false
// if the lane stopped first, and the element has been left for redelivery.
func (m *move) outlast(l *lane) bool {
	t := m.trouble
	step := t.step.moves.stepOf(t.step, m.decision.Endpoint.Destination())
	again := step.trouble(l, t.st, t.failure.Input, &waiter{step: step, lane: l})
	m.waiter = newSignal()
	d, ok := again.retry(m.err, func(ctx context.Context) error {
		if !m.send() {
			select {
			case <-m.waiter:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if fault.Of(m.err) == fault.Unavailable {
			return m.err
		}
		return nil
	})
	if ok {
		t.step.moves.outages.Add(1)
	} else {
		again.dispose(d)
	}
	return ok
}
