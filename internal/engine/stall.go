package engine

import (
	"sync"
	"sync/atomic"
	"time"
)

// stallClock adds up the time in which a lane is kept from receiving, for any number of causes at once.
type stallClock struct {
	// wanted is set by the first reading. Until then, pushes do not pay for reading the time.
	wanted atomic.Bool

	mu     sync.Mutex
	causes int
	since  time.Time
	total  time.Duration
}

// add changes the number of causes.
func (c *stallClock) add(causes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	c.causes += causes
}

func (c *stallClock) read() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance()
	c.wanted.Store(true)
	return c.total
}

func (c *stallClock) advance() {
	now := time.Now()
	if c.causes > 0 && c.wanted.Load() {
		c.total += now.Sub(c.since)
	}
	c.since = now
}
