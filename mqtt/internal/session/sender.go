package session

import (
	"context"
	"sync"
	"time"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Result is mqtt.Result, which explains it.
type Result = struct {
	Topic         string
	NoSubscribers bool
}

// Sender publishes messages in order, over one connection after another. It connects on first
// use, and is safe for concurrent use.
type Sender struct {
	server *Server
	queue  sendQueue
	checks chan chan<- error

	begin                sync.Once
	closing, closed      context.Context // they end when Close is called, and when it stops waiting
	beginClose, endClose context.CancelFunc
	running              sync.WaitGroup
}

// NewSender returns a sender, which the caller must close.
func NewSender(srv *Server) *Sender {
	s := &Sender{server: srv, queue: sendQueue{v311: srv.V311, wake: broker.NewSignal(), suspects: suspects{}}, checks: make(chan chan<- error)}
	s.closing, s.beginClose = context.WithCancel(context.Background())
	s.closed, s.endClose = context.WithCancel(context.Background())
	return s
}

func (s *Sender) start() {
	s.begin.Do(func() {
		c := &connector{server: s.server, queue: &s.queue, checks: s.checks, identity: newIdentity(s.server)}
		s.running.Go(func() { c.run(s.closing, s.closed) })
	})
}

// Close is the Close of mqtt.Sender.
func (s *Sender) Close() {
	s.start()
	s.queue.close()
	s.beginClose()
	defer time.AfterFunc(broker.CloseTimeout, s.endClose).Stop()
	s.running.Wait()
}

// Check connects, if the sender is not connected.
func (s *Sender) Check(ctx context.Context) error {
	s.start()
	answer := make(chan error, 1)
	for checks := s.checks; ; checks = nil {
		select {
		case checks <- answer:
		case err := <-answer:
			return err
		case <-s.closing.Done():
			return stream.ErrSenderClosed
		case <-ctx.Done():
			return s.queue.interrupted(ctx)
		}
	}
}

// Send queues a message once there is room, and resolves its promise exactly once. If encoding
// the message has failed, invalid says why, and the send fails with that.
func (s *Sender) Send(ctx context.Context, send *PendingSend, invalid error) {
	err := classify(invalid, time.Time{})
	if err == nil {
		s.start()
		err = s.queue.add(ctx, send)
	}
	if err != nil {
		send.Promise.Resolve(Result{}, sendError(send.Topic, err))
	}
}

// Route returns the route of a topic that the program has fixed.
func (s *Sender) Route(topic string) *Route {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	return s.queue.history.route(topic)
}

// Interrupted returns the error of a wait for this sender that ctx has ended.
func (s *Sender) Interrupted(ctx context.Context) error { return s.queue.interrupted(ctx) }
