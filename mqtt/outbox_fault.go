package mqtt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/delegate"
)

// This file has what an outbox does about a refused message and a lost connection.

const (
	// aloneAfter is how many lost connections a message must have been in flight on before it
	// travels alone, so that the one that the broker hangs up on stands out.
	aloneAfter = 2
	// maxStrikes is how often the broker may hang up on a message alone before the message fails.
	maxStrikes = 3
	// maxStrikesSingledOut replaces maxStrikes where failing means that the message is blamed.
	// With the backoff it takes some seconds, which outlasts a limit on the rate.
	maxStrikesSingledOut = 6
)

func (f *flight) alone() bool { return f.losses >= aloneAfter }

// refused returns the marked error for the broker's refusal of f.
func (o *outbox) refused(f *flight, why error) error {
	err := fmt.Errorf("%w: %w", ErrRefused, why)
	if r, ok := errors.AsType[*refusal](why); ok && r.code == packets.DisconnectPacketTooLarge {
		err = fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	if causeOf(why) == topicName && o.suspects.refused(f, topicName) {
		return delegate.BadData(fmt.Errorf("%w, though it takes other topics like this one", err))
	}
	return o.history.classify(f, err)
}

// confirmed notes that the broker has taken f. It returns an error if f had to reach a subscriber
// and did not.
func (o *outbox) confirmed(f *flight, now time.Time) error {
	o.problem = nil
	o.history.record(f, now)
	o.suspects.confirmed(f, now)
	if f.strikes > 0 || f.losses > aloneAfter {
		// The broker had hung up on a good message, so there is no culprit to look for.
		for _, waiting := range o.queued {
			waiting.losses = 0
		}
	}
	if f.needsSubscriber && f.result.NoSubscribers {
		return o.history.classify(f, ErrNoSubscribers)
	}
	return nil
}

// detach takes back what was in flight on a link that has ended, to be sent again. It reports
// whether the link did any work.
func (o *outbox) detach(why error) (worked bool) {
	o.mu.Lock()
	defer o.unlock()
	again := o.flying
	o.link, o.flying = nil, nil
	for _, f := range again {
		f.losses, f.result = f.losses+1, Result{}
	}
	if len(again) == 1 {
		if err := o.strike(again[0], why); err != nil {
			o.land(again[0], err)
			again, o.since = nil, time.Now()
		}
	}
	o.queued = append(again, o.queued...)
	return o.answered
}

// strike counts the end of a connection on which f alone was in flight. It returns the marked
// error of f, or nil if f is to be sent again.
func (o *outbox) strike(f *flight, why error) error {
	c := causeOf(why)
	if c == transient {
		f.strikes = 0
		return nil
	}
	f.strikes++
	switch {
	case c == content:
		return o.refused(f, why)
	case f.strikes < maxStrikes:
		return nil
	case c != unexplained:
		return o.refused(f, why)
	case f.strikes < maxStrikesSingledOut && o.suspects.singledOut(f, c):
		return nil
	case o.suspects.refused(f, c):
		return delegate.BadData(fmt.Errorf("%w: it takes other messages to this topic, but the connection ends "+
			"whenever this one is sent, so it may be too large: %w", ErrRefused, why))
	}
	return delegate.Unavailable(fmt.Errorf("%w: the connection ended each of the %d times that it was sent, "+
		"so the topic may be forbidden, the message too large, or the broker failing: %w", ErrRefused, f.strikes, why))
}

// report records why messages are not getting through.
func (o *outbox) report(problem error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.problem = problem
}

// explain adds to err why messages are not getting through, if that is known.
func (o *outbox) explain(err error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.problem == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, o.problem)
}

// interrupted returns the error of a wait that ctx has ended. If the caller's time ran out,
// the broker was too slow, which is not the message's fault.
func (o *outbox) interrupted(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return delegate.Unavailable(o.explain(ctx.Err()))
	}
	return ctx.Err()
}
