package rabbitmq_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/rabbitmq"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamenv"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBad = errors.New("bad message")

// sample returns a message with every property, and headers of every type.
func sample() *rabbitmq.Message {
	return &rabbitmq.Message{
		RoutingKey: "queue", Body: []byte("body"), MessageID: "id", ContentType: "text/plain", ContentEncoding: "identity", Type: "order",
		AppID: "shop", CorrelationID: "c", ReplyTo: "replies", Expiration: "600000", Priority: 3, Timestamp: time.Unix(1_800_000_000, 0),
		Headers: amqp.Table{
			"text": "\xff<b>", "empty": "", "bytes": []byte{0, 255}, "null": nil, "bool": true, "int8": int8(-8), "uint8": uint8(8), "int16": int16(16),
			"int32": int32(32), "int64": int64(1<<63 - 1), "float32": float32(0.5), "float64": 0.1, "decimal": amqp.Decimal{Scale: 2, Value: 150},
			"nested": []any{amqp.Table{"count": int64(1), "none": nil, "raw": []byte("x")}, "two", []any{}},
		},
	}
}

// foreign returns a message with all that a table cannot say.
func foreign() alo.Message {
	return alo.Message{Key: []byte{0, 1}, Headers: []alo.Header{
		{Key: "z", Value: []byte("1")}, {Key: "a"}, {Key: "z", Value: []byte("2")}, {Key: "", Value: []byte{}}, {Key: "\xff", Value: []byte{255}},
		{Key: strings.Repeat("k", 300), Value: []byte("long")}, {Key: "CC", Value: []byte("other")}, {Key: "x-delivery-count", Value: []byte("9")},
		{Key: "aloe-key", Value: []byte("no key")}, {Key: "aloe-layout", Value: []byte(`{"v":1}`)},
	}}
}

func TestAMessageSurvivesAnotherBroker(t *testing.T) {
	m := sample()
	m.Timestamp, m.Headers["time"] = m.Timestamp.UTC(), m.Timestamp.UTC()
	source := m.Source()
	assert.Equal(t, m, rabbitmq.FromSource(source, "queue"))
	for name, want := range map[string]string{"int32": "32", "rabbitmq-content-type": "text/plain", "nested": `[{"count":1,"none":null,"raw":"eA=="},"two",[]]`} {
		got, _ := source.Header(name)
		assert.Equal(t, want, string(got))
	}
	edited := rabbitmq.FromSource(source.WithHeaders(alo.Header{Key: "int8", Value: []byte("300")}), "queue")
	assert.Equal(t, "300", edited.Headers["int8"], "what no longer fits its type")
}

func TestAnotherBrokersMessageSurvivesATable(t *testing.T) {
	m := rabbitmq.FromSource(foreign(), "queue")
	assert.Equal(t, "2", m.Headers["z"])
	assert.NotContains(t, m.Headers, "CC")
	back := m.Source()
	back.Position = alo.Position{}
	assert.Equal(t, foreign(), back)
}

func FuzzHeaders(f *testing.F) {
	f.Add("a", []byte(`[1,{"b":"x"}]`), []byte(`{"a":["int8",{"b":"string"}]}`), []byte(`{"v":1,"order":["","a"],"inline":[["YQ==",null]]}`))
	f.Fuzz(func(t *testing.T, name string, value, types, layout []byte) {
		m := rabbitmq.FromSource(alo.Message{Headers: []alo.Header{{Key: name, Value: value}, {Key: "rabbitmq-types", Value: types}}}, "queue")
		require.NoError(t, m.Headers.Validate())
		m.Headers["aloe-layout"] = layout
		m.Source()
	})
}

