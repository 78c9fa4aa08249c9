package fault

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
	TheCredential = resource{denied: credentialFault}
	TheGroup      = resource{denied: groupFault}
)

func TheTopic(name string) resource { return resource{topicFault, name} }

// topicError is an error that concerns one topic. It adds no text.
type topicError struct {
	error
	topic string
}

// AboutTopic marks err as being about one topic.
func AboutTopic(topic string, err error) error { return &topicError{err, topic} }

func (e *topicError) Unwrap() error { return e.error }

// History remembers when each resource last worked, which tells an outage from a mistake in the
// set-up. The zero value is ready.
type History struct {
	mu     sync.Mutex
	worked map[resource]time.Time
}

// Note records that r has just worked, and with it the credential.
func (h *History) Note(r resource) {
	now := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.worked == nil {
		h.worked = map[resource]time.Time{}
	}
	h.worked[r], h.worked[TheCredential] = now, now
}

// Last returns when r last worked, or the zero time.
func (h *History) Last(r resource) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.worked[r]
}

// DeniedBy returns the resource that a denial is about.
func DeniedBy(err error) resource {
	r := resource{denied: Classify(err).Fault}
	if about, ok := errors.AsType[*topicError](err); ok && r.denied == topicFault {
		r.topic = about.topic
	}
	return r
}

// Mark returns err as a denial or as unavailable. An error that this package has marked already
// keeps its mark. One from a token source does not, since it is never about a record.
func (h *History) Mark(err error) error {
	switch {
	case err == nil:
		return nil
	case IsAny(err, stream.ErrConfig, broker.ErrSharedRefusal, delegate.ErrBadData) && !Has[*credentialError](err):
		return err
	case Classify(err).Fault.Denial():
		return broker.Denied(err, h.Last(DeniedBy(err)))
	}
	return delegate.Unavailable(err)
}

// Transient reports whether err is worth waiting out before anything is known to have worked.
func Transient(err error) bool {
	return !errors.Is(err, stream.ErrConfig) && !Classify(err).Fault.Denial()
}
