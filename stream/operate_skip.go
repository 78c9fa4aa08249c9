package stream

import (
	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// Skip logs an element with its cause and acks it as skipped, without asking the policies.
// During a shutdown or a revocation it leaves the element to be delivered again instead.
func (s *Stage[U]) Skip(element alo.Handle, cause error) {
	h, ok := s.admit(element, false)
	if !ok {
		return
	}
	p := h.place()
	if p.el.Lane.Stopping() {
		h.Settle(alo.Abandoned, nil)
		return
	}
	r := s.call.NewRetrier(p.track.work, p.el, h.input(), nil)
	r.Failure.Err = cause
	r.Dispose(delegate.Decision{Action: delegate.ActionSkip})
}
