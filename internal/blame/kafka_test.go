//go:build integration

package blame

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

const partitions = 2

var errNoToken = errors.New("the identity provider is down")

// securedKafka is a broker whose logins last a few seconds, with a super user's clients.
type securedKafka struct {
	*kafkatest.Cluster
	node   *testenv.KafkaNode
	certs  *testenv.Certs
	client *kgo.Client
	access testenv.KafkaAccess
}

func startKafka(t *testing.T) *securedKafka {
	certs := testenv.NewCerts(t)
	apache := testenv.NewApacheKafka(t, testenv.KafkaConfig{Security: &testenv.KafkaSecurity{Certs: certs, Reauth: 4 * time.Second}})
	client, err := apache.Cluster().Client(kgo.MetadataMinAge(100*time.Millisecond), kgo.ProducerLinger(0))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &securedKafka{apache.Cluster(), apache.Nodes[0], certs, client, testenv.KafkaAccess{Client: client}}
}

// kafkaTopic is a [topic] whose user and consumer group have its name.
type kafkaTopic struct {
	t       *testing.T
	cluster *securedKafka
	name    string
	id      *identity
	config  kafka.Config
	sender  *kafka.Sender
	proxy   *testenv.Proxy
	// noTokens makes the token source fail.
	noTokens atomic.Bool
	// refused counts the records that franz-go has failed.
	refused atomic.Int64
	// deleted has the payloads that were in the topic when it was deleted.
	deleted     []string
	connections sync.Map // of net.Conn
}

func (k *securedKafka) newTopic(t *testing.T, role role, login login) topic {
	topic := &kafkaTopic{t: t, cluster: k, name: testenv.Name(t, "topic")}
	require.NoError(t, k.CreateTopic(topic.name, partitions, nil))
	topic.configure(login)
	if role == reader {
		require.NoError(t, k.access.Grant(bounded(t), topic.name,
			testenv.TopicRight(kmsg.ACLOperationRead, topic.name), testenv.GroupRight(kmsg.ACLOperationRead, topic.name)))
		return topic
	}
	// Describe outlives a revoked Write, so the client still sees the topic. The right to the
	// mistyped name lets the broker say that there is no such topic.
	require.NoError(t, k.access.Grant(bounded(t), topic.name, topic.writeRight(),
		testenv.TopicRight(kmsg.ACLOperationDescribe, topic.name), testenv.TopicRight(kmsg.ACLOperationWrite, topic.name+typo)))
	var err error
	topic.sender, err = kafka.NewSender(topic.config)
	require.NoError(t, err)
	t.Cleanup(topic.sender.Close)
	return topic
}

func (k *kafkaTopic) configure(login login) {
	node, trust := k.cluster.node, kafka.TLS{CAFile: k.cluster.certs.CAFile}
	scram := kafka.SASL{Mechanism: "SCRAM-SHA-512", Username: k.name, Password: passwordOnBroker(false)}
	switch login {
	case byCertificate:
		k.id = newIdentity(k.t, k.cluster.certs, k.name)
		trust.CertFile, trust.KeyFile = k.id.certFile, k.id.keyFile
		k.config = kafka.Config{Brokers: []string{node.TLSAddr}, TLS: trust}
	case byToken:
		k.config = kafka.Config{Brokers: []string{node.SASLTLSAddr}, TLS: trust, SASL: kafka.SASL{Mechanism: "OAUTHBEARER", TokenSource: k.token}}
	case byPassword:
		k.setRotated(false)
		k.config = kafka.Config{Brokers: []string{node.SASLTLSAddr}, TLS: trust, SASL: scram}
	case throughProxy:
		k.setRotated(false)
		k.proxy = testenv.NewProxy(k.t, node.SASLAddr)
		k.config = kafka.Config{Brokers: []string{node.SASLAddr}, SASL: scram, Options: []kgo.Opt{
			kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, k.proxy.Addr())
			}),
		}}
	}
	k.config.Options = append(k.config.Options, kgo.RecordDeliveryTimeout(sendTimeout), kgo.WithHooks(k))
}

