package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/rabbitmq/internal/inbox"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// Subscription says what to consume.
type Subscription struct {
	// Queue is a classic or a quorum queue, which must exist.
	Queue string `env:"QUEUE"`
	// Prefetch is how many messages the process may have unfinished, from 1 to 2,000. The default is 500.
	Prefetch int `env:"PREFETCH"`
	// OnNack says what becomes of a nack that no delegator has taken. The default is to emit it.
	OnNack broker.NackMode `env:"ON_NACK"`
	// DeliveryLimit is the delivery-limit of a quorum queue. The default is RabbitMQ's, 20. A message that
	// has used half of it is replaced with a copy at the end of the queue, so that stops and lost
	// connections cannot make the broker drop it. -1 turns that off, and lets the broker's limit apply.
	DeliveryLimit int `env:"DELIVERY_LIMIT"`
	// ConsumerTimeout is how long the broker is asked to wait for an ack. The default of 7 days outlasts
	// a hold. RabbitMQ heeds it from 4.3 on. Before that, the queue's or the broker's own setting applies.
	ConsumerTimeout time.Duration `env:"CONSUMER_TIMEOUT"`
	// CrashNotes is where the crash guard keeps its notes, such as a directory.Endpoint. The default is
	// the first directory that a policy moves to. With neither, the guard blames nothing.
	CrashNotes broker.Files `env:"-" json:"-"`
}

// maxPrefetch is where a quorum queue caps the window. The inbox must know when that is full.
const maxPrefetch = 2000

func (s Subscription) check() error {
	switch {
	case s.Queue == "" || len(s.Queue) > maxName:
		return configError("Subscription.Queue is %.100q; it must have from 1 to %d bytes", s.Queue, maxName)
	case s.Prefetch < 0 || s.Prefetch > maxPrefetch:
		return configError("Subscription.Prefetch is %d; it must be from 1 to %d", s.Prefetch, maxPrefetch)
	case s.DeliveryLimit < -1 || s.ConsumerTimeout < 0 || s.OnNack.Validate() != nil:
		return configError("Subscription.DeliveryLimit, ConsumerTimeout or OnNack is out of range")
	}
	return nil
}

// Receive returns the stream of a queue's messages, in one lane. A message is acked when its element is.
// If the connection is lost or the broker cancels the consumer, the lane's work is cancelled, and the
// broker delivers the unfinished messages again, to the next connection or to another consumer.
func Receive(config Config, subscription Subscription) stream.Stream[*Message] {
	return stream.FromSource(func() broker.Source[*Message] {
		srv, err := config.resolve()
		return func(ctx context.Context, out *broker.Outlet[*Message]) error {
			if err := cmp.Or(err, subscription.check()); err != nil {
				return err
			}
			r := &receiver{Subscription: subscription, ctx: ctx, server: srv, out: out, copier: newSender(srv)}
			r.Prefetch, r.DeliveryLimit = cmp.Or(r.Prefetch, 500), cmp.Or(r.DeliveryLimit, 20)
			defer r.copier.Close()
			return inbox.Queue[*Message, amqp.Delivery]{
				Info:   lane.Info{System: system, Server: srv.host(), Topic: r.Queue, Partition: -1},
				Window: r.Prefetch, OnNack: r.OnNack, CrashNotes: r.CrashNotes, Connect: r.consume,
			}.Consume(ctx, out, func(to delegate.Destination) bool { return to == srv.destination(r.Queue) })
		}
	})
}

// receiver is one subscription.
type receiver struct {
	Subscription
	ctx    context.Context
	server *server
	out    *broker.Outlet[*Message]
	copier *Sender // has its own connection, since the broker reads no acks from one that it has blocked
}

// consumer is one connection of a receiver. It implements [inbox.Consumer].
type consumer struct {
	*receiver
	*channel
	conn       *connection
	deliveries <-chan amqp.Delivery
}

const consumerTag = "aloe"

func (r *receiver) consume(ctx context.Context) (_ inbox.Consumer[*Message, amqp.Delivery], err error) {
	c, timeout := &consumer{receiver: r}, min(cmp.Or(r.ConsumerTimeout, 7*24*time.Hour).Milliseconds(), math.MaxUint32)
	if c.conn, err = r.server.connect(ctx); err != nil {
		return nil, err
	}
	if c.channel, err = c.conn.open(ctx, func(ch *channel) (err error) {
		if err = ch.Qos(r.Prefetch, 0, false); err == nil {
			c.deliveries, err = ch.Consume(r.Queue, consumerTag, false, false, false, false, Table{amqp.ConsumerTimeoutArg: timeout})
		}
		return err
	}); err != nil {
		c.conn.close()
		return nil, r.server.blame(route{key: r.Queue}, err)
	}
	r.server.history.Worked(route{key: r.Queue})
	return c, nil
}

func (c *consumer) Deliveries() <-chan amqp.Delivery { return c.deliveries }

func (c *consumer) Lost() error {
	if c.IsClosed() {
		return c.server.blame(route{key: c.Queue}, c.ending())
	}
	return c.server.blame(route{key: c.Queue}, errors.New("the broker has cancelled the consumer, as when the queue is deleted"))
}

// Tell drops the client's error: the connection is then lost, and the message comes again.
func (c *consumer) Tell(m inbox.Message[*Message], answer inbox.Answer, andEarlier bool) {
	if tag := m.(*delivery).tag; answer == inbox.Ack {
		_ = c.Ack(tag, andEarlier)
	} else {
		_ = c.Reject(tag, answer == inbox.Requeue)
	}
}

// Close cancels the consumer first, which the broker confirms after it has passed the acks to the queue.
func (c *consumer) Close() {
	defer c.conn.cutAfter(context.Background(), c.server.ConnectTimeout)()
	_ = c.Cancel(consumerTag, false)
	_ = c.channel.Close()
	c.conn.close()
}
