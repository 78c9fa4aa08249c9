package session

import (
	"errors"
	"time"
)

// maxRoutes bounds the fixed topics that a sender tells apart.
const maxRoutes = 1024

// Route groups the messages whose right to be published is judged together: those of one
// endpoint, of one mqtt.Encode with all its subtopics, of any other mqtt.Send, or of SendMessage.
//
// Rights are not judged topic by topic. If they were, and a stream with a topic for each device
// lost its right, the first new device would make that outage look like a mistake in the set-up.
type Route struct {
	confirmed time.Time // when the broker last confirmed a message
	heard     time.Time // when it last did so without saying that nobody subscribes
}

// history is when each thing that a broker can deny to a sender's messages last worked.
// The send queue's lock guards it and its routes.
type history struct {
	routes   map[string]*Route // by fixed topic
	overflow Route             // for the fixed topics beyond maxRoutes
	levels   [3]time.Time      // by QoS
	retained time.Time
}

func (h *history) route(topic string) *Route {
	if r := h.routes[topic]; r != nil {
		return r
	}
	if len(h.routes) == maxRoutes {
		return &h.overflow
	}
	if h.routes == nil {
		h.routes = map[string]*Route{}
	}
	h.routes[topic] = new(Route)
	return h.routes[topic]
}

// record notes that the broker has confirmed s.
func (h *history) record(s *PendingSend, now time.Time) {
	s.Route.confirmed, h.levels[s.level()] = now, now
	if !s.result.NoSubscribers {
		s.Route.heard = now
	}
	if s.retained() {
		h.retained = now
	}
}

// classify marks the error of s, with when the thing that it denies last worked.
func (h *history) classify(s *PendingSend, err error) error {
	worked := s.Route.confirmed
	switch c := causeOf(err); {
	case c == qos:
		worked = h.levels[s.level()]
	case c == retain:
		worked = h.retained
	case errors.Is(err, ErrNoSubscribers):
		worked = s.Route.heard
	}
	return classify(err, worked)
}
