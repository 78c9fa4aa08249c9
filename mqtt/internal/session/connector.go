package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// connector is the goroutine behind a sender. It connects when there is something to send or
// to check, and gives up on messages that have waited too long.
type connector struct {
	server   *Server
	queue    *sendQueue
	checks   chan chan<- error
	identity identity
	// foreign is set for good once the session has turned out to be a receiver's, which each
	// further connection would displace.
	foreign error

	conn        *Conn
	loggedIn    time.Time // when the last connection ended, until which the credentials worked
	unreachable bool      // the last attempt to connect failed
	backoff     broker.Backoff
	nextDial    time.Time
	checking    []chan<- error // they get the outcome of the next attempt to connect
}

// run works until closing has ended and the queue is empty, or until closed ends.
func (c *connector) run(closing, closed context.Context) {
	const unreachableAfter = 5 // waits in a row, which take over a second
	defer c.finish()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for stop := closing.Done(); ; {
		waited, busy := c.queue.waited()
		wait := c.server.SendTimeout - waited
		switch {
		case closed.Err() != nil, closing.Err() != nil && (!busy || c.conn == nil && c.backoff.Waits >= unreachableAfter):
			return
		case wait <= 0:
			c.expire()
			continue
		case c.conn == nil && (busy || len(c.checking) > 0):
			if wait = min(wait, time.Until(c.nextDial)); wait <= 0 {
				c.dial(closing, closed, c.server.SendTimeout-waited, busy)
				continue
			}
		}
		var lost <-chan struct{}
		if c.conn != nil {
			lost = c.conn.Alive.Done()
		}
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-c.queue.wake:
		case <-stop:
			stop = closed.Done()
		case <-lost:
			c.drop()
		case answer := <-c.checks:
			if c.conn != nil && c.conn.Alive.Err() == nil {
				answer <- nil
			} else {
				c.checking = append(c.checking, answer)
			}
		}
	}
}

// dial makes one attempt to connect. If no message needs the connection, closing cuts it short.
func (c *connector) dial(closing, closed context.Context, patience time.Duration, busy bool) {
	if c.foreign != nil {
		c.answerChecks(c.foreign)
		c.queue.failAll(c.foreign)
		return
	}
	ctx := closing
	if busy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(closed, patience)
		defer cancel()
	}
	conn, err := c.identity.connect(ctx, c.server)
	if err != nil {
		c.nextDial = time.Now().Add(c.backoff.Next())
		if ctx.Err() != nil { // The attempt was cut short, so the problem of an earlier one stays on record.
			err = c.queue.explain(fmt.Errorf("mqtt: connect to %s: no answer in time", c.server.Targets[0].Address))
			c.answerChecks(delegate.Unavailable(err))
			return
		}
		c.queue.report(err)
		c.unreachable = true
		marked := classify(err, c.loggedIn)
		c.answerChecks(marked)
		if errors.Is(marked, stream.ErrConfig) {
			c.queue.failAll(marked)
		}
		return
	}
	if c.unreachable {
		c.queue.report(nil)
	}
	c.answerChecks(nil)
	c.conn, c.unreachable = conn, false
	c.backoff.Connected()
	c.conn.Start(c.queue.handle)
	c.queue.attach(c.conn)
}

func (c *connector) answerChecks(err error) {
	for _, answer := range c.checking {
		answer <- err
	}
	c.checking = nil
}

// drop disposes of a connection that has ended.
func (c *connector) drop() {
	why := c.conn.Wait()
	if errors.Is(why, errSessionInUse) {
		c.foreign = broker.ConfigError("mqtt", "%w", why)
	}
	c.queue.report(fmt.Errorf("lost the connection to %s: %w", c.conn.Address, why))
	if c.queue.detach(why) {
		c.backoff.Waits = 0
	}
	c.conn, c.loggedIn = nil, time.Now()
	c.nextDial = time.Now().Add(c.backoff.Next())
}

// expire fails everything, so that no message overtakes the one that has timed out.
func (c *connector) expire() {
	err := delegate.Unavailable(c.queue.explain(fmt.Errorf("%w within %v", broker.ErrUnconfirmed, c.server.SendTimeout)))
	if c.conn == nil {
		c.queue.failAll(err)
		return
	}
	c.conn.fail(errors.New("the broker stopped confirming messages"))
	_ = c.conn.Wait()
	c.queue.failAll(err)
	c.drop()
}

func (c *connector) finish() {
	c.answerChecks(stream.ErrSenderClosed)
	c.queue.failAll(c.queue.explain(stream.ErrSenderClosed))
	if c.conn != nil {
		_ = c.conn.Close()
	}
}
