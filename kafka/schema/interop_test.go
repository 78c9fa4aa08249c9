//go:build integration

package schema_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/shoppb"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
)

// peerCase is a payload of Aloe's, which testdata/peer.py decodes and then encodes for PeerTopic.
type peerCase struct {
	Format                sr.SchemaType `json:"Format"`
	Schema                string
	References            []schema.Reference
	Topic, PeerTopic      string
	Strategy              schema.Strategy
	Key, Header, Register bool
	Payload               []byte
	Headers               []kgo.RecordHeader

	wantValue string
	// decodes checks that Aloe reads the peer's record as the value that it began with.
	decodes func(*testing.T, *kafka.Record)
}

// exchange gathers the cases for one run of the peer.
type exchange struct {
	t     *testing.T
	URL   string
	Cases []peerCase
	// Descriptors are the Protobuf files, each after its imports.
	Descriptors [][]byte
}

// offer adds a case for the value in each of the ways, whose other fields are taken from c.
func offer[T any](e *exchange, ways []peerCase, c peerCase, declared schema.Option, value T) {
	for _, way := range ways {
		c.Strategy, c.Key, c.Header, c.Register = way.Strategy, way.Key, way.Header, way.Register
		c.Topic = fmt.Sprint("topic", len(e.Cases))
		if c.PeerTopic = c.Topic; c.Register {
			c.PeerTopic += "-peer"
		}
		newEncoder, decode := schema.ValueEncoder[T], schema.DecodeValue[T]
		if c.Key {
			newEncoder, decode = schema.KeyEncoder[T], schema.DecodeKey[T]
		}
		registry, r := connect(e.t, schema.Config{URL: e.URL}, declared), new(kafka.Record)
		set, err := newEncoder(e.t.Context(), registry, schema.Output{Topic: c.Topic, Subjects: c.Strategy, IDInHeader: c.Header, Register: true})
		require.NoError(e.t, err)
		require.NoError(e.t, set(r, value))
		c.Payload, c.Headers = append(r.Key, r.Value...), r.Headers
		c.decodes = func(t *testing.T, r *kafka.Record) {
			got, err := decode(t.Context(), registry, r)
			require.NoError(t, err)
			if m, ok := any(value).(proto.Message); ok {
				assertProto(t, m, any(got).(proto.Message))
			} else {
				assert.Equal(t, value, got)
			}
		}
		e.Cases = append(e.Cases, c)
	}
}

func (e *exchange) run() {
	t := e.t
	job, err := json.Marshal(e)
	require.NoError(t, err)
	var stderr bytes.Buffer
	peer := exec.CommandContext(t.Context(), testenv.Python(t), "testdata/peer.py")
	peer.Stdin, peer.Stderr = bytes.NewReader(job), &stderr
	printed, err := peer.Output()
	require.NoError(t, err, "%s", &stderr)
	var answers []struct {
		Value   json.RawMessage
		Payload []byte
		Headers []kgo.RecordHeader
	}
	require.NoError(t, json.Unmarshal(printed, &answers))
	require.Len(t, answers, len(e.Cases))
	for i, c := range e.Cases {
		t.Run(fmt.Sprint(c.Format, "-", c.Topic), func(t *testing.T) {
			answer := answers[i]
			assert.JSONEq(t, c.wantValue, string(answer.Value))
			c.decodes(t, &kafka.Record{Key: answer.Payload, Value: answer.Payload, Headers: answer.Headers})
			if !c.Register { // The peer has found the very schema that Aloe registered.
				assert.Equal(t, c.Payload, answer.Payload)
				assert.ElementsMatch(t, c.Headers, answer.Headers)
			}
		})
	}
}

var (
	prefixedWays = []peerCase{
		{Strategy: schema.TopicName}, {Strategy: schema.TopicName, Register: true}, {Strategy: schema.TopicName, Key: true},
		{Strategy: schema.RecordName}, {Strategy: schema.TopicRecordName},
	}
	allWays = append([]peerCase{{Strategy: schema.TopicName, Header: true}, {Strategy: schema.TopicName, Header: true, Key: true}}, prefixedWays...)
)

