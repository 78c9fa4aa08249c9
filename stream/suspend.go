package stream

import (
	"context"
	"sync"
)

// Suspend keeps every step of the run from starting, queued elements included, until resume is
// called. Steps that have started go on. A source calls it when it cannot tell whether it still
// owns its lanes. If it turns out not to, it revokes them before it resumes.
func (o *Outlet[T]) Suspend() (resume func()) {
	return o.env.sub.run.suspension.suspend()
}

// suspension is paused for as long as anybody has suspended it.
type suspension struct {
	pauser

	mu      sync.Mutex
	holders int
}

func (s *suspension) suspend() (resume func()) {
	s.add(1)
	return sync.OnceFunc(func() { s.add(-1) })
}

func (s *suspension) add(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders += n
	s.set(s.holders > 0)
}

// waitOut returns false if ctx ends while the suspension is on.
func (s *suspension) waitOut(ctx context.Context) bool {
	for s.paused() {
		if !s.wait(ctx) {
			return false
		}
	}
	return true
}
