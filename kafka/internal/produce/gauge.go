package produce

import (
	"context"
	"sync"
	"sync/atomic"
)

// gauge is a count that goroutines can wait to see fall below a limit, which must be the same for
// all of them. The zero value is ready.
//
// One core adds to it and another subtracts, so each has a total in a cache line of its own.
type gauge struct {
	_        [64]byte
	up       atomic.Int64
	lastDown atomic.Int64 // some earlier value of down

	_      [64]byte
	down   atomic.Int64
	wakeAt atomic.Int64 // the value of down that somebody waits for, or 0

	mu   sync.Mutex
	fell chan struct{}
	_    [64]byte
}

func (g *gauge) add(n int64) { g.up.Add(n) }

func (g *gauge) subtract(n int64) {
	down := g.down.Add(n)
	if at := g.wakeAt.Load(); at != 0 && down >= at {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.wakeAt.Swap(0) != 0 {
			close(g.fell)
		}
	}
}

func (g *gauge) below(limit int64) bool {
	if down := g.lastDown.Load(); g.up.Load()-down < limit {
		return true
	}
	down := g.down.Load()
	g.lastDown.Store(down)
	return g.up.Load()-down < limit
}

func (g *gauge) awaitBelow(ctx context.Context, limit int64) error {
	for !g.below(limit) {
		g.mu.Lock()
		if g.wakeAt.Load() == 0 {
			g.fell = make(chan struct{})
			g.wakeAt.Store(g.up.Load() - limit + 1)
		}
		fell := g.fell
		g.mu.Unlock()
		g.subtract(0) // in case it fell meanwhile
		select {
		case <-fell:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
