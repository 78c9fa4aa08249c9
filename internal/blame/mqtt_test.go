//go:build integration

package blame

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

const (
	mqttName = "orders"
	mqttUser = "stream"
	// endMark is the payload that tells read when it has had all earlier ones.
	endMark = "end"
)

var mqttAdmin = testenv.MosquittoUser{Name: "admin", Password: "admin", Read: []string{"#"}, Write: []string{"#"}}

// mosquitto is the path of a build of Mosquitto.
type mosquitto string

// mqttTopic is a [topic] on a broker of its own, where a session keeps what is sent to it.
type mqttTopic struct {
	t      *testing.T
	broker *testenv.Mosquitto
	user   testenv.MosquittoUser
	id     *identity
	config mqtt.Config
	sender *mqtt.Sender
}

func (binary mosquitto) newTopic(t *testing.T, role role, _ login) topic {
	certs, names := testenv.NewCerts(t), []string{mqttName}
	m := &mqttTopic{t: t, id: newIdentity(t, certs, mqttUser)}
	m.user = testenv.MosquittoUser{Name: mqttUser, Password: passwordOnBroker(false), Read: names, Write: names}
	m.broker = testenv.NewMosquitto(t, testenv.MosquittoConfig{
		Binary: string(binary), TLS: certs, RequireClientCert: true, Users: []testenv.MosquittoUser{mqttAdmin, m.user},
		Lines: []string{"persistence true", "max_queued_messages 0"},
	})
	m.config = mqtt.Config{
		URL: "mqtts://" + m.broker.TLSAddr, ClientID: mqttUser, Username: mqttUser, Password: m.user.Password,
		TLS:         mqtt.TLS{CAFile: certs.CAFile, CertFile: m.id.certFile, KeyFile: m.id.keyFile},
		SendTimeout: sendTimeout,
	}
	if role == reader {
		require.NoError(t, mqtt.CreateSession(bounded(t), m.config, mqtt.Subscription{Filters: names}))
		return m
	}
	m.asAdmin(func(client *paho.Client, _ <-chan string) {
		_, err := client.Subscribe(bounded(t), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: mqttName, QoS: 1}}})
		require.NoError(t, err)
	})
	var err error
	m.sender, err = mqtt.NewSender(m.config)
	require.NoError(t, err)
	t.Cleanup(m.sender.Close)
	return m
}

// asAdmin calls use with a client of the super user's persistent session, and the payloads
// that it receives.
func (m *mqttTopic) asAdmin(use func(client *paho.Client, received <-chan string)) {
	conn, err := net.Dial("tcp", m.broker.Addr)
	require.NoError(m.t, err)
	defer conn.Close()
	received := make(chan string)
	client := paho.NewClient(paho.ClientConfig{
		Conn: conn, PacketTimeout: patience,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			select {
			case received <- string(p.Packet.Payload):
			case <-m.t.Context().Done():
			}
			return true, nil
		}},
	})
	_, err = client.Connect(bounded(m.t), &paho.Connect{
		ClientID: mqttAdmin.Name, Username: mqttAdmin.Name, UsernameFlag: true, Password: []byte(mqttAdmin.Password), PasswordFlag: true,
		Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
	})
	require.NoError(m.t, err)
	use(client, received)
	require.NoError(m.t, client.Disconnect(new(paho.Disconnect)))
}

func (m *mqttTopic) publish(client *paho.Client, payloads ...string) {
	for _, payload := range payloads {
		_, err := client.Publish(bounded(m.t), &paho.Publish{Topic: mqttName, QoS: 1, Payload: []byte(payload)})
		require.NoError(m.t, err)
	}
}

func (m *mqttTopic) write(payloads ...string) {
	m.asAdmin(func(client *paho.Client, _ <-chan string) { m.publish(client, payloads...) })
}

func (m *mqttTopic) read() (payloads []string) {
	m.asAdmin(func(client *paho.Client, received <-chan string) {
		m.publish(client, endMark)
		for deadline := time.After(patience); ; {
			select {
			case payload := <-received:
				if payload == endMark {
					return
				}
				payloads = append(payloads, payload)
			case <-deadline:
				m.t.Fatalf("Mosquitto did not deliver the end mark within %v", patience)
			}
		}
	})
	return payloads
}

func (m *mqttTopic) receive(decode codec.Decoder[*string], deadLetter func(context.Context, []byte) error) stream.Stream[*string] {
	messages := mqtt.Receive(m.config, mqtt.Subscription{Filters: []string{mqttName}})
	messages = delegating(messages, deadLetter, func(m *mqtt.Message) []byte { return m.Payload })
	return project(mqtt.Decode(messages, decode), func(d mqtt.Decoded[*string]) *string { return d.Value })
}

// send to a mistyped name is denied, because the user's rights cover only the true one.
func (m *mqttTopic) send(values stream.Stream[*string], mistyped bool) results {
	name := mqttName
	if mistyped {
		name += typo
	}
	return project(mqtt.Send(values, m.sender, mqtt.Encode(name, encode, nil)), discard)
}

func (m *mqttTopic) sendOne(ctx context.Context, payload []byte) error {
	return m.sender.SendMessage(ctx, &mqtt.Message{Topic: mqttName, Payload: payload})
}

func (m *mqttTopic) endpoint() delegate.Endpoint { return m.sender.Endpoint(mqttName) }

func (m *mqttTopic) identity() *identity { return m.id }

func (m *mqttTopic) setDenied(denied bool) {
	if m.user.Write = nil; !denied {
		m.user.Write = []string{mqttName}
	}
	require.NoError(m.t, m.broker.SetUsers(bounded(m.t), mqttAdmin, m.user))
}

func (m *mqttTopic) setRotated(rotated bool) {
	m.user.Password = passwordOnBroker(rotated)
	require.NoError(m.t, m.broker.SetUsers(bounded(m.t), mqttAdmin, m.user))
}

func (m *mqttTopic) setDown(down bool) {
	if down {
		require.NoError(m.t, m.broker.Stop())
	} else {
		require.NoError(m.t, m.broker.Restart(bounded(m.t)))
	}
}

func (m *mqttTopic) disconnect() {
	m.setDown(true)
	m.setDown(false)
}
