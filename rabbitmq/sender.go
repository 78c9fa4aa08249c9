package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/rabbitmq/internal/confirm"
	"github.com/aloestream/aloe/stream/broker"
)

// Sender publishes messages and waits for their confirmations, on a connection of its own. It is safe for
// concurrent use. A message that was unconfirmed when a connection broke is sent again, which can duplicate it.
type Sender struct {
	server   *server
	channels *confirm.Sender[*Message, Result]
	conn     *connection // only open and disconnect use it
}

// NewSender checks the configuration and returns a sender, which connects on first use. The caller must close it.
func NewSender(config Config) (*Sender, error) {
	srv, err := config.resolve()
	if err != nil {
		return nil, err
	}
	return newSender(srv), nil
}

// newSender gives each exchange a channel, so that one which is missing or forbidden fails no other's messages.
func newSender(srv *server) *Sender {
	s := &Sender{server: srv}
	s.channels = confirm.NewSender(confirm.Channels[*Message, Result]{
		Timeout: srv.SendTimeout, Open: s.open, Disconnect: s.disconnect, Name: func(m *Message) string { return cmp.Or(m, &noMessage).Exchange },
	})
	return s
}

var noMessage Message

// SendMessage sends m and waits for the broker's confirmation, or until ctx ends. It fits delegate.Sending.
// The error says whose fault it is, so a step that returns it does not have its message skipped for an outage.
func (s *Sender) SendMessage(ctx context.Context, m *Message) error {
	_, err := s.channels.SendAlone(ctx, m)
	return err
}

// Close refuses further sends, waits up to 5 s for the pending ones, and disconnects. The sends that
// are left, and all later ones, fail with stream.ErrSenderClosed. It may be called more than once.
func (s *Sender) Close() { s.channels.Close() }

func (s *Sender) disconnect() {
	if s.conn != nil {
		s.conn.close()
	}
}

// publisher is a channel in confirm mode. It implements [confirm.Channel].
type publisher struct {
	*channel
	server  *server
	conn    *connection
	alone   bool
	returns <-chan amqp.Return
	// returned has the messages that came back. A return has no number, so it counts for every such
	// message up to the one that was last published then. lastSuspect is the highest of those numbers.
	returned    map[Result]uint64
	lastSuspect uint64
}

func (s *Sender) open(ctx context.Context, alone bool) (_ confirm.Channel[*Message, Result], err error) {
	if s.conn == nil || s.conn.IsClosed() {
		if s.conn, err = s.server.connect(ctx); err != nil {
			return nil, err
		}
	}
	if err := s.conn.blockage(); err != nil {
		return nil, err
	}
	ch, err := s.conn.open(ctx, func(ch *channel) error { return ch.Confirm(false) })
	if err != nil {
		return nil, s.server.blame(route{}, err)
	}
	// The client drops a return that finds no room, and its message would then count as sent.
	returns := ch.NotifyReturn(make(chan amqp.Return, 2*confirm.MaxUnconfirmed))
	return &publisher{channel: ch, server: s.server, conn: s.conn, alone: alone, returns: returns, returned: map[Result]uint64{}}, nil
}

// Publish does not rely on the client's NotifyPublish, which can report a nack as an ack.
func (p *publisher) Publish(ctx context.Context, m *Message) (c confirm.Confirmation[Result], err error) {
	if m == nil {
		return c, badMessage(ErrRefused, errors.New("the message is nil"))
	}
	if headers := alo.Propagated(ctx); len(headers) > 0 {
		m = new(*m)
		m.Headers = maps.Collect(maps.All(m.Headers))
		for _, h := range headers {
			m.Headers[h.Key] = string(h.Value)
		}
	}
	size, err := m.check(p.conn.Config.FrameSize)
	if err = cmp.Or(err, p.conn.blockage()); err != nil {
		return c, err
	}
	content := m.publishing()
	sent := Result{m.Exchange, m.RoutingKey, content.MessageId}
	answer, err := p.PublishWithDeferredConfirm(m.Exchange, m.RoutingKey, !m.AllowUnroutable, false, content)
	if err != nil { // the channel has closed, or its connection has broken
		return c, fmt.Errorf("rabbitmq: %w: %w", broker.ErrUnsent, err)
	}
	return confirm.Confirmation[Result]{Bytes: size + len(m.Body), Done: answer.Done(), Verdict: func() (Result, error) { return sent, p.verdict(sent, answer) }}, nil
}

func (p *publisher) verdict(sent Result, answer *amqp.DeferredConfirmation) error {
	for len(p.returns) > 0 { // A return comes before its ack.
		back := <-p.returns
		p.lastSuspect = p.GetNextPublishSeqNo() - 1
		p.returned[Result{back.Exchange, back.RoutingKey, back.MessageId}] = p.lastSuspect
	}
	r, returned := route{sent.Exchange, sent.RoutingKey}, answer.DeliveryTag <= p.returned[sent]
	if answer.DeliveryTag >= p.lastSuspect {
		clear(p.returned)
	}
	switch {
	case returned:
		return p.server.blame(r, ErrUnroutable)
	case answer.Acked():
		p.server.history.Worked(r)
		return nil
	case !p.IsClosed():
		return p.server.blame(r, fmt.Errorf("%w: a queue is full, or could not store the message", ErrRefused))
	case !p.alone || !p.ending().Recover: // any message of the channel may be the cause, or the connection has broken
		return fmt.Errorf("rabbitmq: %w: %w", broker.ErrSharedRefusal, p.ending())
	case p.ending().Code != amqp.PreconditionFailed:
		return p.server.blame(r, p.ending())
	case strings.Contains(p.ending().Reason, "message size"):
		return badMessage(ErrTooLarge, p.ending())
	}
	return badMessage(ErrRefused, p.ending())
}
