//go:build integration

package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/brokertest"
)

var (
	protocols = map[string]mqtt.Version{"5": mqtt.V5, "3.1.1": mqtt.V311}
	levels    = map[mqtt.QoS]string{mqtt.AtLeastOnce: "1", mqtt.ExactlyOnce: "2"}
)

// checkRules runs the conformance suite in both versions of the protocol, at each QoS.
func checkRules(t *testing.T, url string, unordered bool, qualities ...mqtt.QoS) {
	for protocol, version := range protocols {
		for _, qos := range qualities {
			t.Run(protocol+" at QoS "+levels[qos], func(t *testing.T) {
				brokertest.Run(t, brokertest.Log, func(t *testing.T) brokertest.Broker {
					m := newMQTT(t, url, version, qos)
					b := m.describe(m.newTopic)
					b.Unordered = unordered
					if version == mqtt.V311 {
						b.Exempt = map[string]string{"a moved message keeps its key": "MQTT 3.1.1 has no place for a key"}
					}
					return b
				})
			})
		}
	}
}

type mqttBroker struct {
	network
	t      *testing.T
	config mqtt.Config
	qos    mqtt.QoS
	sender *mqtt.Sender
}

func newMQTT(t *testing.T, url string, version mqtt.Version, qos mqtt.QoS) *mqttBroker {
	m := &mqttBroker{t: t, qos: qos}
	m.config = mqtt.Config{URL: url, Version: version, Dial: m.subscribers.dial}
	var err error
	m.sender, err = mqtt.NewSender(mqtt.Config{URL: url, Version: version, AssumeSubscribers: true, Dial: m.senders.dial})
	require.NoError(t, err)
	t.Cleanup(m.sender.Close)
	return m
}

// subscribe returns a new topic, and its subscriber.
func (m *mqttBroker) subscribe() (string, stream.Stream[*mqtt.Message]) {
	t := m.t
	topic, config := testenv.Name(t, "queue"), m.config
	config.ClientID = topic
	subscription := mqtt.Subscription{Filters: []string{topic}, QoS: m.qos}
	require.NoError(t, mqtt.CreateSession(t.Context(), config, subscription))
	return topic, mqtt.Receive(config, subscription)
}

func (m *mqttBroker) newTopic() brokertest.Topic {
	topic, messages := m.subscribe()
	return brokertest.NewTopic(messages, m.sender.Endpoint(topic), func(s stream.Stream[[]byte]) stream.Stream[mqtt.Result] {
		return mqtt.Send(s, m.sender, func(payload []byte) (*mqtt.Message, error) {
			return &mqtt.Message{Topic: topic, Payload: payload, QoS: m.qos}, nil
		})
	})
}