func (e *exchange) offerAvroAndJSON(ways []peerCase) {
	value := aLogical
	value.Price, value.Either = big.NewRat(-1250, 100), "ü"
	offer(e, ways, peerCase{
		Format: sr.TypeAvro, Schema: logicalAvro("micros"),
		wantValue: `{"at":"2026-03-01T14:30:00.005000+00:00","day":"2026-03-01","opens":"09:00:00","price":"-12.50",
			"token":"ab000000-0000-0000-0000-000000000001","raw":"ff00","either":"ü"}`,
	}, schema.AvroType[logical](logicalAvro("micros")), value)
	offer(e, ways, peerCase{Format: sr.TypeJSON, Schema: paymentJSON, wantValue: `{"id":"p1","cents":250}`}, jsonschema.Type[Payment](paymentJSON), aPayment)
}

func TestConfluentsClientReadsAndWritesTheSameBytes(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	e := &exchange{t: t, URL: s.URL()}
	for _, file := range []protoreflect.FileDescriptor{shoppb.File_money_proto, shoppb.File_shop_proto} {
		raw, err := proto.Marshal(protodesc.ToFileDescriptorProto(file))
		require.NoError(t, err)
		e.Descriptors = append(e.Descriptors, raw)
	}
	e.offerAvroAndJSON(allWays)
	// The peer refuses a payload of 5 bytes or less, even with the ID in a header.
	offer(e, allWays[:5], peerCase{Format: sr.TypeAvro, Schema: `{"type":"string"}`, wantValue: `"a long key"`}, schema.AvroType[string](`{"type":"string"}`), "a long key")
	offer(e, allWays[:5], peerCase{Format: sr.TypeAvro, Schema: `{"type":"bytes"}`, wantValue: `"010203040506"`}, schema.AvroType[[]byte](`{"type":"bytes"}`), []byte{1, 2, 3, 4, 5, 6})

	type Order struct {
		Payment Payment `avro:"payment" json:"payment"`
	}
	const order = `{"payment":{"id":"p1000","cents":250}}`
	s.add(sr.TypeAvro, "avro-payment", paymentAvro)
	text, refs := record("Order", `"payment":"shop.Payment"`), []schema.Reference{{Name: "shop.Payment", Subject: "avro-payment", Version: 1}}
	offer(e, allWays, peerCase{Format: sr.TypeAvro, Schema: text, References: refs, wantValue: order}, schema.AvroType[Order](text, refs...), Order{Payment{"p1000", 250}})
	s.add(sr.TypeJSON, "json-payment", paymentJSON)
	text, refs = `{"title":"Order","properties":{"payment":{"$ref":"payment.json"}}}`, []schema.Reference{{Name: "payment.json", Subject: "json-payment", Version: 1}}
	offer(e, allWays, peerCase{Format: sr.TypeJSON, Schema: text, References: refs, wantValue: order}, jsonschema.Type[Order](text, refs...), Order{Payment{"p1000", 250}})

	offer(e, allWays, peerCase{
		Format: sr.TypeProtobuf, Schema: "shop.Payment",
		wantValue: `{"id":"p1","amount":{"cents":"250","currency":"EUR"},"at":"2001-09-09T01:46:40Z","note":""}`,
	}, protobuf.Type[*shoppb.Payment](), protoPayment)
	offer(e, allWays, peerCase{Format: sr.TypeProtobuf, Schema: "shop.Refund", wantValue: `{"id":"r1","items":{"fern":2}}`}, protobuf.Type[*shoppb.Refund](), protoRefund)
	offer(e, allWays, peerCase{Format: sr.TypeProtobuf, Schema: "shop.Refund.Reason", wantValue: `{"text":"broken"}`}, protobuf.Type[*shoppb.Refund_Reason](), protoReason)
	e.run()
}