func (k *kafkaTopic) token(context.Context) (string, error) {
	if k.noTokens.Load() {
		return "", errNoToken
	}
	return testenv.UnsecuredToken(k.name), nil
}

func (k *kafkaTopic) writeRight() testenv.Right {
	return testenv.TopicRight(kmsg.ACLOperationWrite, k.name)
}

func (k *kafkaTopic) write(payloads ...string) {
	records := make([]*kgo.Record, len(payloads))
	for i, payload := range payloads {
		records[i] = &kgo.Record{Topic: k.name, Key: []byte(payload), Value: []byte(payload)}
	}
	require.NoError(k.t, k.cluster.client.ProduceSync(bounded(k.t), records...).FirstErr())
}

func (k *kafkaTopic) read() []string {
	payloads := slices.Clone(k.deleted)
	records, err := k.cluster.Records(k.name)
	require.NoError(k.t, err)
	for _, r := range records {
		payloads = append(payloads, string(r.Value))
	}
	return payloads
}

func (k *kafkaTopic) receive(decode codec.Decoder[*string], deadLetter func(context.Context, []byte) error) stream.Stream[*string] {
	records := kafka.Receive(k.config, kafka.Subscription{Group: k.name, Topics: []string{k.name}})
	records = delegating(records, deadLetter, func(r *kafka.Record) []byte { return r.Value })
	return project(kafka.Decode(records, decode), func(d kafka.Decoded[*string]) *string { return d.Value })
}

func (k *kafkaTopic) send(values stream.Stream[*string], mistyped bool) results {
	name := k.name
	if mistyped {
		name += typo
	}
	key := func(value *string) []byte { return []byte(*value) }
	return project(kafka.Send(values, k.sender, kafka.Encode(name, encode, key)), discard)
}

func (k *kafkaTopic) sendOne(ctx context.Context, payload []byte) error {
	return k.sender.SendRecord(ctx, &kafka.Record{Topic: k.name, Value: payload})
}

func (k *kafkaTopic) endpoint() delegate.Endpoint { return k.sender.Endpoint(k.name) }

func (k *kafkaTopic) identity() *identity { return k.id }

func (k *kafkaTopic) setDenied(denied bool) {
	if denied {
		require.NoError(k.t, k.cluster.access.Revoke(bounded(k.t), k.name, k.writeRight()))
	} else {
		require.NoError(k.t, k.cluster.access.Grant(bounded(k.t), k.name, k.writeRight()))
	}
}

func (k *kafkaTopic) setDown(down bool) {
	if down {
		k.proxy.Refuse()
	} else {
		k.proxy.Heal()
	}
}

func (k *kafkaTopic) setRotated(rotated bool) {
	require.NoError(k.t, k.cluster.access.SetPassword(bounded(k.t), k.name, passwordOnBroker(rotated)))
}

// setDeleted deletes the topic, to which nothing may be on its way, or creates it again.
func (k *kafkaTopic) setDeleted(deleted bool) {
	if !deleted {
		require.NoError(k.t, k.cluster.CreateTopic(k.name, partitions, nil))
		return
	}
	k.deleted = k.read()
	_, err := kadm.NewClient(k.cluster.client).DeleteTopic(bounded(k.t), k.name)
	require.NoError(k.t, err)
	require.Eventually(k.t, func() bool {
		_, err := k.cluster.Records(k.name)
		return errors.Is(err, kerr.UnknownTopicOrPartition)
	}, patience, 50*time.Millisecond)
}

// OnBrokerConnect implements [kgo.HookBrokerConnect].
func (k *kafkaTopic) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, conn net.Conn, err error) {
	if err == nil {
		k.connections.Store(conn, nil)
	}
}

// OnProduceRecordUnbuffered implements [kgo.HookProduceRecordUnbuffered].
func (k *kafkaTopic) OnProduceRecordUnbuffered(_ *kgo.Record, err error) {
	if err != nil {
		k.refused.Add(1)
	}
}

func (k *kafkaTopic) disconnect() {
	for conn := range k.connections.Range {
		_ = conn.(net.Conn).Close()
	}
}
