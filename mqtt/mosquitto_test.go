//go:build integration

package mqtt_test

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/mqtt"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

const unlimitedQueue = "max_queued_messages 0"

// onMosquitto runs test on a new broker of each build, in each version of the protocol.
func onMosquitto(t *testing.T, setup testenv.MosquittoConfig, test func(*testing.T, *testenv.Mosquitto, mqtt.Config)) {
	t.Parallel()
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		eachVersion(t, func(t *testing.T, version mqtt.Version) {
			setup.Binary = binary
			broker := testenv.NewMosquitto(t, setup)
			test(t, broker, mqtt.Config{URL: broker.URL(), ClientID: "client", Version: version, AssumeSubscribers: true})
		})
	})
}

func withLines(lines ...string) testenv.MosquittoConfig { return testenv.MosquittoConfig{Lines: lines} }

// publish sends the numbers from 0 up to n, padded with spaces to size.
func publish(t testing.TB, config mqtt.Config, topic string, n, size int) {
	t.Helper()
	sender := newSender(t, config)
	defer sender.Close()
	numbers := stream.FromSeq(func(yield func(int) bool) {
		for i := 0; i < n && yield(i); i++ {
		}
	})
	require.NoError(t, mqtt.Send(numbers, sender, func(i int) (*mqtt.Message, error) {
		text := strconv.Itoa(i)
		return &mqtt.Message{Topic: topic, Payload: []byte(text + strings.Repeat(" ", max(0, size-len(text))))}, nil
	}).Run(t.Context()))
}

// listen creates the session, and starts a stream that puts its messages on a channel.
func listen(t *testing.T, config mqtt.Config, subscription mqtt.Subscription) (*running, chan *mqtt.Message) {
	require.NoError(t, mqtt.CreateSession(t.Context(), config, subscription))
	messages, seen := tap(mqtt.Receive(config, subscription))
	return start(t, messages), seen
}

func echo(t *testing.T, config mqtt.Config) {
	t.Helper()
	r, seen := listen(t, config, in)
	payload := slices.Repeat([]byte{1, 2, 3}, 3000)
	require.NoError(t, newSender(t, config).SendMessage(t.Context(), &mqtt.Message{Topic: "in", Payload: payload}))
	assert.Equal(t, payload, next(t, seen).Payload)
	r.stop()
}

func TestMosquittoMutualTLS(t *testing.T) {
	certs := testenv.NewCerts(t)
	onMosquitto(t, testenv.MosquittoConfig{TLS: certs, RequireClientCert: true}, func(t *testing.T, broker *testenv.Mosquitto, config mqtt.Config) {
		config.URL = "mqtts://" + broker.TLSAddr
		assert.ErrorContains(t, mqtt.Receive(config, in).Run(t.Context()), "unknown authority")
		config.TLS = mqtt.TLS{CAFile: certs.CAFile, CertFile: certs.ClientCertFile, KeyFile: certs.ClientKeyFile}
		echo(t, config)
	})
}

func TestMosquittoWebSocket(t *testing.T) {
	onMosquitto(t, testenv.MosquittoConfig{WebSocket: true}, func(t *testing.T, broker *testenv.Mosquitto, config mqtt.Config) {
		config.URL = "ws://" + broker.WebSocketAddr
		echo(t, config)
	})
}

func TestMosquittoPasswordAndACL(t *testing.T) {
	passwords, acl := filepath.Join(t.TempDir(), "passwords"), filepath.Join(t.TempDir(), "acl")
	require.NoError(t, exec.Command("mosquitto_passwd", "-b", "-c", passwords, "me", "secret").Run())
	require.NoError(t, os.WriteFile(acl, []byte("user me\ntopic readwrite in\n"), 0o600))
	setup := withLines("allow_anonymous false", "password_file "+passwords, "acl_file "+acl)
	onMosquitto(t, setup, func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		config.Username, config.Password = "me", "wrong"
		require.ErrorIs(t, mqtt.Receive(config, in).Run(t.Context()), stream.ErrConfig)
		config.Password = "secret"
		echo(t, config)
		if config.Version == mqtt.V5 {
			assert.ErrorIs(t, newSender(t, config).SendMessage(t.Context(), &mqtt.Message{Topic: "other"}), mqtt.ErrRefused)
		}
	})
}

