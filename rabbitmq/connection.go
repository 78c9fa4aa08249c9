package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

// connection is one connection of the client, whose own recovery is off: that would renumber the deliveries.
type connection struct {
	*amqp.Connection
	socket  net.Conn
	timeout time.Duration                 // of a call
	blocked atomic.Pointer[amqp.Blocking] // the broker's latest word, or nil
}

// connect tries each node once, and returns the last one's error.
func (s *server) connect(ctx context.Context) (c *connection, err error) {
	for _, node := range s.nodes {
		if c, err = s.connectTo(ctx, node); err == nil {
			s.history.Worked(route{})
			return c, nil
		}
	}
	return nil, s.blame(route{}, err)
}

func (s *server) connectTo(ctx context.Context, node *url.URL) (_ *connection, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.ConnectTimeout)
	defer cancel()
	c, config := &connection{timeout: s.ConnectTimeout}, amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName(cmp.Or(s.Name, "aloe"))
	if s.TLS != (broker.TLS{}) {
		if config.TLSClientConfig, err = s.TLS.Load(node.Hostname()); err != nil {
			return nil, err
		}
	}
	var spare func() bool
	config.Dial = func(network, address string) (net.Conn, error) {
		socket, err := s.Dial(ctx, network, address)
		if err == nil {
			c.socket = coalesce(socket)
			spare = c.cutAfter(ctx, c.timeout)
		}
		return c.socket, err
	}
	c.Connection, err = amqp.DialConfig(node.String(), config)
	if spare != nil && !spare() { // The client takes any break during the login for a wrong password.
		return nil, cmp.Or(ctx.Err(), context.DeadlineExceeded)
	} else if err != nil {
		return nil, err
	}
	go func(changes <-chan amqp.Blocking) {
		for change := range changes {
			c.blocked.Store(&change)
		}
	}(c.NotifyBlocked(make(chan amqp.Blocking, 1)))
	return c, nil
}

// cutAfter closes the socket if ctx ends or the timeout passes before spare is called. Nothing else ends a call of the client.
func (c *connection) cutAfter(ctx context.Context, timeout time.Duration) (spare func() bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	return func() bool { defer cancel(); return stop() }
}

func (c *connection) close() {
	defer c.cutAfter(context.Background(), time.Second)()
	_ = c.Close()
}

func (c *connection) blockage() error {
	if b := c.blocked.Load(); b != nil && b.Active {
		return delegate.Unavailable(fmt.Errorf("rabbitmq: %w: %s", ErrBlocked, b.Reason))
	}
	return nil
}

// channel is a channel of the client. Once that is closed, ending says why.
type channel struct {
	*amqp.Channel
	ending func() *amqp.Error
}

// open returns a new channel, after setUp has had it.
func (c *connection) open(ctx context.Context, setUp func(*channel) error) (*channel, error) {
	defer c.cutAfter(ctx, c.timeout)()
	opened, err := c.Channel()
	if err != nil {
		return nil, err
	}
	closed := opened.NotifyClose(make(chan *amqp.Error, 1))
	ch := &channel{opened, sync.OnceValue(func() *amqp.Error { return cmp.Or(<-closed, amqp.ErrClosed) })}
	return ch, setUp(ch)
}

// check makes a connection of its own, and fails if the route's exchange, or with none its queue, is missing.
func (s *server) check(ctx context.Context, r route) error {
	c, err := s.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	_, err = c.open(ctx, func(ch *channel) (err error) {
		if r.exchange != "" {
			err = ch.ExchangeDeclarePassive(r.exchange, "", false, false, false, false, nil)
		} else if r.key != "" {
			_, err = ch.QueueDeclarePassive(r.key, false, false, false, false, nil)
		}
		return err
	})
	// A login may be allowed to publish to what it may not look at.
	if e, ok := errors.AsType[*amqp.Error](err); err == nil || ok && (e.Code == amqp.AccessRefused || e.Code == amqp.ResourceLocked) {
		s.found.Worked(r)
		return nil
	}
	return s.blame(r, err)
}
