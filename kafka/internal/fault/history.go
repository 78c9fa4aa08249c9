package fault

import (
	"errors"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Resource is something that a cluster can deny: the credential, the group, or a topic.
type Resource struct {
	denied Kind
	topic  string // empty for a source's topics as a whole
}

// The resources of which a client has only one.
var (
	TheCredential = Resource{denied: Credential}
	TheGroup      = Resource{denied: Group}
)

// TheTopic returns the resource that stands for a topic.
func TheTopic(name string) Resource { return Resource{Topic, name} }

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
	// The two are apart so that no number of topics can crowd out the credential or the group.
	topics, others broker.History[Resource]
}

func (h *History) of(r Resource) *broker.History[Resource] {
	if r.denied == Topic {
		return &h.topics
	}
	return &h.others
}

// Note records that r has just worked, and with it the credential.
func (h *History) Note(r Resource) {
	h.others.Worked(TheCredential)
	h.of(r).Worked(r)
}

// Last returns when r last worked, or the zero time.
func (h *History) Last(r Resource) time.Time { return h.of(r).Last(r) }

// DeniedBy returns the resource that a denial is about.
func DeniedBy(err error) Resource {
	r := Resource{denied: Classify(err).Kind}
	if about, ok := errors.AsType[*topicError](err); ok && r.denied == Topic {
		r.topic = about.topic
	}
	return r
}

// Mark returns err marked as a denial or as unavailable. An error that has a mark already keeps it,
// unless it comes from the user's token source, whose errors are never about a record.
func (h *History) Mark(err error) error {
	switch err = withCode(err); {
	case err == nil:
		return nil
	case IsAny(err, stream.ErrConfig, broker.ErrSharedRefusal, delegate.ErrBadData) && !Has[*credentialError](err):
		return err
	case Classify(err).Kind.Denial():
		return broker.Denied(err, h.Last(DeniedBy(err)))
	}
	return delegate.Unavailable(err)
}

// Transient reports whether err is worth waiting out before anything is known to have worked.
func Transient(err error) bool {
	return !errors.Is(err, stream.ErrConfig) && !Classify(err).Kind.Denial()
}
