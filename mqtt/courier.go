package mqtt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
)

// courier is the goroutine behind a sender. It connects when there is something to send or
// to check, and gives up on messages that have waited too long.
type courier struct {
	server *server
	outbox *outbox
	checks chan chan<- error
	// clientID is the same for every connection, so that the broker ends the one before.
	// Otherwise messages that were held up in it could arrive after newer ones.
	clientID string

	link        *link
	linkedAt    time.Time
	loggedIn    time.Time // when the last link ended, until which the credentials worked
	unreachable bool      // the last attempt to connect failed
	backoff     backoff
	nextDial    time.Time
	checking    []chan<- error // they get the outcome of the next attempt to connect
}

// senderSuffix makes a client ID that no other client has.
func senderSuffix() string { return "-s" + rand.Text()[:10] }

// run works until closing ends and the outbox is empty.
func (c *courier) run(closing context.Context) {
	defer c.finish()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for stop := closing.Done(); ; {
		waited, busy := c.outbox.waited()
		wait := c.server.SendTimeout - waited
		switch {
		case closing.Err() != nil && (!busy || c.link == nil && c.backoff.last > time.Second):
			return
		case wait <= 0:
			c.expire()
			continue
		case c.link == nil && (busy || len(c.checking) > 0):
			if wait = min(wait, time.Until(c.nextDial)); wait <= 0 {
				c.dial(closing, c.server.SendTimeout-waited, busy)
				continue
			}
		}
		var lost <-chan struct{}
		if c.link != nil {
			lost = c.link.alive.Done()
		}
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-c.outbox.wake:
		case <-stop:
			stop = nil
		case <-lost:
			c.drop()
		case answer := <-c.checks:
			if c.link != nil && c.link.alive.Err() == nil {
				answer <- nil
			} else {
				c.checking = append(c.checking, answer)
			}
		}
	}
}

// dial makes one attempt to connect. Closing cuts it short only if no message needs it.
func (c *courier) dial(closing context.Context, patience time.Duration, busy bool) {
	ctx := closing
	if busy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(closing), patience)
		defer cancel()
	}
	l, err := c.server.connect(ctx, hello{clientID: c.clientID})
	if err != nil {
		c.nextDial = time.Now().Add(c.backoff.next())
		if ctx.Err() != nil { // This says less than an earlier attempt that ran its course.
			err = c.outbox.explain(fmt.Errorf("mqtt: connect to %s: no answer in time", c.server.address))
			c.answerChecks(delegate.Unavailable(err))
			return
		}
		c.outbox.report(err)
		c.unreachable = true
		marked := classify(err, c.loggedIn)
		c.answerChecks(marked)
		if causeOf(err).denied() {
			c.outbox.failAll(marked)
		}
		return
	}
	if c.unreachable {
		c.outbox.report(nil)
	}
	c.answerChecks(nil)
	c.link, c.linkedAt, c.unreachable = l, time.Now(), false
	c.link.start(c.outbox.handle)
	c.outbox.attach(c.link)
}

func (c *courier) answerChecks(err error) {
	for _, answer := range c.checking {
		answer <- err
	}
	c.checking = nil
}

// drop disposes of a link that has ended.
func (c *courier) drop() {
	why := c.link.wait()
	c.outbox.report(fmt.Errorf("lost the connection to %s: %w", c.server.address, why))
	if c.outbox.detach(why) || time.Since(c.linkedAt) >= stableAfter {
		c.backoff = backoff{}
	}
	c.link, c.loggedIn = nil, time.Now()
	c.nextDial = time.Now().Add(c.backoff.next())
}

// expire fails everything, so that no message overtakes the one that has timed out.
func (c *courier) expire() {
	err := delegate.Unavailable(c.outbox.explain(fmt.Errorf("%w within %v", ErrUnconfirmed, c.server.SendTimeout)))
	if c.link == nil {
		c.outbox.failAll(err)
		return
	}
	c.link.fail(errors.New("the broker stopped confirming messages"))
	_ = c.link.wait()
	c.outbox.failAll(err)
	c.drop()
}

func (c *courier) finish() {
	c.answerChecks(stream.ErrSenderClosed)
	c.outbox.failAll(c.outbox.explain(stream.ErrSenderClosed))
	if c.link != nil {
		_ = c.link.close()
	}
}
