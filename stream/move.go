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
	retrier  *retrier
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
	root    *element
	message alo.Message
}

// move sends the element's messages without waiting. It is settled when all are confirmed.
func (r *retrier) move(d delegate.Decision) {
	m := &move{retrier: r, decision: d}
	m.letters = m.first[:0]
	m.err = safely(func() (err error) {
		r.el.roots(func(root *element) {
			if err == nil {
				err = m.write(root)
			}
		})
		return err
	})
	// A refusal that is already known is dealt with here, before the lane's next element starts.
	if m.err != nil || m.send() {
		m.finish(r.seq)
	}
}

// write adds the letter of one message.
func (m *move) write(root *element) error {
	r, d := m.retrier, m.decision
	source := r.failure.Source
	if root != r.el {
		own, ok := root.message()
		if !ok {
			return errors.New("a member of the batch did not come from a broker")
		}
		source = &own
	}
	switch {
	case root.lane.gone():
		r.seq.abandon(root)
		return nil
	case !root.claimMove():
		// Whoever moved it keeps it unsettled until that move is confirmed.
		return nil
	case !root.intact():
		return errAltered
	}
	letter := delegate.Letter(delegate.Failure{
		Err:      r.failure.Err,
		Step:     r.step.name,
		Attempts: addSaturated(delegate.PriorAttempts(*source), r.failures),
		Source:   source,
	}, d.Endpoint.Destination().Topic, d.Delay)
	if d.Transform != nil {
		letter = d.Transform(letter, r.failure.Err)
	}
	m.letters = append(m.letters, deadLetter{root, letter})
	return nil
}

// send hands the letters to the endpoint, and reports whether all have been answered already.
func (m *move) send() (answered bool) {
	r, endpoint := m.retrier, m.decision.Endpoint
	m.pending, m.err, m.outages = len(m.letters)+1, nil, r.step.moves.outages.Load()
	for _, letter := range m.letters {
		if letter.root.lane.gone() {
			r.seq.abandon(letter.root)
			m.count(nil)
			continue
		}
		ctx, done := letter.root.Context(), m.answered
		if run := r.step.sub.run; len(run.observers) > 0 {
			to := endpoint.Destination()
			var report func(alo.Outcome, error)
			if ctx, report = run.begin(ctx, Operation{Kind: OperationMove, Step: r.step.name, System: to.System, Topic: to.Topic}); report != nil {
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
		m.err = fault.Since(m.retrier.step.sub.run.began, fault.FromAdapter(err))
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
			m.resume = m.letters[0].root.lane.intake.suspend()
		}
		m.retrier.step.moves.add(m)
	}
}

// finish settles the element, after waiting out any outage of the endpoint on the given lane.
func (m *move) finish(seq *sequence) {
	r := m.retrier
	// It failed in an outage that has ended since, so it need not wait for a probe.
	if fault.Of(m.err) == fault.Unavailable && m.outages < r.step.moves.outages.Load() && !m.send() {
		return
	}
	if m.resume != nil {
		defer m.resume()
	}
	if fault.Of(m.err) == fault.Unavailable && !m.resend(seq) {
		return
	}
	switch {
	case m.err == nil:
		r.log(slog.LevelWarn, "moved a failed element")
		r.el.Settle(alo.Moved, r.failure.Err)
		r.publish(m.decision)
	case r.el.lane.closed.Load():
		r.seq.abandon(r.el)
	default:
		r.emit(withFurtherError(r.stepError(""), fmt.Errorf("its move was refused: %w", m.err)))
	}
}

// resend sends the letters again until the endpoint is no longer unavailable. It reports false
// if the lane stopped first, and the element has been left for redelivery.
func (m *move) resend(seq *sequence) bool {
	r := m.retrier
	step := r.step.moves.stepOf(r.step, m.decision.Endpoint.Destination())
	again := step.newRetrier(seq, r.el, r.failure.Input, &waiter{step: step, seq: seq})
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
		r.step.moves.outages.Add(1)
	} else {
		again.dispose(d)
	}
	return ok
}
