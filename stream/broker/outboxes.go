package broker

import (
	"context"
	"sync"

	"github.com/aloestream/aloe/internal/engine"
)

// Outboxes keeps what a sender has for each of its topics, such as a [Batcher], from the topic's
// first use until the sender closes. It is safe for concurrent use.
type Outboxes[O interface{ Close() }] struct {
	// Open asks the broker about a topic, and returns a new outbox for it.
	Open func(ctx context.Context, topic string) (O, error)

	mu     sync.Mutex
	open   map[string]O
	closed bool
}

// Known returns the outbox of a topic, if it has been opened.
func (s *Outboxes[O]) Known(topic string) (O, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, ok := s.open[topic]
	return o, ok
}

// Get returns the outbox of a topic, which it opens if need be.
func (s *Outboxes[O]) Get(ctx context.Context, topic string) (O, error) {
	if o, ok := s.Known(topic); ok {
		return o, nil
	}
	return s.Check(ctx, topic)
}

// Check is Get, but asks the broker even if the topic is known. After Close it fails with stream.ErrSenderClosed.
func (s *Outboxes[O]) Check(ctx context.Context, topic string) (none O, _ error) {
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return none, engine.ErrSenderClosed
	}
	opened, err := s.Open(ctx, topic)
	if err != nil {
		return none, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch first, known := s.open[topic]; {
	case s.closed:
		opened.Close()
		return none, engine.ErrSenderClosed
	case known: // Two outboxes could not keep an order.
		opened.Close()
		return first, nil
	case s.open == nil:
		s.open = map[string]O{}
	}
	s.open[topic] = opened
	return opened, nil
}

// Close closes all the outboxes at once, and waits for that. It may be called more than once.
func (s *Outboxes[O]) Close() {
	var closing sync.WaitGroup
	s.mu.Lock()
	s.closed = true
	for _, o := range s.open {
		closing.Go(o.Close)
	}
	s.mu.Unlock()
	closing.Wait()
}
