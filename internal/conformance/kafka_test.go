package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/brokertest"
)

func TestKafka(t *testing.T) {
	brokertest.Run(t, brokertest.Log, func(t *testing.T) brokertest.Broker {
		k := newKafka(t)
		b := k.describe(k.newTopic)
		b.KeepsLaterAcks = true
		return b
	})
}

func TestKafkaShareGroup(t *testing.T) {
	brokertest.Run(t, brokertest.Queue, func(t *testing.T) brokertest.Broker {
		k := newKafka(t)
		return k.describe(func() brokertest.Topic {
			topic := k.createTopic()
			return k.topic(topic, kafka.ReceiveShared(k.config, kafka.ShareSubscription{Group: topic, Topics: []string{topic}, OnNack: broker.NackRequeue}))
		})
	})
}

type kafkaBroker struct {
	network
	t       *testing.T
	cluster *kafkatest.Cluster
	config  kafka.Config
	sender  *kafka.Sender
}

func newKafka(t *testing.T) *kafkaBroker {
	k := &kafkaBroker{t: t, cluster: testenv.Kafka(t)}
	k.config = kafka.Config{Brokers: k.cluster.Brokers(), Options: []kgo.Opt{kgo.Dialer(k.subscribers.dial)}}
	var err error
	k.sender, err = kafka.NewSender(kafka.Config{Brokers: k.cluster.Brokers(), Options: []kgo.Opt{kgo.Dialer(k.senders.dial)}})
	require.NoError(t, err)
	t.Cleanup(k.sender.Close)
	return k
}

func (k *kafkaBroker) createTopic() string {
	topic := testenv.Name(k.t, "queue")
	require.NoError(k.t, k.cluster.CreateTopic(topic, 1, nil))
	return topic
}

// subscribe returns a new topic, and its subscriber.
func (k *kafkaBroker) subscribe() (string, stream.Stream[*kafka.Record]) {
	topic := k.createTopic()
	return topic, kafka.Receive(k.config, kafka.Subscription{Group: topic, Topics: []string{topic}})
}

func (k *kafkaBroker) newTopic() brokertest.Topic { return k.topic(k.subscribe()) }

func (k *kafkaBroker) topic(topic string, records stream.Stream[*kafka.Record]) brokertest.Topic {
	return brokertest.NewTopic(records, k.sender.Endpoint(topic), func(s stream.Stream[[]byte]) stream.Stream[kafka.Result] {
		return kafka.Send(s, k.sender, kafka.Encode(topic, unchanged, nil))
	})
}
