package sqs

import (
	"context"
	"sync"

	"github.com/aloestream/aloe/stream"
)

// outboxes keeps a sender's outbox for each of its queues, from the queue's first use until the sender closes.
type outboxes struct {
	client *client

	mu     sync.Mutex
	open   map[string]*outbox
	closed bool
}

// known returns the outbox of a queue, if it has been opened.
func (s *outboxes) known(address string) (*outbox, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, ok := s.open[address]
	return o, ok
}

// get returns the outbox of a queue, which it opens if need be.
func (s *outboxes) get(ctx context.Context, address string) (*outbox, error) {
	if o, ok := s.known(address); ok {
		return o, nil
	}
	return s.check(ctx, address)
}

// check is get, but asks SQS even if the queue is known. After Close it fails with stream.ErrSenderClosed.
func (s *outboxes) check(ctx context.Context, address string) (*outbox, error) {
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return nil, stream.ErrSenderClosed
	}
	q, err := s.client.find(ctx, address)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch first, known := s.open[address]; {
	case s.closed:
		return nil, stream.ErrSenderClosed
	case known: // Two outboxes could not keep an order.
		return first, nil
	case s.open == nil:
		s.open = map[string]*outbox{}
	}
	s.open[address] = s.client.newOutbox(q, s.client.SendTimeout)
	return s.open[address], nil
}

// close closes all the outboxes at once, and waits for that. It may be called more than once.
func (s *outboxes) close() {
	var closing sync.WaitGroup
	s.mu.Lock()
	s.closed = true
	for _, o := range s.open {
		closing.Go(o.Close)
	}
	s.mu.Unlock()
	closing.Wait()
}
