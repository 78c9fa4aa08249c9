package streamtest

import "time"

// Fail ends the present subscription with err, as a lost connection would.
// It does nothing if there is none.
func (s *Source[T]) Fail(err error) {
	s.use(func(sub *subscription[T]) func() { return func() { sub.out.Fail(err) } })
}

// Assign opens a lane, even one that has no messages, or gives a revoked one back. What was not
// acked in it is delivered again. Assign does not wait for that.
func (s *Source[T]) Assign(lane int32) { s.change(func() { s.partition(lane).revoked = false }) }

// Revoke takes a lane away, as a rebalance would, until [Source.Assign] gives it back.
// It returns once the lane's started work has finished, or has been cancelled after timeout.
func (s *Source[T]) Revoke(lane int32, timeout time.Duration) {
	s.change(func() { s.partition(lane).revoked = true })
	s.use(func(sub *subscription[T]) func() {
		a := sub.assignments[lane]
		if a == nil || a.revoking {
			return nil
		}
		a.revoking = true
		return func() {
			sub.out.Revoke(timeout, a.lane)
			s.change(func() { delete(sub.assignments, lane) })
		}
	})
}

// Rewind closes a lane once its started work has finished, and opens it again in the same
// subscription. What was not acked in it is delivered again. Rewind does not wait for that,
// and does nothing if the lane is not open.
func (s *Source[T]) Rewind(lane int32) {
	s.use(func(sub *subscription[T]) func() {
		if a := sub.assignments[lane]; a != nil {
			return a.lane.Rewind
		}
		return nil
	})
}

// use calls begin under the lock with the present subscription, if there is one. It then calls
// what begin has returned, unless that is nil, without the lock. The subscription lasts until then.
func (s *Source[T]) use(begin func(*subscription[T]) func()) {
	var call func()
	s.mu.Lock()
	sub := s.current
	if sub != nil {
		call = begin(sub)
		sub.calls++
		defer s.change(func() { sub.calls-- })
	}
	s.mu.Unlock()
	if call != nil {
		call()
	}
}
