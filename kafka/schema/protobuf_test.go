package schema_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/shoppb"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

var (
	protoTypes   = []schema.Option{protobuf.Type[*shoppb.Payment](), protobuf.Type[*shoppb.Refund](), protobuf.Type[*shoppb.Refund_Reason]()}
	protoPayment = &shoppb.Payment{Id: "p1", Amount: &shoppb.Money{Cents: 250, Currency: "EUR"}, At: timestamppb.New(time.Unix(1e9, 0)), Note: new("")}
	protoRefund  = &shoppb.Refund{Id: "r1", Items: map[string]int32{"fern": 2}}
	protoReason  = &shoppb.Refund_Reason{Text: "broken"}
)

func protoRecord(t testing.TB, id int, m proto.Message, indexes ...byte) *kafka.Record {
	body, err := proto.MarshalOptions{}.MarshalAppend(indexes, m)
	require.NoError(t, err)
	return framed(id, body...)
}

func assertProto(t *testing.T, want, got proto.Message) {
	t.Helper()
	assert.True(t, proto.Equal(want, got), "want %v, got %v", want, got)
}

func TestProtobufMessageIndexes(t *testing.T) {
	s := newServer(t)
	id, registry := s.addShop(), s.client(protoTypes...)
	for m, indexes := range map[proto.Message][]byte{protoPayment: {0}, protoRefund: {2, 2}, protoReason: {4, 2, 0}} {
		r := protoRecord(t, id, m, indexes...)
		assertProto(t, m, decoded[proto.Message](t, registry, r))
		assert.Equal(t, r, encoded(t, registry, lookingUp, m))

		r = encoded(t, registry, schema.Output{Topic: topic, IDInHeader: true}, m)
		assert.Equal(t, indexes, r.Headers[0].Value[17:])
		assertProto(t, m, decoded[proto.Message](t, registry, r))
	}
	assertProto(t, protoPayment, decoded[*shoppb.Payment](t, registry, protoRecord(t, id, protoPayment, 2, 0)))
	assert.ErrorIs(t, failure[*shoppb.Payment](t, registry, protoRecord(t, id, protoRefund, 2, 2)), schema.ErrOtherType)
	for _, body := range [][]byte{{}, {1}, {2}, {2, 1}, {2, 40}, {0xfe, 0xff, 0xff, 0xff, 0x0f}, {0, 0xff}, {0, 0x0a, 0xff, 0xff, 0xff, 0x7f}} {
		assert.ErrorIs(t, failure[proto.Message](t, registry, framed(id, body...)), codec.ErrMalformed, body)
	}
}

func TestAnEmptyMessageIsNoTombstoneAndANilOneIsRefused(t *testing.T) {
	s := newServer(t)
	s.addShop()
	toRecord, err := schema.Encode[*shoppb.Payment](t.Context(), s.client(protoTypes...), schema.Output{Topic: topic, IDInHeader: true}, nil)
	require.NoError(t, err)
	r, err := toRecord(new(shoppb.Payment))
	require.NoError(t, err)
	assert.Equal(t, []byte{}, r.Value)
	_, err = toRecord(nil)
	assert.ErrorIs(t, err, delegate.ErrBadData)
}

func TestProtobufIsRegisteredWithItsImports(t *testing.T) {
	s := newServer(t)
	assert.ErrorIs(t, refusal[*shoppb.Payment](t, s.client(protoTypes...), lookingUp), stream.ErrConfig)
	r := encoded(t, s.client(protoTypes...), registering, protoPayment)
	version, _ := s.GetSchema(topic+"-value", 1)
	assert.Equal(t, []schema.Reference{{Name: "money.proto", Subject: "money.proto", Version: 1}}, version.References)
	assertProto(t, protoPayment, decoded[*shoppb.Payment](t, s.client(protoTypes...), r))

	s = newServer(t)
	assertProto(t, protoReason, decoded[proto.Message](t, s.client(protoTypes...), encoded[proto.Message](t, s.client(protoTypes...), registering, protoReason)))
}