func TestMistakesInTheSettingsAreNamedWithoutTheSecret(t *testing.T) {
	neverDial := func(context.Context, string, string) (net.Conn, error) { t.Error("dialled"); return nil, errBad }
	const url = "amqp://user:secret@broker.invalid"
	queue := rabbitmq.Subscription{Queue: "orders"}
	for _, c := range []struct {
		config       rabbitmq.Config
		subscription rabbitmq.Subscription
		want         string
	}{
		{rabbitmq.Config{}, queue, "is not of the form"},
		{rabbitmq.Config{URL: "broker.invalid:5672"}, queue, "is not of the form"},
		{rabbitmq.Config{URL: "amqp://"}, queue, "is not of the form"},
		{rabbitmq.Config{URL: "amqp://user:1/secret@broker.invalid"}, queue, "percent-encode"},
		{rabbitmq.Config{URL: "amqp://user:secret#@broker.invalid"}, queue, "percent-encode"},
		{rabbitmq.Config{URL: url, FallbackURLs: []string{"http://user:secret@other.invalid"}}, queue, "other.invalid"},
		{rabbitmq.Config{URL: url, TLS: broker.TLS{Enabled: true}}, queue, "use amqps"},
		{rabbitmq.Config{URL: url, SendTimeout: -1}, queue, "SendTimeout"},
		{rabbitmq.Config{URL: url}, rabbitmq.Subscription{}, "Subscription.Queue"},
		{rabbitmq.Config{URL: url}, rabbitmq.Subscription{Queue: "orders", Prefetch: 2001}, "Subscription.Prefetch"},
		{rabbitmq.Config{URL: url}, rabbitmq.Subscription{Queue: "orders", OnNack: 9}, "OnNack"},
	} {
		c.config.Dial = neverDial
		err := rabbitmq.Receive(c.config, c.subscription).Run(t.Context())
		require.ErrorIs(t, err, stream.ErrConfig)
		require.ErrorContains(t, err, c.want)
		encoded, _ := json.Marshal(c.config)
		assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", err, c.config, c.config, encoded), "secret")
	}
}

func TestSettingsComeFromTheEnvironment(t *testing.T) {
	for name, value := range map[string]string{"URL": "amqp://a.invalid", "FALLBACK_URLS": "amqp://b.invalid, amqp://c.invalid", "QUEUE": "orders", "ON_NACK": "Reject", "CONSUMER_TIMEOUT": "2d"} {
		t.Setenv("TEST_"+name, value)
	}
	loaded, err := streamenv.Load[struct {
		Broker rabbitmq.Config
		Input  rabbitmq.Subscription
	}]("TEST_")
	require.NoError(t, err)
	assert.Equal(t, []string{"amqp://b.invalid", "amqp://c.invalid"}, loaded.Broker.FallbackURLs)
	assert.Equal(t, rabbitmq.Subscription{Queue: "orders", OnNack: broker.NackReject, ConsumerTimeout: 48 * time.Hour}, loaded.Input)
}

func TestSendTakesAFakeAndRefusesAClosedSender(t *testing.T) {
	values, fake := stream.FromSeq(slices.Values([]int{7})), streamtest.NewSender[*rabbitmq.Message]("orders")
	build := rabbitmq.Encode("orders", "", codec.ToJSON[int], func(n int, m *rabbitmq.Message) { m.RoutingKey = fmt.Sprint("n.", n) })
	require.NoError(t, rabbitmq.Send(values, fake, build).Run(t.Context()))
	require.Len(t, fake.Sent(), 1)
	assert.Equal(t, "n.7", fake.Sent()[0].RoutingKey)

	closed, err := rabbitmq.NewSender(rabbitmq.Config{URL: "amqp://broker.invalid"})
	require.NoError(t, err)
	closed.Close()
	closed.Close()
	require.ErrorIs(t, rabbitmq.Send(values, closed, build).Run(t.Context()), stream.ErrSenderClosed)
	require.ErrorIs(t, closed.SendMessage(t.Context(), sample()), stream.ErrSenderClosed)
	require.ErrorIs(t, rabbitmq.Send(values, nil, build).Run(t.Context()), stream.ErrConfig)
}
