package schema_test

import (
	"context"
	"encoding/hex"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/kafkatest"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/shoppb"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestAJobDecodesEncodesAndMovesOnlyBadRecords(t *testing.T) {
	s := newServer(t)
	good := s.written(paymentAvro, aPayment)
	s.add(sr.TypeAvro, "refunds-value", refundAvro)
	bad := []*kafka.Record{framed(99, 1), framed(1, 0xff), {Topic: topic, Value: []byte(`{"id":"p1"}`)}, {Topic: topic}}
	cluster := kafkatest.New(t, kafkatest.WithTopics(1, topic, "refunds", "dead"))
	require.NoError(t, cluster.Produce(append(bad, good)...))

	config, registry := kafka.Config{Brokers: cluster.Brokers()}, s.client()
	sender, err := kafka.NewSender(config)
	require.NoError(t, err)
	defer sender.Close()
	toRecord, err := schema.Encode(t.Context(), registry, schema.Output{Topic: "refunds"}, func(r Refund) []byte { return []byte(r.ID) })
	require.NoError(t, err)
	payments := schema.Decode[Payment](kafka.Receive(config, kafka.Subscription{Group: "g", Topics: []string{topic}}), registry)
	refunds := stream.Map(payments, func(_ context.Context, p kafka.Decoded[Payment]) (Refund, error) {
		return Refund{ID: p.Value.ID, Reason: p.Record.Topic}, nil
	})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	require.NoError(t, kafka.Send(refunds, sender, toRecord).
		Consume(func(context.Context, kafka.Result) error { stop(); return nil }).
		OnError(delegate.MoveTo(sender.Endpoint("dead"))).Run(ctx))

	sent, err := cluster.Records("refunds")
	require.NoError(t, err)
	require.Len(t, sent, 1)
	assert.Equal(t, "p1", string(sent[0].Key))
	assert.Equal(t, framed(2, avroBody(t, refundAvro, Refund{"p1", topic})...).Value, sent[0].Value)
	dead, err := cluster.Records("dead")
	require.NoError(t, err)
	require.Len(t, dead, len(bad))
	for i, r := range dead {
		assert.Equal(t, bad[i].Value, r.Value)
	}
}

// The server runs outside of the bubble, whose clock stands still while a request is on its way.
func TestAnOutageHoldsRecordsAndLosesNone(t *testing.T) {
	s := newServer(t)
	old, newer := s.written(paymentAvro, aPayment), s.written(record("Payment", `"cents":"long"`, `"id":"string"`), aPayment)
	for _, outage := range []http.HandlerFunc{
		status(503, ""), status(401, ""), status(404, "no route"), func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		synctest.Test(t, func(t *testing.T) {
			source, dead := streamtest.NewSource(old, old, newer, old), streamtest.NewEndpoint("dead")
			var handled atomic.Int32
			err := schema.Decode[Payment](source.Stream(), s.client()).
				Consume(func(context.Context, kafka.Decoded[Payment]) error {
					if handled.Add(1) == 1 {
						s.answerWith(outage)
						time.AfterFunc(time.Minute, func() {
							assert.EqualValues(t, 2, handled.Load(), "a cached schema needs no registry")
							s.answerWith(nil)
						})
					}
					return nil
				}).
				OnError(delegate.MoveTo(dead)).Run(t.Context())
			require.NoError(t, err)
			assert.EqualValues(t, 4, handled.Load())
			assert.Empty(t, dead.Sent())
		})
	}
}

func TestAWrongURLStopsTheStreamAndBlamesNoRecord(t *testing.T) {
	right := newServer(t)
	r := right.written(paymentAvro, aPayment)
	other := func(answer http.HandlerFunc) string {
		s := newServer(t)
		s.answerWith(answer)
		return s.URL()
	}
	for name, url := range map[string]string{
		"a wrong path":         right.URL() + "/registry",
		"the registry's own":   other(status(404, `{"error_code":404,"message":"HTTP 404 Not Found"}`)),
		"a web page":           other(status(200, "<html>")),
		"another JSON service": other(status(200, `{"status":"up"}`)),
		"a login": other(func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/login", http.StatusFound)
		}),
		"an empty registry": other(nil),
		"https for http":    strings.Replace(right.URL(), "http", "https", 1),
	} {
		t.Run(name, func(t *testing.T) {
			source, dead := streamtest.NewSource(r), streamtest.NewEndpoint("dead")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			err := schema.Decode[Payment](source.Stream(), connect(t, schema.Config{URL: url})).OnError(delegate.MoveTo(dead)).Run(ctx)
			assert.ErrorIs(t, err, stream.ErrConfig)
			assert.Empty(t, dead.Sent())
			streamtest.AssertUnacked(t, source, r)
		})
	}
}

