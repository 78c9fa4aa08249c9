//go:build integration

package rabbitmq_test

import (
	"context"
	"net"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/killtest"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/brokertest"
)

const (
	maxMessageSize = 1 << 20
	definitions    = `{"vhosts": [{"name": "/"}, {"name": "closed"}],
	"users": [{"name": "guest", "password": "guest", "tags": []}, {"name": "reader", "password": "p@ss/word", "tags": []},
		{"name": "nobody", "password": "nobody", "tags": []}],
	"permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"},
		{"user": "reader", "vhost": "/", "configure": "^$", "write": "^$", "read": ".*"},
		{"user": "nobody", "vhost": "/", "configure": "^$", "write": "^$", "read": "^$"}]}`
)

// TestOnRabbitMQ has the tests that share one broker, which takes seconds to start.
func TestOnRabbitMQ(t *testing.T) {
	certs := testenv.NewCerts(t)
	server := testenv.NewAMQPBroker(t, testenv.RabbitMQConfig{
		Lines: []string{"max_message_size = 1048576"}, Advanced: "{channel_tick_interval, 100}",
		Definitions: definitions, TLS: certs,
	})
	for kind, args := range kinds {
		t.Run("the rules on a "+kind+" queue", func(t *testing.T) {
			brokertest.Run(t, brokertest.Queue, func(t *testing.T) brokertest.Broker { return conformance(newScene(t, server), args) })
		})
	}
	t.Run("receiving", func(t *testing.T) { testReceiving(newScene(t, server)) })
	t.Run("sending", func(t *testing.T) { testSending(newScene(t, server)) })
	t.Run("faults", func(t *testing.T) { testFaults(newScene(t, server), certs) })
	t.Run("a blocked connection is an outage", func(t *testing.T) { testBlocked(newScene(t, server)) })
}

func sendTo(sender *rabbitmq.Sender, queue string) func(stream.Stream[[]byte]) stream.Stream[rabbitmq.Result] {
	return func(payloads stream.Stream[[]byte]) stream.Stream[rabbitmq.Result] {
		return rabbitmq.Send(payloads, sender, to[[]byte](queue))
	}
}

func conformance(s *scene, args amqp.Table) brokertest.Broker {
	receiving, receivers := s.proxied()
	sending, senders := s.proxied()
	// The two have one address, since a move into the stream's own queue is known by that.
	sending.URL, sending.Dial = receiving.URL, dialing(senders.Addr())
	sender := s.newSender(sending)
	return brokertest.Broker{
		NewTopic: func() brokertest.Topic {
			queue := s.queue(args)
			messages := rabbitmq.Receive(receiving, rabbitmq.Subscription{Queue: queue, OnNack: broker.NackRequeue})
			return brokertest.NewTopic(messages, sender.Endpoint(queue), sendTo(sender, queue))
		},
		SenderOutage:   func() func() { senders.Refuse(); return senders.Heal },
		CutConnections: func() { receivers.Cut(); senders.Cut() },
	}
}

func dialing(addr string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func TestKillsLoseNothing(t *testing.T) {
	type place struct{ URL, In, Out, Dead string }
	killtest.Run(t, killtest.Broker[place]{
		Start: func() (direct, victim place, cut func()) {
			s := newScene(t, testenv.NewAMQPBroker(t, testenv.RabbitMQConfig{}))
			direct = place{s.config.URL, s.queue(quorum), s.queue(classic), s.queue(quorum)}
			proxied, proxy := s.proxied()
			victim = direct
			victim.URL = proxied.URL
			return direct, victim, proxy.Cut
		},
		Open: func(p place) (in, out, dead killtest.Queue) {
			s := &scene{T: t, config: rabbitmq.Config{URL: p.URL}}
			sender := s.newSender(s.config)
			open := func(queue string) killtest.Queue {
				return killtest.NewQueue(s.receive(queue), sender.Endpoint(queue), sendTo(sender, queue))
			}
			return open(p.In), open(p.Out), open(p.Dead)
		},
		Policies: func(dead delegate.Endpoint) []delegate.Policy {
			return []delegate.Policy{delegate.Requeue().WithInterval(0).WithMaxRetries(2), delegate.MoveTo(dead)}
		},
	})
}
