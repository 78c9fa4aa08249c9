//go:build integration

package conformance_test

import (
	"crypto/rand"
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/sqs"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/brokertest"
)

func TestElasticMQ(t *testing.T) {
	t.Parallel()
	server := testenv.NewElasticMQ(t)
	t.Run("to and from Kafka", func(t *testing.T) { newSQS(t, server).checkCrossing(newKafka(t).route) })
	t.Run("to and from MQTT", func(t *testing.T) {
		newSQS(t, server).checkCrossing(newMQTT(t, testenv.NewMosquitto(t, testenv.MosquittoConfig{}).URL(), mqtt.V5, mqtt.AtLeastOnce).route)
	})
	t.Run("to and from RabbitMQ", func(t *testing.T) { newSQS(t, server).checkCrossing(rabbitMQRoutes(t)) })
	t.Run("standard", func(t *testing.T) {
		brokertest.Run(t, brokertest.Queue, func(t *testing.T) brokertest.Broker {
			s := newSQS(t, server)
			b := s.describe(func() brokertest.Topic { return s.newTopic(server.NewQueue(t)) })
			b.Unordered = true
			return b
		})
	})
	t.Run("FIFO", func(t *testing.T) {
		brokertest.Run(t, brokertest.Queue, func(t *testing.T) brokertest.Broker {
			s := newSQS(t, server)
			b := s.describe(func() brokertest.Topic { return s.newTopic(server.NewQueue(t, "FifoQueue", "true")) })
			b.Unordered = true
			return b
		})
	})
}

type sqsBroker struct {
	network
	t      *testing.T
	server *testenv.ElasticMQ
	config sqs.Config
	sender *sqs.Sender
}

func newSQS(t *testing.T, server *testenv.ElasticMQ) *sqsBroker {
	s := &sqsBroker{t: t, server: server}
	through := func(d *dialer) sqs.Config {
		config, transport := testenv.LocalAWS(server.Addr), &http.Transport{DialContext: d.dial, MaxIdleConnsPerHost: 64}
		t.Cleanup(transport.CloseIdleConnections)
		config.HTTPClient = &http.Client{Transport: transport}
		config.APIOptions = append(config.APIOptions, testenv.ShortPolls)
		return sqs.Config{AWS: config}
	}
	s.config = through(&s.subscribers)
	var err error
	s.sender, err = sqs.NewSender(through(&s.senders))
	require.NoError(t, err)
	t.Cleanup(s.sender.Close)
	return s
}

func (s *sqsBroker) subscribe(queue string) stream.Stream[*sqs.Message] {
	// A poll that is cut may have taken messages, which then stay away for the visibility timeout.
	return sqs.Receive(s.config, sqs.Subscription{Queue: queue, OnNack: broker.NackRequeue, Lanes: 1, VisibilityTimeout: 4 * time.Second})
}

func (s *sqsBroker) newTopic(queue string) brokertest.Topic {
	return brokertest.NewTopic(s.subscribe(queue), s.sender.Endpoint(queue), func(payloads stream.Stream[[]byte]) stream.Stream[sqs.Result] {
		// The rules have many messages in hand at once, which a FIFO queue allows only for different groups.
		return sqs.Send(payloads, s.sender, sqs.Encode(queue, unchanged, func([]byte) string { return rand.Text() }))
	})
}

func (s *sqsBroker) route(attributes ...string) route {
	queue := s.server.NewQueue(s.t, attributes...)
	return route{s.sender.Endpoint(queue), sourcesOf(s.subscribe(queue))}
}

// checkCrossing moves messages from one broker to SQS and back, and from SQS to that broker and back.
func (s *sqsBroker) checkCrossing(other func() route) {
	t := s.t
	for _, attributes := range [][]string{nil, {"FifoQueue", "true"}} {
		foreign := alo.Message{Key: []byte{0, 0xff, '\n'}, Value: []byte{0xc3, 0}, Headers: []alo.Header{
			{Key: "z", Value: []byte{0xfe, 0}}, {Key: "nil"}, {Key: "z", Value: []byte{}}, {Key: "aloe-envelope", Value: []byte("1")},
		}}
		origin, dead, back := other(), s.route(attributes...), other()
		put(t, origin.endpoint, foreign)
		moveOne(t, origin.sources, dead.endpoint)
		moveOne(t, dead.sources, back.endpoint)
		got := first(t, back.sources)
		content := alo.Message{Key: got.Key, Value: got.Value, Headers: got.Headers[:len(foreign.Headers)]}
		assert.Equal(t, foreign, content)
		assert.Equal(t, "2", header(got, delegate.HeaderFailedAttempts))
		assert.Equal(t, "sqs", header(got, delegate.HeaderSourceSystem))
		assert.Equal(t, origin.endpoint.Destination().Topic, header(got, delegate.HeaderOriginTopic))
	}

	from, dead, queue := s.route("FifoQueue", "true"), other(), s.server.NewQueue(t, "FifoQueue", "true")
	native := sqs.Message{Queue: from.endpoint.Destination().Topic, Body: []byte("é"), GroupID: "group", Attributes: []sqs.Attribute{
		{Name: "bytes", Value: []byte("text"), Type: "Binary"}, {Name: "count", Value: []byte("7"), Type: "Number.int"}, {Name: "plain", Value: []byte("a")},
	}}
	require.NoError(t, s.sender.SendMessage(t.Context(), &native))
	moveOne(t, from.sources, dead.endpoint)
	moveOne(t, dead.sources, s.sender.Endpoint(queue))
	got := first(t, s.subscribe(queue))
	assert.Equal(t, []any{native.Body, native.GroupID, native.Attributes}, []any{got.Body, got.GroupID, got.Attributes[:3]})
}

// rabbitMQRoutes starts RabbitMQ, and returns a function that makes a queue there.
func rabbitMQRoutes(t *testing.T) func() route {
	config := rabbitmq.Config{URL: testenv.NewAMQPBroker(t, testenv.RabbitMQConfig{}).URL()}
	conn, err := amqp.Dial(config.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	admin, err := conn.Channel()
	require.NoError(t, err)
	sender, err := rabbitmq.NewSender(config)
	require.NoError(t, err)
	t.Cleanup(sender.Close)
	return func() route {
		queue, err := admin.QueueDeclare(testenv.Name(t, "queue"), true, false, false, false, nil)
		require.NoError(t, err)
		return route{sender.Endpoint(queue.Name), sourcesOf(rabbitmq.Receive(config, rabbitmq.Subscription{Queue: queue.Name}))}
	}
}
