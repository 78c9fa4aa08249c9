package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// This file has what a send queue does about a refused message and a lost connection.

const (
	// aloneAfter is how many lost connections a message must have been in flight on before it
	// is sent alone. Only then can a hang-up be traced to one message.
	aloneAfter = 2
	// maxHangUps is how often the broker may hang up on a message alone before the message fails.
	maxHangUps = 3
	// maxHangUpsSingledOut replaces maxHangUps for a message that would be blamed if it failed.
	// With the backoff these take some seconds, which outlasts a broker that hangs up to limit the rate.
	maxHangUpsSingledOut = 6
)

func (s *PendingSend) alone() bool { return s.lostConns >= aloneAfter }

// refused returns the marked error for the broker's refusal of s.
func (q *sendQueue) refused(s *PendingSend, why error) error {
	err := fmt.Errorf("%w: %w", broker.ErrRefused, why)
	if r, ok := errors.AsType[*refusal](why); ok && r.code == packets.DisconnectPacketTooLarge {
		err = fmt.Errorf("%w: %w", broker.ErrTooLarge, err)
	}
	if causeOf(why) == topicName && q.suspects.refused(s, topicName) {
		return delegate.BadData(fmt.Errorf("%w, though it takes other topics like this one", err))
	}
	return q.history.classify(s, err)
}

// confirmed notes that the broker has taken s. It returns an error if s had to reach a subscriber
// and did not.
func (q *sendQueue) confirmed(s *PendingSend, now time.Time) error {
	q.problem = nil
	q.history.record(s, now)
	q.suspects.confirmed(s, now)
	if s.hangUps > 0 || s.lostConns > aloneAfter {
		// The broker had hung up on a good message, so there is no culprit to look for.
		for _, waiting := range q.queued {
			waiting.lostConns = 0
		}
	}
	if s.NeedsSubscriber && s.result.NoSubscribers {
		return q.history.classify(s, ErrNoSubscribers)
	}
	return nil
}

// detach takes back what was in flight on a connection that has ended, to be sent again. It reports
// whether the connection did any work.
func (q *sendQueue) detach(why error) (worked bool) {
	q.mu.Lock()
	defer q.unlock()
	again := q.inFlight
	q.conn, q.inFlight = nil, nil
	for _, s := range again {
		s.lostConns, s.result = s.lostConns+1, Result{}
	}
	if len(again) == 1 {
		if err := q.countHangUp(again[0], why); err != nil {
			q.finish(again[0], err)
			again, q.since = nil, time.Now()
		}
	}
	q.queued = append(again, q.queued...)
	return q.answered
}

// countHangUp counts the end of a connection on which s alone was in flight. It returns the marked
// error of s, or nil if s is to be sent again.
func (q *sendQueue) countHangUp(s *PendingSend, why error) error {
	c := causeOf(why)
	if c == transient {
		s.hangUps = 0
		return nil
	}
	s.hangUps++
	switch {
	case c == content:
		return q.refused(s, why)
	case s.hangUps < maxHangUps:
		return nil
	case c != unexplained:
		return q.refused(s, why)
	case s.hangUps < maxHangUpsSingledOut && q.suspects.singledOut(s, c):
		return nil
	case q.suspects.refused(s, c):
		return delegate.BadData(fmt.Errorf("%w: it takes other messages to this topic, but the connection ends "+
			"whenever this one is sent, so it may be too large: %w", broker.ErrRefused, why))
	}
	return delegate.Unavailable(fmt.Errorf("%w: the connection ended each of the %d times that it was sent, "+
		"so the topic may be forbidden, the message too large, or the broker failing: %w", broker.ErrRefused, s.hangUps, why))
}

// report records why messages are not getting through.
func (q *sendQueue) report(problem error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.problem = problem
}

// explain adds to err why messages are not getting through, if that is known.
func (q *sendQueue) explain(err error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.problem == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, q.problem)
}

// interrupted returns the error of a wait that ctx has ended. If the caller's time ran out,
// the broker was too slow, which is not the message's fault.
func (q *sendQueue) interrupted(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return delegate.Unavailable(q.explain(ctx.Err()))
	}
	return ctx.Err()
}
