package mqtt

import (
	"context"
	"fmt"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// Sender publishes messages, in the order in which it is given them. It is safe for
// concurrent use.
//
// It has a connection and a client ID of its own, and never erases a session. When the connection
// is lost it reconnects and sends the unconfirmed messages again, which can duplicate them.
type Sender struct {
	server  *session.Server
	session *session.Sender
	single  session.Route // of SendMessage
	mayMove bool          // the broker can say that nobody got a message, or the user vouches that somebody does
}

// NewSender checks the configuration and returns a sender, which connects on first use.
// The caller must close it.
func NewSender(config Config) (*Sender, error) {
	srv, err := config.resolve()
	if err != nil {
		return nil, err
	}
	return &Sender{server: srv, session: session.NewSender(srv), mayMove: !srv.V311 || config.AssumeSubscribers}, nil
}

// SendMessage sends m and waits for the broker's confirmation, or until ctx ends. It fits
// delegate.Sending. If an MQTT 5 broker says that nobody subscribes to the topic, and m is
// not retained, the message is gone and the error matches [ErrNoSubscribers].
//
// The error says whose fault it is, so a step that returns it does not have its message
// skipped for an outage. That includes a deadline of ctx that passes.
func (s *Sender) SendMessage(ctx context.Context, m *Message) error {
	_, err := s.sendAlone(ctx, m, &session.PendingSend{Route: &s.single, NeedsSubscriber: m != nil && !m.Retain})
	return err
}

// Close refuses further sends, waits up to 5 s for the pending ones, and disconnects. It waits
// less if the broker cannot be reached. The sends that are left, and all later ones, fail with
// stream.ErrSenderClosed. It may be called more than once.
func (s *Sender) Close() { s.session.Close() }

// send starts sending m, and resolves the promise of pending exactly once.
func (s *Sender) send(ctx context.Context, m *Message, pending *session.PendingSend) {
	if m == nil {
		pending.Promise.Resolve(Result{}, delegate.BadData(fmt.Errorf("mqtt: %w: it is nil", ErrInvalidMessage)))
		return
	}
	var invalid error
	pending.Topic = m.Topic
	pending.Encoded, invalid = m.encode(s.server)
	s.session.Send(ctx, pending, invalid)
}

// sendAlone sends m and waits for the outcome.
func (s *Sender) sendAlone(ctx context.Context, m *Message, pending *session.PendingSend) (Result, error) {
	result, err := broker.SendAndWait(ctx, func(promise broker.Promise[Result]) {
		pending.Cancelled, pending.Promise = ctx.Done(), promise
		s.send(ctx, propagated(ctx, m), pending)
	})
	if err != nil && ctx.Err() != nil {
		return Result{}, s.session.Interrupted(ctx)
	}
	return result, err
}

func propagated(ctx context.Context, m *Message) *Message {
	if m == nil {
		return nil
	}
	return m.withHeaders(alo.Propagated(ctx))
}
