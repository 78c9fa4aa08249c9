package mqtt

import (
	"errors"
	"time"
)

// maxRoutes bounds the fixed topics that a sender tells apart.
const maxRoutes = 1024

// route is a way into a sender: an endpoint's topic, the topic of an [Encode] with all its
// subtopics, any other [Send], or [Sender.SendMessage]. A right is judged by the route and not
// by the single topic. Otherwise a right that is revoked from a stream with a topic for each
// device would look like a mistake in the set-up as soon as a new device came along.
type route struct {
	confirmed time.Time // when the broker last confirmed a message
	heard     time.Time // when it last did so without saying that nobody subscribes
}

// history is when each thing that a broker can deny to a sender's messages last worked.
// The outbox's lock guards it and its routes.
type history struct {
	routes   map[string]*route // by fixed topic
	overflow route             // for the fixed topics beyond maxRoutes
	levels   [3]time.Time      // by QoS
	retained time.Time
}

func (h *history) route(topic string) *route {
	if r := h.routes[topic]; r != nil {
		return r
	}
	if len(h.routes) == maxRoutes {
		return &h.overflow
	}
	if h.routes == nil {
		h.routes = map[string]*route{}
	}
	h.routes[topic] = new(route)
	return h.routes[topic]
}

// record notes that the broker has confirmed f.
func (h *history) record(f *flight, now time.Time) {
	f.route.confirmed, h.levels[f.level()] = now, now
	if !f.result.NoSubscribers {
		f.route.heard = now
	}
	if f.retained() {
		h.retained = now
	}
}

// classify marks the error of f, with when the thing that it denies last worked.
func (h *history) classify(f *flight, err error) error {
	worked := f.route.confirmed
	switch c := causeOf(err); {
	case c == qos:
		worked = h.levels[f.level()]
	case c == retain:
		worked = h.retained
	case errors.Is(err, ErrNoSubscribers):
		worked = f.route.heard
	}
	return classify(err, worked)
}
