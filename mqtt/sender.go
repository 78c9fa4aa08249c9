package mqtt

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Sender publishes messages, in the order in which it is given them. It is safe for
// concurrent use.
//
// It has a connection of its own, with a clean session and a random client ID derived from
// the Config's. When the connection is lost it reconnects and sends the unconfirmed messages
// again, which can duplicate them.
type Sender struct {
	server *server
	outbox outbox
	checks chan chan<- error
	single route // of SendMessage

	begin   sync.Once
	closing context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

// NewSender checks the configuration and returns a sender, which connects on first use.
// The caller must close it.
func NewSender(config Config) (*Sender, error) {
	srv, err := config.resolve()
	if err != nil {
		return nil, err
	}
	s := &Sender{server: srv, outbox: outbox{version: srv.Version, wake: newSignal(), suspects: suspects{}}, checks: make(chan chan<- error)}
	s.closing, s.close = context.WithCancel(context.Background())
	return s, nil
}

// SendMessage sends m and waits for the broker's confirmation, or until ctx ends. It fits
// delegate.Sending. If an MQTT 5 broker says that nobody subscribes to the topic, and m is
// not retained, the message is gone and the error matches [ErrNoSubscribers].
//
// The error says whose fault it is, so a step that returns it does not have its message
// skipped for an outage. That includes a deadline of ctx that passes.
func (s *Sender) SendMessage(ctx context.Context, m *Message) error {
	_, err := s.sendAlone(ctx, m, &flight{route: &s.single, needsSubscriber: m != nil && !m.Retain})
	return err
}

// Close waits for the messages that are on their way, unless the broker cannot be reached,
// and disconnects. Later sends fail with [stream.ErrSenderClosed]. It may be called more than once.
func (s *Sender) Close() {
	s.start()
	s.outbox.close()
	s.close()
	s.running.Wait()
}

func (s *Sender) start() {
	s.begin.Do(func() {
		c := &courier{server: s.server, outbox: &s.outbox, checks: s.checks, clientID: cmp.Or(s.server.ClientID, "aloe") + senderSuffix()}
		s.running.Go(func() { c.run(s.closing) })
	})
}

// check connects, if the sender is not connected.
func (s *Sender) check(ctx context.Context) error {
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
			return s.outbox.interrupted(ctx)
		}
	}
}

// send starts sending m as f, whose callback is called exactly once.
func (s *Sender) send(ctx context.Context, m *Message, f *flight) {
	if m == nil {
		f.done.Resolve(Result{}, classify(fmt.Errorf("mqtt: %w: it is nil", ErrInvalidMessage), time.Time{}))
		return
	}
	var err error
	f.topic = m.Topic
	if f.publication, err = encodePublish(s.server.dialect, m); err != nil {
		err = classify(err, time.Time{})
	} else {
		s.start()
		err = s.outbox.add(ctx, f)
	}
	if err != nil {
		f.done.Resolve(Result{}, sendError(m.Topic, err))
	}
}

// sendAlone sends m as f, and waits for the outcome.
func (s *Sender) sendAlone(ctx context.Context, m *Message, f *flight) (Result, error) {
	type answer struct {
		result Result
		err    error
	}
	answered := make(chan answer, 1)
	f.gaveUp, f.done = ctx.Done(), broker.NewPromise(func(r Result, err error) { answered <- answer{r, err} })
	s.send(ctx, propagated(ctx, m), f)
	select {
	case a := <-answered:
		if a.err == nil || ctx.Err() == nil {
			return a.result, a.err
		}
	case <-ctx.Done():
	}
	return Result{}, s.outbox.interrupted(ctx)
}

func propagated(ctx context.Context, m *Message) *Message {
	if m == nil {
		return nil
	}
	return m.withHeaders(alo.Propagated(ctx))
}