func TestMosquittoRevokedRightHoldsUntilItIsRestored(t *testing.T) {
	t.Parallel()
	testenv.EachMosquitto(t, func(t *testing.T, binary string) {
		acl := filepath.Join(t.TempDir(), "acl")
		allow := func(topic string) { require.NoError(t, os.WriteFile(acl, []byte("topic write "+topic+"\n"), 0o600)) }
		allow("out/#")
		broker := testenv.NewMosquitto(t, testenv.MosquittoConfig{Binary: binary, Lines: []string{"acl_file " + acl}})
		sender, numbers, sent := newSender(t, mqtt.Config{URL: broker.URL()}), make(chan uint16, 1), make(chan string, 2)
		mistyped := mqtt.Send(stream.FromSeq(slices.Values(upTo(5))), sender, mqtt.Encode("uot", codec.ToJSON[uint16], nil))
		r := start(t, mqtt.Send(stream.FromChannel(numbers), sender, toOut).
			Consume(func(_ context.Context, r mqtt.Result) error { sent <- r.Topic; return nil }).
			OnError(delegate.Skip()))
		numbers <- 0
		require.Equal(t, "out/0", next(t, sent))
		require.ErrorIs(t, start(t, mistyped.OnError(delegate.Skip())).wait(), stream.ErrConfig)

		allow("other")
		require.NoError(t, broker.Restart(t.Context()))
		numbers <- 10
		require.Eventually(t, func() bool { return strings.Contains(r.logged(), "Not authorized") }, time.Minute, 10*time.Millisecond)
		allow("out/#")
		require.NoError(t, broker.Restart(t.Context()))
		assert.Equal(t, "out/1", next(t, sent))
		r.stop()
	})
}

func TestMosquittoDowngradeIsAnError(t *testing.T) {
	address, err := testenv.FreeAddr()
	require.NoError(t, err)
	host, port, _ := strings.Cut(address, ":")
	// max_qos belongs to the listener before it.
	onMosquitto(t, withLines("listener "+port+" "+host, "max_qos 1"), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		config.URL = "mqtt://" + address
		err := start(t, mqtt.Receive(config, mqtt.Subscription{Filters: in.Filters, QoS: mqtt.ExactlyOnce})).wait()
		require.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, "only QoS 1")
	})
}

func TestMosquittoRestartWithoutState(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, broker *testenv.Mosquitto, config mqtt.Config) {
		lost, sender := make(chan bool, 1), newSender(t, config)
		r, seen := listen(t, config, mqtt.Subscription{Filters: in.Filters, OnSessionLost: func() { lost <- true }})
		require.NoError(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "in"}))
		next(t, seen)
		require.NoError(t, broker.Restart(t.Context()))
		next(t, lost)
		// Retained, so that it arrives whether it or the new subscription is first.
		require.NoError(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "in", Payload: []byte("after"), Retain: true}))
		assert.Equal(t, "after", string(next(t, seen).Payload))
		r.stop()
	})
}

func TestMosquittoRetainedMessageComesOnce(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, broker *testenv.Mosquitto, config mqtt.Config) {
		sender, proxy := newSender(t, config), testenv.NewProxy(t, broker.Addr)
		send := func(payload string, retain bool) {
			require.NoError(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "in", Payload: []byte(payload), Retain: retain}))
		}
		send("kept", true)
		config.URL = "mqtt://" + proxy.Addr()
		messages, seen := tap(mqtt.Receive(config, in))
		messages = messages.Consume(func(_ context.Context, m *mqtt.Message) error {
			if !m.Duplicate && string(m.Payload) == "fail" {
				return errBad
			}
			return nil
		}).ResubscribeOnError("test", stream.Backoff(time.Millisecond, time.Second))
		r := start(t, messages)
		assert.True(t, next(t, seen).Retain)
		send("fail", false)
		assert.Equal(t, "failfail", string(next(t, seen).Payload)+string(next(t, seen).Payload))
		proxy.Cut()
		until := func(last string) {
			send(last, false)
			for m := next(t, seen); string(m.Payload) != last; m = next(t, seen) {
				assert.False(t, m.Retain)
			}
		}
		until("reconnected")
		until("subscribed, if it was going to")
		r.stop()
		if config.Version == mqtt.V5 {
			start(t, messages)
			until("restarted")
			until("subscribed")
		}
	})
}

