package broker

import (
	"context"
	"sync"
	"sync/atomic"
)

// Budget counts what an adapter holds, in bytes or in messages, and lets goroutines wait until
// that falls below a limit. All who wait on one budget must give the same limit. Since a caller
// waits first and takes afterwards, a message larger than the limit still gets through.
//
// The zero value is ready, and is safe for concurrent use.
type Budget struct {
	// Taking and releasing often run on different cores, so each has its total in its own cache line.
	_            [64]byte
	taken        atomic.Int64
	lastReleased atomic.Int64 // some earlier value of released

	_        [64]byte
	released atomic.Int64
	wakeAt   atomic.Int64 // the value of released that somebody waits for, or 0

	mu   sync.Mutex // no other lock is taken under it
	wake chan struct{}
	_    [64]byte
}

// Take counts n more. It does not block.
func (b *Budget) Take(n int64) { b.taken.Add(n) }

// Taken returns the sum of all that has been taken, whether or not it has been released.
func (b *Budget) Taken() int64 { return b.taken.Load() }

// Released returns the sum of all that has been released.
func (b *Budget) Released() int64 { return b.released.Load() }

// Release counts n fewer.
func (b *Budget) Release(n int64) {
	released := b.released.Add(n)
	if at := b.wakeAt.Load(); at != 0 && released >= at {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.wakeAt.Swap(0) != 0 {
			close(b.wake)
		}
	}
}

// Below reports whether the count is below limit.
func (b *Budget) Below(limit int64) bool {
	if released := b.lastReleased.Load(); b.taken.Load()-released < limit {
		return true
	}
	released := b.released.Load()
	b.lastReleased.Store(released)
	return b.taken.Load()-released < limit
}

// WaitBelow waits until the count is below limit. It returns ctx.Err() if ctx ends first.
func (b *Budget) WaitBelow(ctx context.Context, limit int64) error {
	for !b.Below(limit) {
		b.mu.Lock()
		if b.wakeAt.Load() == 0 {
			b.wake = make(chan struct{})
			b.wakeAt.Store(b.taken.Load() - limit + 1)
		}
		wake := b.wake
		b.mu.Unlock()
		b.Release(0) // The count may have fallen before wakeAt was set.
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
