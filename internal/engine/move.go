package engine

import (
	"cmp"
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

// move is the moving of one element: of one message, or of every member of a batch. Moves are reused.
type move struct {
	mu    sync.Mutex
	round int // numbers the sends of the letters, over all uses, so that a late second answer is not taken for another's
	moveData
}

type moveData struct {
	failed
	decision delegate.Decision
	number   int64 // its place among the moves of its lane
	letters  []deadLetter
	left     int           // of the letters, in the last round, because their lanes were lost
	first    [1]deadLetter // room for the usual single letter

	pending int // the mutex guards this and err
	err     error
	probed  syncx.Signal // set once the move probes its endpoint
	resume  func()       // set while the source's lane is held
}

var moves = sync.Pool{New: func() any { return new(move) }}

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
	m := moves.Get().(*move)
	m.failed, m.decision, m.letters = r.failed, d, m.first[:0]
	m.err = Safely(func() (err error) {
		r.el.roots(func(root *Element) {
			if err == nil {
				err = m.write(root, r.failures)
			}
		})
		return err
	})
	// A verdict that is already known is dealt with here, before the lane's next element starts.
	if q := &r.el.lane.moves; m.err != nil || len(m.letters) == 0 || q.enter(m) && m.send() && q.leave(m, true) {
		m.finish()
	}
}

// write adds the letter of one message.
func (m *move) write(root *Element, failures int) error {
	d, source := &m.decision, m.failure.Source
	if root != m.el {
		own, ok := root.message()
		if !ok {
			return errors.New("a member of the batch did not come from a broker")
		}
		source = &own
	}
	switch {
	case !root.claimMove(m.failure.Err):
		// Whoever moved it keeps it unsettled until that move is confirmed.
		return nil
	case !root.intact():
		return errAltered
	}
	letter := delegate.Letter(delegate.Failure{
		Err:      m.failure.Err,
		Step:     m.step.Name,
		Attempts: addSaturated(priorAttempts(*source), failures),
		Source:   source,
	}, d.Endpoint.Destination().Topic, d.Delay)
	if d.Transform != nil {
		letter = d.Transform(letter, m.failure.Err)
	}
	m.letters = append(m.letters, deadLetter{root: root, message: letter})
	return nil
}

// send hands the letters to the endpoint, and reports whether all have been answered already.
func (m *move) send() (answered bool) {
	endpoint := m.decision.Endpoint
	m.mu.Lock()
	m.round++
	m.pending, m.left, m.err = len(m.letters)+1, 0, nil
	round := m.round
	m.mu.Unlock()
	for i := range m.letters {
		letter := &m.letters[i]
		if letter.root.lane.lost() {
			m.seq.Abandon(letter.root)
			m.left++
			m.count(letter, round, nil)
			continue
		}
		if letter.confirmed { // in an earlier round
			m.count(letter, round, nil)
			continue
		}
		ctx := letter.root.Context()
		if len(m.step.sub.run.Observers) > 0 {
			to := endpoint.Destination()
			ctx, letter.report = m.step.beginSend(ctx, observe.OperationMove, &address{
				System: to.System, Server: to.Server, Topic: to.Topic, Tombstone: letter.message.Value == nil,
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
		if round != m.round || letter.answered == round {
			return false
		}
		if letter.answered, letter.confirmed = round, err == nil; letter.report != nil {
			reportSent(letter.report, err)
			letter.report = nil
		}
	}
	if m.err == nil && err != nil {
		m.err = fault.Since(m.step.sub.run.began, fault.FromAdapter(err))
	}
	m.pending--
	return m.pending == 0
}

// answered is called with the last answer, usually on the endpoint's goroutine.
func (m *move) answered() {
	if m.probed != nil {
		m.probed.Raise()
	} else {
		m.el.lane.moves.leave(m, false)
	}
}

// finish settles the element, now that the endpoint has given its verdict.
func (m *move) finish() {
	defer m.release()
	switch {
	case m.left > 0 && m.left == len(m.letters):
		m.seq.Abandon(m.el)
	case m.err == nil:
		m.step.sub.run.log.Log(m.el.Context(), slog.LevelWarn, "moved a failed element", func() []slog.Attr {
			return append(m.attrs(), slog.String("to", m.decision.Endpoint.Destination().Topic))
		})
		for _, letter := range m.letters {
			if letter.root != m.el { // it may stay unsettled for another child
				letter.root.word.Or(letteredBit)
			}
		}
		m.el.Settle(alo.Moved, m.failure.Err)
		m.publish(m.decision)
	case m.el.lane.closed.Load():
		m.seq.Abandon(m.el)
	default:
		m.emit(withFurtherError(m.stepError(""), fmt.Errorf("its move was refused: %w", m.err)))
	}
}

// release lets the lane go on, and keeps a finished move for its next use.
func (m *move) release() {
	if m.resume != nil {
		m.resume()
	}
	m.mu.Lock()
	m.round++
	m.moveData = moveData{}
	m.mu.Unlock()
	moves.Put(m)
}

// probe sends the letters until the endpoint is no longer unavailable. outage is what an earlier
// move failed with. It reports false if the lane stopped first, and the element has been left for redelivery.
func (m *move) probe(outage error) bool {
	again := m.step.moveStep(m.decision.Endpoint.Destination()).newRetrier(m.seq.DetachedChild(), m.el, m.failure.Input)
	m.probed = syncx.NewSignal()
	d, ok := again.retry(cmp.Or(m.err, outage), func(ctx context.Context) error {
		if !m.send() {
			select {
			case <-m.probed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if fault.Of(m.err) == fault.Unavailable {
			return m.err
		}
		return nil
	})
	if !ok {
		again.dispose(d)
		m.resume()
	}
	return ok
}

var holdAlways, _ = delegate.NewChain(delegate.Hold())

// moveStep returns the step in which this step's moves to one endpoint are held.
func (s *step) moveStep(to delegate.Destination) *step {
	config := s.StepConfig
	config.Name = fmt.Sprintf("MoveTo(%q)", to.Topic)
	held, _ := s.moveSteps.LoadOrStore(to, config.open(Env{Sub: s.sub, handlers: []Handler{holdAlways.Decide}}))
	return held.(*step)
}
