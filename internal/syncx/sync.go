// Package syncx has the small tools for concurrency and memory that the standard library lacks.
package syncx

import (
	"context"
	"sync"
	"time"
)

// TaskGroup counts goroutines. Unlike a sync.WaitGroup, it can be waited for in a select,
// and added to at any time.
type TaskGroup struct {
	mu      sync.Mutex
	running int
	waiters chan struct{}
}

// Add counts one more goroutine.
func (g *TaskGroup) Add() {
	g.mu.Lock()
	g.running++
	g.mu.Unlock()
}

// Done counts one fewer.
func (g *TaskGroup) Done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running--; g.running == 0 && g.waiters != nil {
		close(g.waiters)
		g.waiters = nil
	}
}

// Idle returns a channel that closes when no goroutine is running.
func (g *TaskGroup) Idle() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == 0 {
		done := make(chan struct{})
		close(done)
		return done
	}
	if g.waiters == nil {
		g.waiters = make(chan struct{})
	}
	return g.waiters
}

// Turn is a first-come lock that may be held while user code runs. Waiting for it, unlike
// for a mutex, can be given up, and lets the clock of testing/synctest advance.
type Turn chan struct{}

// NewTurn returns a turn that nobody has.
func NewTurn() Turn { return make(Turn, 1) }

// Take reports whether the turn came before ctx ended.
func (t Turn) Take(ctx context.Context) bool {
	select {
	case t <- struct{}{}:
		return true
	default:
	}
	select {
	case t <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// Release gives the turn to whoever has waited longest.
func (t Turn) Release() { <-t }

// Signal wakes one goroutine, now or when it next waits.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise does not block.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	return (d <= 0 || SleepUnless(ctx.Done(), d)) && ctx.Err() == nil
}

// SleepUnless reports whether d passed before stop closed.
func SleepUnless(stop <-chan struct{}, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-stop:
		return false
	}
}
