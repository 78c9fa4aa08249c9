package kafka

import (
	"errors"
	"sync"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// resource is something that a cluster can deny: the credential, the group, or a topic.
type resource struct {
	denied fault
	topic  string // empty for a source's topics as a whole
}

var (
	theCredential = resource{denied: credentialFault}
	theGroup      = resource{denied: groupFault}
)

func theTopic(name string) resource { return resource{topicFault, name} }

// topicError is an error that concerns one topic. It adds no text.
type topicError struct {
	error
	topic string
}

func (e *topicError) Unwrap() error { return e.error }

// history remembers when each resource last worked, which tells an outage from a mistake in the
// set-up. The zero value is ready.
type history struct {
	mu     sync.Mutex
	worked map[resource]time.Time
}

// note records that r has just worked, and with it the credential.
func (h *history) note(r resource) {
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.worked == nil {
		h.worked = map[resource]time.Time{}
	}
	h.worked[r], h.worked[theCredential] = now, now
}

// last returns when r last worked, or the zero time.
func (h *history) last(r resource) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.worked[r]
}

// deniedBy returns the resource that a denial is about.
func deniedBy(err error) resource {
	r := resource{denied: classify(err).fault}
	if about, ok := errors.AsType[*topicError](err); ok && r.denied == topicFault {
		r.topic = about.topic
	}
	return r
}

// mark returns err as a denial or as unavailable. An error that this package has marked already
// keeps its mark. One from a token source does not, since it is never about a record.
func (h *history) mark(err error) error {
	switch {
	case err == nil:
		return nil
	case isAny(err, stream.ErrConfig, broker.ErrSharedRefusal, delegate.ErrBadData) && !has[*credentialError](err):
		return err
	case classify(err).fault.denial():
		return broker.Denied(err, h.last(deniedBy(err)))
	}
	return delegate.Unavailable(err)
}

// transient reports whether err is worth waiting out before anything is known to have worked.
func transient(err error) bool {
	return !errors.Is(err, stream.ErrConfig) && !classify(err).fault.denial()
}