func TestOtherProtobufWriters(t *testing.T) {
	s := newServer(t)
	registry := s.client(protoTypes...)
	add := func(text string) int {
		return s.add(sr.TypeProtobuf, topic+"-value", `syntax = "proto3"; package shop; `+text)
	}

	newer := add(`import "google/type/date.proto"; import "confluent/meta.proto";
		enum State { option allow_alias = true; NEW = 0; FRESH = 0; }
		message Other {}
		message Payment { bytes id = 1 [(confluent.field_meta).tags = "PII"]; google.type.Date due = 9; State state = 10; }`)
	assert.Equal(t, "p1", decoded[*shoppb.Payment](t, registry, framed(newer, 2, 2, 0x0a, 2, 'p', '1', 0x4a, 0)).GetId())
	assert.ErrorContains(t, refusal[*shoppb.Payment](t, registry, lookingUp), "the field shop.Payment.id is a bytes in the schema")

	older := add(`message Payment { string id = 1; }`)
	assertProto(t, &shoppb.Payment{Id: "p"}, decoded[*shoppb.Payment](t, registry, framed(older, 0, 0x0a, 1, 'p')))
	assert.ErrorContains(t, refusal[*shoppb.Payment](t, registry, lookingUp), "the schema lacks the field shop.Payment.amount")

	changed := add(`message Payment { message Money { sint64 cents = 1; } Money amount = 2; }`)
	assert.ErrorIs(t, failure[*shoppb.Payment](t, registry, framed(changed, 0)), stream.ErrConfig)

	mapFirst := add(`message Refund { map<string, int32> items = 2; message Reason { string text = 1; } }`)
	assertProto(t, protoReason, decoded[proto.Message](t, registry, protoRecord(t, mapFirst, protoReason, 4, 0, 0)))

	spelledOut := add(`message Refund { repeated ItemsEntry items = 2;
		message ItemsEntry { option map_entry = true; string key = 1; int32 value = 2; } message Reason { string text = 1; } }`)
	assertProto(t, protoReason, decoded[proto.Message](t, registry, protoRecord(t, spelledOut, protoReason, 4, 0, 2)))

	assert.ErrorIs(t, failure[*shoppb.Payment](t, registry, s.written(paymentAvro, aPayment)), stream.ErrConfig)
	assert.ErrorIs(t, failure[Payment](t, registry, framed(older, 0)), stream.ErrConfig)
}

func TestProtobufPastTheDepthIsRefused(t *testing.T) {
	s := newServer(t)
	id, registry := s.addShop(), s.client(protoTypes...)
	deep := new(shoppb.Refund_Reason)
	for range 199 {
		deep = &shoppb.Refund_Reason{Cause: deep}
	}
	decoded[proto.Message](t, registry, protoRecord(t, id, deep, 4, 2, 0))
	assert.ErrorIs(t, failure[proto.Message](t, registry, protoRecord(t, id, &shoppb.Refund_Reason{Cause: deep}, 4, 2, 0)), codec.ErrMalformed)
}

func TestProto2AndEditions(t *testing.T) {
	s := newServer(t)
	registry := s.client(protoTypes...)
	for _, text := range []string{
		`package shop; message Payment { required string id = 1 [default = "none"]; optional group Extra = 7 { repeated int32 n = 1 [packed = true]; }
			extensions 100 to max; } extend Payment { optional int32 tip = 100; } service Till { rpc Pay(Payment) returns (Payment); }`,
		`edition = "2023"; package shop; option features.field_presence = IMPLICIT; message Payment { string id = 1; }`,
		`syntax = "proto3"; package shop; import "google/type/money.proto"; import public "google/protobuf/any.proto";
			message Payment { string id = 1; map<string, google.type.Money> fees = 7; oneof by { google.type.Money cash = 8; google.protobuf.Any other = 9; } }`,
	} {
		r := framed(s.add(sr.TypeProtobuf, topic+"-value", text), 0, 0x0a, 1, 'p')
		assert.Equal(t, "p", decoded[*shoppb.Payment](t, registry, r).GetId())
		shown, err := registry.ToJSON(t.Context(), r, false)
		require.NoError(t, err)
		assert.Contains(t, string(shown), `"id":"p"`)
	}
}
