package engine

import "sync/atomic"

// Backlog passes a flush on once an operator has nothing left to send downstream. Passing
// it on sooner would leave later batches open, or cut them short.
type Backlog struct {
	size   atomic.Int64
	wanted atomic.Bool
	Next   func()
}

func (b *Backlog) Add() { b.size.Add(1) }

func (b *Backlog) Done() {
	if b.size.Add(-1) == 0 && b.wanted.Load() && b.wanted.Swap(false) {
		b.Next()
	}
}

func (b *Backlog) Flush() {
	b.Add()
	b.wanted.Store(true)
	b.Done()
}
