package schema_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/shoppb"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

// These tests feed in what producers send by mistake.

const latin1 = "caf\xe9"

// reason returns the reason that a dead letter would have for the error.
func reason(err error) string {
	letter := delegate.Letter(delegate.Failure{Err: err, Step: "Decode", Source: &alo.Message{}}, "dlq", 0)
	for _, h := range letter.Headers {
		if h.Key == delegate.HeaderFailureReason {
			return string(h.Value)
		}
	}
	return ""
}

type Memo struct {
	Note  *string           `avro:"note"`
	Lines []string          `avro:"lines"`
	Tags  map[string]string `avro:"tags"`
	Reply *Memo             `avro:"reply"`
	Blob  []byte            `avro:"blob"`
}

func TestAnAvroStringMustBeUTF8(t *testing.T) {
	s := newServer(t)
	memoAvro := record("Memo", `"note":["null","string"]`, `"lines":{"type":"array","items":"string"}`,
		`"tags":{"type":"map","values":"string"}`, `"reply":["null","Memo"]`, `"blob":"bytes"`)
	registry, good := s.client(), Memo{new("café \ufffd"), []string{"é"}, map[string]string{"é": "é"}, nil, []byte(latin1)}
	s.addAvro(memoAvro)
	assert.Equal(t, good, decoded[Memo](t, registry, encoded(t, registry, schema.Output{Topic: topic}, good)))

	toRecord, err := schema.Encode[Memo](t.Context(), registry, schema.Output{Topic: topic}, nil)
	require.NoError(t, err)
	for _, c := range []struct {
		field string
		memo  Memo
	}{
		{"note", Memo{Note: new(latin1)}},
		{"reply.note", Memo{Reply: &Memo{Note: new(latin1)}}},
		{"lines", Memo{Lines: []string{"tea", latin1}}},
		{"tags", Memo{Tags: map[string]string{"drink": latin1}}},
		{"tags", Memo{Tags: map[string]string{latin1: "drink"}}},
	} {
		want, r := `field "`+c.field+`": a string has the wrong encoding: it is not UTF-8`, s.written(memoAvro, c.memo)
		err := failure[Memo](t, registry, r)
		assert.ErrorIs(t, err, codec.ErrMalformed)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, "a string has the wrong encoding in Decode", reason(err))
		assert.ErrorIs(t, failure[any](t, registry, r), codec.ErrMalformed)

		_, err = toRecord(c.memo)
		assert.ErrorIs(t, err, delegate.ErrBadData)
		assert.ErrorContains(t, err, want)
	}
}

func TestLatin1MayBeSkippedOrReadAsBytes(t *testing.T) {
	type amount struct {
		Cents int64 `avro:"cents"`
	}
	type raw struct {
		ID    []byte `avro:"id"`
		Cents int64  `avro:"cents"`
	}
	s := newServer(t)
	registry, r := s.client(), s.written(paymentAvro, Payment{latin1, 250})
	assert.Equal(t, amount{250}, decoded[amount](t, registry, r))
	assert.Equal(t, raw{[]byte(latin1), 250}, decoded[raw](t, registry, r))
}

func TestAGoStringMayHoldAvroBytesThatAreNotText(t *testing.T) {
	s := newServer(t)
	s.addAvro(record("Payment", `"id":"bytes"`, `"cents":"long"`))
	registry, want := s.client(), Payment{"\xff\x00", 250}
	assert.Equal(t, want, decoded[Payment](t, registry, encoded(t, registry, schema.Output{Topic: topic}, want)))
}

func TestAPayloadWithoutAFrameIsDescribed(t *testing.T) {
	registry := newServer(t).client()
	for payload, hint := range map[string]string{
		"hello":                      "",
		"":                           ", but is empty",
		"\ufeff\x00\x00\x00\x00\x01": ", but with a byte order mark",
		"Obj\x01\x04":                ", but like an Avro file",
		`{"id":"p1"}`:                ", but like plain JSON",
		"\ufeff\r\n[]":               ", but like plain JSON",
	} {
		assert.EqualError(t, failure[Payment](t, registry, &kafka.Record{Value: []byte(payload)}),
			"malformed payload: it does not begin with a zero byte and a schema ID"+hint, "%q", payload)
	}
}

func TestACorruptBodyHasAReasonThatMeansSomething(t *testing.T) {
	s := newServer(t)
	avroID, protoID, jsonID := s.addAvro(paymentAvro), s.addShop(), s.add(sr.TypeJSON, "json", paymentJSON)
	registry := s.client(protobuf.Type[*shoppb.Payment](), jsonschema.Format())

	assert.Equal(t, "the Avro body is cut short, or a length in it is wrong in Decode",
		reason(failure[Payment](t, registry, framed(avroID, 2, 'a'))))
	for _, body := range [][]byte{{0, 10, 9, 'a'}, {0, 10, 1, 0xe9}} {
		assert.Equal(t, "the Protobuf body is corrupt in Decode", reason(failure[*shoppb.Payment](t, registry, framed(protoID, body...))))
	}
	for _, body := range []string{"", `{"id":`, `{"id":x}`, "\xff\xfe{\x00}\x00"} {
		r := framed(jsonID, []byte(body)...)
		assert.EqualError(t, failure[Payment](t, registry, r), failure[Payment](t, s.client(), r).Error(), "checked as unchecked")
	}
}

func TestJSONIsNotReadIntoAStructThatIsMeantForSomethingElse(t *testing.T) {
	type Transfer struct {
		ID       string `avro:"id"`
		Currency string `avro:"currency,default=EUR"`
	}
	const click = `"title":"Click","properties":{"url":{"type":"string"}}`
	s := newServer(t)
	written := func(text, body string) *kafka.Record {
		return framed(s.add(sr.TypeJSON, "json", text), []byte(body)...)
	}
	for _, registry := range []*schema.Registry{s.client(), s.client(jsonschema.Format())} {
		err := failure[Transfer](t, registry, written(refundJSON, `{"id":"r1","reason":"broken"}`))
		assert.ErrorIs(t, err, delegate.ErrBadData)
		assert.ErrorContains(t, err, "has avro tags but no json tags")
		assert.ErrorIs(t, failure[Transfer](t, registry, written(`{"title":"Transfer"}`, `{"id":"t1"}`)), stream.ErrConfig)

		err = failure[Payment](t, registry, written(`{`+click+`}`, `{"url":"/"}`))
		assert.ErrorIs(t, err, delegate.ErrBadData)
		assert.NotErrorIs(t, err, schema.ErrOtherType)
		assert.ErrorContains(t, err, `the JSON Schema "Click" has none of the fields`)

		for _, text := range []string{
			`{` + click + `,"allOf":[{"properties":{"id":{}}}]}`,
			`{"title":"Charge","properties":{"ID":{}}}`,
			`{"title":"Payment","properties":{"url":{}}}`,
			`{"title":"Anything"}`,
		} {
			assert.Equal(t, "p1", decoded[Payment](t, registry, written(text, `{"id":"p1"}`)).ID, text)
		}
	}
}
