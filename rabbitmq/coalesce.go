package rabbitmq

import (
	"errors"
	"net"
	"sync"
)

const (
	// maxBacklog is how much a coalescing connection keeps for a peer that does not read.
	maxBacklog = 256 << 20
	// maxSpare is the largest buffer that it keeps for later writes.
	maxSpare = 1 << 20
)

var errBacklog = errors.New("the broker has stopped reading from the connection")

// coalesce returns a connection whose Write does not block, and which sends all that has been written
// meanwhile in one system call. The client library flushes after each message.
//
// The caller must bound what it has in flight. A failed write closes the connection, as does a
// backlog of 256 MiB. Close discards what has not been sent, so wait for the broker's last answer first.
func coalesce(conn net.Conn) net.Conn { return &coalescing{Conn: conn} }

type coalescing struct {
	net.Conn

	mu             sync.Mutex
	backlog, spare []byte
	flushing       bool
	err            error
}

func (c *coalescing) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.backlog) > maxBacklog {
		c.fail(errBacklog)
	}
	if c.err != nil {
		return 0, c.err
	}
	if c.backlog = append(c.backlog, p...); !c.flushing {
		c.flushing = true
		go c.flush()
	}
	return len(p), nil
}

func (c *coalescing) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.backlog) > 0 {
		batch := c.backlog
		c.backlog, c.spare = c.spare, nil
		c.mu.Unlock()
		_, err := c.Conn.Write(batch)
		c.mu.Lock()
		if err != nil {
			c.fail(err)
		} else if cap(batch) <= maxSpare {
			c.spare = batch[:0]
		}
	}
	c.flushing = false
}

// fail closes the connection, so that its reader learns of the failure too.
func (c *coalescing) fail(err error) {
	c.err, c.backlog = err, nil
	_ = c.Close()
}
