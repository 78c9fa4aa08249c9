package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream/observe"
)

var errAltered = ConfigError("a step has written to the bytes of the message, so the original is gone; " +
	"have the step write to a copy")

var errBehind = fault.Mark(errors.New("earlier letters are waiting for the endpoint"), fault.Unavailable)

// move is the moving of one element: of one message, or of every member of a batch.
type move struct {
	retrier  *retrier
	decision delegate.Decision
	number   int64 // its place among the moves of its step
	letters  []deadLetter
	left     int           // of the letters, in the last round, because their lanes were lost
	first    [1]deadLetter // room for the usual single letter

	mu         sync.Mutex
	round      int // how often the letters have been sent
	pending    int
	err        error
	recoveries int64        // how many there had been when the letters were last sent
	resent     syncx.Signal // set while the letters are being sent again
	resume     func()       // set while the source's lane is held
}

// deadLetter is the copy of one message that a move sends.
type deadLetter struct {
	root      *Element
	message   alo.Message
	report    func(alo.Outcome, error)
	answered  int // the last round that has its answer
	confirmed bool
}

// move sends the element's messages without waiting. It is settled when all are confirmed.
func (r *retrier) move(d delegate.Decision) {
	m := &move{retrier: r, decision: d}
	m.letters = m.first[:0]
	m.err = Safely(func() (err error) {
		r.el.roots(func(root *Element) {
			if err == nil {
				err = m.write(root)
			}
		})
		return err
	})
	if m.err != nil || len(m.letters) == 0 {
		m.finish(r.seq)
		return
	}
	moves := &r.step.moves
	switch moves.begin(m); {
	case m.behindHeld():
		m.err, m.recoveries = errBehind, -1 // so it is sent as soon as its turn comes
		m.answered()
	case !m.send():
		// The last answer takes it from here.
	case fault.Of(m.err) == fault.Unavailable && (!moves.alone(m) || m.behindHeld()):
		m.answered()
	default:
		// A refusal that is already known is dealt with here, before the lane's next element starts.
		moves.end(m, false)
		m.finish(r.seq)
	}
}

// behindHeld reports whether an outage has failed earlier letters of the lane, which go first.
func (m *move) behindHeld() bool { return m.letters[0].root.lane.heldMoves.Load() > 0 }

// write adds the letter of one message.
func (m *move) write(root *Element) error {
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
	case !root.claimMove():
		// Whoever moved it keeps it unsettled until that move is confirmed.
		return nil
	case !root.intact():
		return errAltered
	}
	letter := delegate.Letter(delegate.Failure{
		Err:      r.failure.Err,
		Step:     r.step.Name,
		Attempts: addSaturated(priorAttempts(*source), r.failures),
		Source:   source,
	}, d.Endpoint.Destination().Topic, d.Delay)
	if d.Transform != nil {
		letter = d.Transform(letter, r.failure.Err)
	}
	m.letters = append(m.letters, deadLetter{root: root, message: letter})
	return nil
}

// send hands the letters to the endpoint, and reports whether all have been answered already.
func (m *move) send() (answered bool) {
	r, endpoint := m.retrier, m.decision.Endpoint
	m.mu.Lock()
	m.round++
	m.pending, m.err, m.recoveries = len(m.letters)+1, nil, r.step.moves.recoveries.Load()
	round := m.round
	m.left = 0
	m.mu.Unlock()
	for i := range m.letters {
		letter := &m.letters[i]
		if letter.root.lane.lost() {
			r.seq.Abandon(letter.root)
			m.left++
			m.count(letter, round, nil)
			continue
		}
		if letter.confirmed { // in an earlier round
			m.count(letter, round, nil)
			continue
		}
		ctx := letter.root.Context()
		if run := r.step.sub.run; len(run.Observers) > 0 {
			to := endpoint.Destination()
			ctx, letter.report = run.begin(ctx, observe.Operation{
				Kind: observe.OperationMove, Step: r.step.Name, System: to.System, Server: to.Server, Topic: to.Topic, Tombstone: letter.message.Value == nil,
			})
		}
		done := func(err error) {
			if m.count(letter, round, err) {
				m.answered()
			}
		}
		if err := Safely(func() error { endpoint.Send(ctx, letter.message, done); return nil }); err != nil {
			done(fault.FromUser(err))
		}
	}
	return m.count(nil, round, nil)
}

// count notes the answer for one letter, or with nil, that all have been handed over. It reports
// whether that was the last thing to wait for. A second answer for a letter is ignored.
func (m *move) count(letter *deadLetter, round int, err error) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if letter != nil {
		if letter.answered >= round {
			return false
		}
		if letter.answered, letter.confirmed = round, err == nil; letter.report != nil {
			reportSent(letter.report, err)
			letter.report = nil
		}
	}
	if m.err == nil && err != nil {
		m.err = fault.Since(m.retrier.step.sub.run.began, fault.FromAdapter(err))
	}
	m.pending--
	return m.pending == 0
}

// answered is called with the last answer, usually on the endpoint's goroutine.
func (m *move) answered() {
	if m.resent != nil {
		m.resent.Raise()
		return
	}
	if fault.Of(m.err) == fault.Unavailable && m.resume == nil {
		// The lane has gone on meanwhile, so it is held at its source.
		l := m.letters[0].root.lane
		resume := l.intake.Suspend()
		l.heldMoves.Add(1)
		m.resume = func() { l.heldMoves.Add(-1); resume() }
	}
	m.retrier.step.moves.end(m, true)
}

// finish settles the element, after waiting out any outage of the endpoint on the given lane.
func (m *move) finish(seq *Sequence) {
	r := m.retrier
	if m.resume != nil && fault.Of(m.err) == fault.Unavailable && !m.takeTurn() {
		return
	}
	if m.resume != nil {
		defer m.resume()
	}
	if fault.Of(m.err) == fault.Unavailable && !m.resend(seq) {
		return
	}
	switch {
	case m.left > 0 && m.left == len(m.letters):
		r.seq.Abandon(r.el)
	case m.err == nil:
		r.log(slog.LevelWarn, "moved a failed element")
		r.el.Settle(alo.Moved, r.failure.Err)
		r.publish(m.decision)
	case r.el.lane.closed.Load():
		r.seq.Abandon(r.el)
	default:
		r.emit(withFurtherError(r.stepError(""), fmt.Errorf("its move was refused: %w", m.err)))
	}
}

// takeTurn is for a held move that comes up in its lane's queue. It reports true if the move is to
// be finished now, and false if it will come up again.
func (m *move) takeTurn() bool {
	moves := &m.retrier.step.moves
	moves.begin(m)
	switch {
	case moves.heldBefore(m):
	case m.recoveries < moves.recoveries.Load():
		// It failed in an outage that has ended since, so it need not wait for a probe.
		if !m.send() {
			return false
		}
	case moves.alone(m):
		moves.end(m, false)
		return true
	}
	moves.end(m, true)
	return false
}

// resend sends the letters again until the endpoint is no longer unavailable. It reports false
// if the lane stopped first, and the element has been left for redelivery.
func (m *move) resend(seq *Sequence) bool {
	r := m.retrier
	step := r.step.moves.stepOf(r.step, m.decision.Endpoint.Destination())
	again := step.newRetrier(seq, r.el, r.failure.Input, &waiter{step: step, seq: seq})
	m.resent = syncx.NewSignal()
	d, ok := again.retry(m.err, func(ctx context.Context) error {
		if !m.send() {
			select {
			case <-m.resent:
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
		r.step.moves.recoveries.Add(1)
	} else {
		again.dispose(d)
	}
	return ok
}
