package syncx

import (
	"context"
	"sync"
	"sync/atomic"
)

// Suspension is paused for as long as anybody has suspended it.
type Suspension struct {
	Pauser

	mu      sync.Mutex
	holders int
}

// Suspend pauses until resume is called, and everybody else has resumed too.
func (s *Suspension) Suspend() (resume func()) {
	s.add(1)
	return sync.OnceFunc(func() { s.add(-1) })
}

func (s *Suspension) add(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders += n
	s.Set(s.holders > 0)
}

// WaitOut returns false if ctx ends while the suspension is on.
func (s *Suspension) WaitOut(ctx context.Context) bool {
	for s.Paused() {
		if !s.Wait(ctx) {
			return false
		}
	}
	return true
}

// Pauser holds goroutines back while it is paused. The zero value is not paused.
type Pauser struct{ resumed atomic.Pointer[chan struct{}] }

// Paused reports whether it is paused.
func (p *Pauser) Paused() bool { return p.resumed.Load() != nil }

// Set pauses or resumes.
func (p *Pauser) Set(paused bool) {
	if paused {
		resumed := make(chan struct{})
		p.resumed.CompareAndSwap(nil, &resumed)
	} else if resumed := p.resumed.Swap(nil); resumed != nil {
		close(*resumed)
	}
}

// Wait reports whether the present pause, if there is one, ended before ctx did.
func (p *Pauser) Wait(ctx context.Context) bool {
	if resumed := p.resumed.Load(); resumed != nil {
		select {
		case <-*resumed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
