package kafka_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/stream"
)

// frozenBroker returns an address that takes connections and never answers.
func frozenBroker(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func TestFrozenBrokersDoNotDelayTheStart(t *testing.T) {
	w := anyBroker(t).with(kgo.RequestTimeoutOverhead(waitLimit))
	topic := w.topic(1)
	w.config.Brokers = append(append([]string{frozenBroker(t)}, w.config.Brokers...), frozenBroker(t))
	began := time.Now()

	require.NoError(t, w.sender().SendRecord(t.Context(), &kafka.Record{Topic: topic, Value: []byte("0")}))
	lag, err := kafka.GroupLag(t.Context(), w.config, w.group, topic)
	require.NoError(t, err)
	assert.EqualValues(t, 1, lag)
	assert.Equal(t, []string{"0"}, w.rest(topic))
	queue, err := dlq.Open(t.Context(), w.config, topic)
	require.NoError(t, err)
	queue.Close()
	assert.Less(t, time.Since(began), waitLimit, "franz-go waits that long for one frozen broker")
}

// playStartingBroker has the embedded cluster list no topics for a while, and perhaps no brokers.
func (w *world) playStartingBroker(knowsItself bool, loading time.Duration) {
	known, err := kmsg.NewPtrMetadataRequest().RequestWith(w.Context(), w.client())
	require.NoError(w, err)
	loaded := time.Now().Add(loading)
	w.cluster.Fake().ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.cluster.Fake().KeepControl()
		empty := r.ResponseKind().(*kmsg.MetadataResponse)
		if knowsItself {
			empty.Brokers = known.Brokers
		}
		for _, asked := range r.(*kmsg.MetadataRequest).Topics {
			empty.Topics = append(empty.Topics, kmsg.MetadataResponseTopic{Topic: asked.Topic, ErrorCode: kerr.UnknownTopicOrPartition.Code})
		}
		return empty, nil, time.Now().Before(loaded)
	})
}

func TestABrokerThatHasJustStartedIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		knowsItself bool
		loading     time.Duration
		want        error
	}{
		"it knows no broker": {false, 8 * time.Second, nil},
		"it knows no topic":  {true, 2 * time.Second, nil},
		"it never loads":     {false, time.Hour, delegate.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			virtual(t, func(w *world) {
				topic := w.filled("0")
				w.playStartingBroker(row.knowsItself, row.loading)
				err := finish(w, w.bounded(topic))
				assert.ErrorIs(w, err, row.want)
				assert.NotErrorIs(w, err, stream.ErrConfig)
			})
		})
	}
}

// assertMismatch checks that a stream, a sender and a tool all fail for the given cause.
func assertMismatch(t *testing.T, config kafka.Config, cause string) {
	t.Run(cause, func(t *testing.T) {
		t.Parallel()
		w := &world{TB: t, config: config, group: "pricing"}
		_, opening := dlq.Open(t.Context(), config, "orders")
		for _, err := range []error{finish(w, w.receive("orders")), w.sender().CheckTopic(t.Context(), "orders"), opening} {
			assert.ErrorIs(t, err, stream.ErrConfig)
			assert.ErrorContains(t, err, cause)
		}
	})
}

func TestAMismatchAtTheStartIsAConfigurationError(t *testing.T) {
	t.Parallel()
	certs := testenv.NewCerts(t)
	port := func(options ...kfake.Opt) []string {
		return kafkatest.New(t, kafkatest.WithFakeOptions(options...)).Brokers()
	}
	login := []kfake.Opt{kfake.EnableSASL(), kfake.Superuser("PLAIN", "me", "secret")}
	assertMismatch(t, kafka.Config{Brokers: port(kfake.TLS(certs.ServerTLS()))}, "TLS is off")
	assertMismatch(t, kafka.Config{Brokers: port(login...)}, "SASL is off")
	assertMismatch(t, kafka.Config{Brokers: port(login...), SASL: kafka.SASL{Mechanism: "OAUTHBEARER", Token: "secret"}}, "offers only PLAIN")
	open := kafkatest.New(t)
	open.Fake().ControlKey(kmsg.SASLHandshake.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		open.Fake().KeepControl()
		return &kmsg.SASLHandshakeResponse{Version: r.GetVersion(), ErrorCode: kerr.IllegalSaslState.Code}, nil, true // as Apache Kafka answers
	})
	assertMismatch(t, kafka.Config{Brokers: open.Brokers(), SASL: kafka.SASL{Mechanism: "PLAIN", Username: "me", Password: "secret"}}, "SASL is on")
	assertMismatch(t, kafka.Config{Brokers: port(), TLS: kafka.TLS{CAFile: certs.CAFile}, ConnectTimeout: time.Second}, "TLS is on")
}

func TestAProxyThatHangsUpIsAnOutage(t *testing.T) {
	w := anyBroker(t)
	proxy := testenv.NewProxy(t, w.config.Brokers[0])
	proxy.Refuse()
	for _, config := range []kafka.Config{{}, {TLS: kafka.TLS{Enabled: true}}, {SASL: kafka.SASL{Mechanism: "OAUTHBEARER", Token: "secret"}}} {
		config.Brokers = []string{proxy.Addr()}
		_, err := config.Reach(t.Context())
		assert.ErrorIs(t, err, delegate.ErrUnavailable)
		assert.NotErrorIs(t, err, stream.ErrConfig)
	}
}

func TestAMismatchAfterTheConnectionHasWorkedIsAnOutage(t *testing.T) {
	w := anyBroker(t)
	topic, encrypted := w.filled("0"), kafkatest.New(t, kafkatest.WithFakeOptions(kfake.TLS(testenv.NewCerts(t).ServerTLS())))
	var calls, misdirected atomic.Int32
	w = w.with(kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if misdirected.Add(-1) >= 0 {
			address = encrypted.Brokers()[0]
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}))
	var logged bytes.Buffer
	require.NoError(t, finish(w, w.bounded(topic).Consume(func(context.Context, *kafka.Record) error {
		if calls.Add(1) > 1 {
			return nil
		}
		misdirected.Store(9)
		return errBad
	}).ResubscribeOnError("pricing", stream.Backoff(time.Millisecond, time.Millisecond)), stream.WithLogger(slog.New(slog.NewTextHandler(&logged, nil)))))
	assert.Contains(t, logged.String(), "TLS is off")
}