func TestAWrongFrameIsBadDataWithoutARequest(t *testing.T) {
	s := newServer(t)
	registry := s.client()
	header := func(value ...byte) *kafka.Record {
		return &kafka.Record{Value: prefix(1), Headers: []kgo.RecordHeader{{Key: "__value_schema_id", Value: append([]byte{}, value...)}}}
	}
	for _, r := range []*kafka.Record{
		{Value: []byte{}}, {Value: []byte{0, 0, 0, 1}}, {Value: []byte("\x01 is the magic of a header alone")}, framed(1 << 31),
		header(), header(0, 0, 1), header(1, 2, 3), header(2, 0, 0, 0, 1),
	} {
		assert.ErrorIs(t, failure[Payment](t, registry, r), codec.ErrMalformed)
	}
	assert.ErrorIs(t, failure[Payment](t, registry, &kafka.Record{}), codec.ErrTombstone)
	_, err := schema.DecodeKey[string](t.Context(), registry, &kafka.Record{})
	assert.ErrorIs(t, err, codec.ErrMalformed)
	assert.Empty(t, s.asked())
}

func TestKeysAndIDsInHeaders(t *testing.T) {
	s := newServer(t)
	registry, keyID := s.client(), s.add(sr.TypeAvro, topic+"-key", `"string"`)
	s.addAvro(paymentAvro)
	version, _ := s.GetSchema(topic+"-value", 1)
	guid, err := hex.DecodeString("01" + strings.ReplaceAll(version.GUID, "-", ""))
	require.NoError(t, err)
	r := &kafka.Record{Key: []byte("\x02k"), Value: avroBody(t, paymentAvro, aPayment), Headers: []kgo.RecordHeader{
		{Key: "__value_schema_id", Value: prefix(99)}, {Key: "__key_schema_id", Value: prefix(keyID)}, {Key: "__value_schema_id", Value: guid},
	}}
	assert.Equal(t, aPayment, decoded[Payment](t, registry, r))
	key, err := schema.DecodeKey[string](t.Context(), registry, r)
	require.NoError(t, err)
	assert.Equal(t, "k", key)

	type later struct {
		Payment
		Note string `avro:"note"`
	}
	s.addAvro(record("Payment", `"id":"string"`, `"cents":"long"`, `"note":"string","default":"none"`))
	assert.Equal(t, later{aPayment, "none"}, decoded[later](t, registry, r), "a GUID leads to the other versions too")
}

func TestATypeThatCannotWorkIsRefusedBeforeAnythingIsConsumed(t *testing.T) {
	registry, source := newServer(t).client(), streamtest.NewSource(framed(1))
	assert.ErrorIs(t, schema.Decode[Event](source.Stream(), registry).Run(t.Context()), stream.ErrConfig)
	assert.ErrorIs(t, schema.Decode[*shoppb.Payment](source.Stream(), registry).Run(t.Context()), stream.ErrConfig)
	assert.ErrorIs(t, schema.Decode[Payment](source.Stream(), nil).Run(t.Context()), stream.ErrConfig)
	assert.Zero(t, source.Subscriptions())
}