func TestMosquittoQueueFromAnOldFilterIsDelivered(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		require.NoError(t, mqtt.CreateSession(t.Context(), config, mqtt.Subscription{Filters: []string{"old", "new/+"}}))
		publish(t, config, "old", 25, 0)
		publish(t, config, "new/a", 25, 0)
		r, seen := listen(t, config, mqtt.Subscription{Filters: []string{"new/+"}, ReceiveMaximum: 10})
		for i := range 50 {
			assert.Equal(t, strconv.Itoa(i%25), string(next(t, seen).Payload))
		}
		r.stop()

		require.NoError(t, mqtt.DeleteSession(t.Context(), config))
		_, seen = listen(t, config, in)
		publish(t, config, "old", 1, 0)
		publish(t, config, "in", 1, 0)
		assert.Equal(t, "in", next(t, seen).Topic)
	})
}

func TestMosquittoSharedSubscription(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		shared := mqtt.Subscription{Filters: []string{"$share/workers/in/#"}}
		_, first := listen(t, config, shared)
		config.ClientID = "other"
		_, second := listen(t, config, shared)
		publish(t, config, "in/a", 100, 0)
		distinct := map[string]bool{}
		for range 50 {
			distinct[string(next(t, first).Payload)], distinct[string(next(t, second).Payload)] = true, true
		}
		assert.Len(t, distinct, 100)
	})
}

func TestMosquittoBatchLargerThanTheWindow(t *testing.T) {
	onMosquitto(t, withLines(unlimitedQueue), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		subscription := mqtt.Subscription{Filters: in.Filters, ReceiveMaximum: 10}
		require.NoError(t, mqtt.CreateSession(t.Context(), config, subscription))
		publish(t, config, "in", 1100, 0)
		messages, seen := tap(stream.ConsumeBatches(mqtt.Receive(config, subscription), 100, time.Hour,
			func(context.Context, []*mqtt.Message) error { return nil }))
		start(t, messages)
		for i := range 1000 {
			require.Equal(t, strconv.Itoa(i), string(next(t, seen).Payload))
		}
	})
}

// The broker is told to ignore flow control, and the handler outlasts the keep-alive.
func TestMosquittoSlowHandlerKeepsTheLinkAndThenMoves(t *testing.T) {
	onMosquitto(t, withLines(unlimitedQueue, "max_inflight_messages 0"), func(t *testing.T, broker *testenv.Mosquitto, config mqtt.Config) {
		t.Parallel()
		reader := config
		reader.ClientID = "dead-letters"
		_, letters := listen(t, reader, mqtt.Subscription{Filters: []string{"dead"}})
		subscription := mqtt.Subscription{Filters: in.Filters, MaxBufferedBytes: 100_000}
		require.NoError(t, mqtt.CreateSession(t.Context(), config, subscription))
		publish(t, config, "in", 800, 30_000)

		sender, proxy := newSender(t, config), testenv.NewProxy(t, broker.Addr)
		config.URL, config.KeepAlive = "mqtt://"+proxy.Addr(), 2*time.Second
		messages, seen := tap(mqtt.Receive(config, subscription).Consume(func(ctx context.Context, m *mqtt.Message) error {
			if m.Payload[0] != '0' {
				return nil
			}
			<-ctx.Done()
			return errors.Join(errBad, errors.New("a second line"))
		}, stream.Timeout(10*time.Second)).OnError(delegate.MoveTo(sender.Endpoint("dead"))))
		r := start(t, messages)
		assert.Len(t, next(t, letters).Payload, 30_000)
		for range 799 {
			next(t, seen)
		}
		r.stop()
		assert.Equal(t, 1, proxy.Accepted())
	})
}

func TestMosquittoOversizedMessageCausesNoLoop(t *testing.T) {
	onMosquitto(t, withLines("max_packet_size 1000"), func(t *testing.T, broker *testenv.Mosquitto, config mqtt.Config) {
		require.NoError(t, mqtt.CreateSession(t.Context(), config, mqtt.Subscription{Filters: []string{"out"}}))
		proxy := testenv.NewProxy(t, broker.Addr)
		config.URL = "mqtt://" + proxy.Addr()
		sender, large := newSender(t, config), strings.Repeat("x", 2000)
		outcomes := enqueue(t, sender, "a", large, "b")
		all := errors.Join(next(t, outcomes), next(t, outcomes), next(t, outcomes)).(interface{ Unwrap() []error }).Unwrap()
		require.Len(t, all, 1)
		assert.ErrorContains(t, all[0], "too large")
		assert.LessOrEqual(t, proxy.Accepted(), 6)
		assert.ErrorIs(t, next(t, enqueue(t, sender, large)), delegate.ErrBadData, "the broker has taken another message since")
	})
}

func TestMosquittoDeadLetterNeedsASession(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		sender := newSender(t, config)
		if err := next(t, enqueue(t, sender, "lost")); config.Version == mqtt.V5 {
			require.ErrorIs(t, err, mqtt.ErrNoSubscribers)
		}
		dead := mqtt.Subscription{Filters: []string{"out"}}
		require.NoError(t, mqtt.CreateSession(t.Context(), config, dead))
		require.NoError(t, next(t, enqueue(t, sender, "kept")))
		_, seen := listen(t, config, dead)
		assert.Equal(t, "kept", string(next(t, seen).Payload))
	})
}

func TestMosquittoSenderKeepsTheSessionOfItsLogin(t *testing.T) {
	setup := testenv.MosquittoConfig{ListenerLines: []string{"use_username_as_clientid true"}}
	onMosquitto(t, setup, func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		device := config
		config.Username, device.Username = "app", "device"
		require.NoError(t, mqtt.CreateSession(t.Context(), config, in))
		publish(t, device, "in", 50, 0)
		publish(t, device, "in", 50, 0) // in the session that the first sender left

		sender := newSender(t, config)
		require.ErrorIs(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "out", Retain: true}), stream.ErrConfig)
		sender.Close()

		messages, seen := tap(mqtt.Receive(config, in))
		r := start(t, messages)
		for i := range 100 {
			require.Equal(t, strconv.Itoa(i%50), string(next(t, seen).Payload))
		}
		r.stop()
	})
}

func TestMosquittoQoS2InAResumedSenderSession(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		r, seen := listen(t, config, in)
		config.SenderID = "sender"
		for _, payload := range []string{"first", "second"} {
			sender := newSender(t, config)
			require.NoError(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: "in", QoS: mqtt.ExactlyOnce, Payload: []byte(payload)}))
			sender.Close()
			assert.Equal(t, payload, string(next(t, seen).Payload))
		}
		r.stop()
	})
}

func TestMosquittoReplicasCreateOneSessionAtOnce(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		create := func() error { return mqtt.CreateSession(t.Context(), config, in) }
		for range 10 {
			a, b, c := later(create), later(create), later(create)
			require.NoError(t, errors.Join(next(t, a), next(t, b), next(t, c)))
		}
	})
}

func TestMosquittoManyFilters(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		subscription := numberedFilters(20)
		r, seen := listen(t, config, subscription)
		sender := newSender(t, config)
		for _, topic := range subscription.Filters {
			require.NoError(t, sender.SendMessage(t.Context(), &mqtt.Message{Topic: topic}))
			assert.Equal(t, topic, next(t, seen).Topic)
		}
		r.stop()
	})
}

func TestMosquittoPublishesTheWillOfALostConnectionOnly(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		watcher, wills := listen(t, config, mqtt.Subscription{Filters: []string{"status"}})
		sockets := make(chan net.Conn, 100)
		config.ClientID, config.Will = "device", &mqtt.Will{Topic: "status", Payload: []byte("lost")}
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			sockets <- conn
			return conn, err
		}
		orderly := newSender(t, config)
		require.NoError(t, orderly.Endpoint("status").Check(t.Context()))
		orderly.Close()
		next(t, sockets)
		require.NoError(t, newSender(t, config).SendMessage(t.Context(), &mqtt.Message{Topic: "status", Payload: []byte("up")}))
		assert.Equal(t, "up", string(next(t, wills).Payload))
		require.NoError(t, next(t, sockets).Close())
		assert.Equal(t, "lost", string(next(t, wills).Payload))
		watcher.stop()
	})
}

func TestARemovedFilterGetsNoMoreMessages(t *testing.T) {
	onMosquitto(t, withLines(), func(t *testing.T, _ *testenv.Mosquitto, config mqtt.Config) {
		files := directory.New(t.TempDir())
		r, seen := listen(t, config, mqtt.Subscription{Filters: []string{"kept", "old/#", "$share/group/shared"}, CrashNotes: files})
		publish(t, config, "old/a", 1, 0)
		assert.Equal(t, "old/a", next(t, seen).Topic)
		r.stop()

		r, seen = listen(t, config, mqtt.Subscription{Filters: []string{"kept"}, CrashNotes: files})
		require.Eventually(t, func() bool { return strings.Count(r.logged(), "unsubscribed from") == 2 }, time.Minute, time.Millisecond)
		for _, topic := range []string{"old/a", "shared", "kept"} {
			publish(t, config, topic, 1, 0)
		}
		assert.Equal(t, "kept", next(t, seen).Topic)
		r.stop()
	})
}
