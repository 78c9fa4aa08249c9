package schema_test

import (
	"math"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
	"github.com/aloestream/aloe/kafka/schema/protobuf"
	"github.com/aloestream/aloe/stream/codec"
)

const logicalJSON = `{"at":"2026-03-01T14:30:00.005Z","day":"2026-03-01","opens":32400000,"price":"12.50",` +
	`"token":"ab000000-0000-0000-0000-000000000001","raw":"/wA=","either":{"long":7}}`

// samples returns a record of each kind of schema, under its JSON.
func samples(s *server) map[string]*kafka.Record {
	t := s.t
	odd := record("Odd", `"ratio":"float"`, `"marks":{"type":"map","values":{"type":"array","items":["null","double"]}}`,
		`"state":{"type":"enum","name":"State","symbols":["A","B"]}`, `"id":{"type":"fixed","name":"ID","size":2}`, `"next":["null","Odd","ID"]`)
	unlinked := s.add(sr.TypeProtobuf, "due", `syntax = "proto3"; import "google/type/date.proto"; message Due { google.type.Date day = 1; }`)
	return map[string]*kafka.Record{
		logicalJSON: s.written(logicalAvro("micros"), aLogical),
		`{"ratio":"+Inf","marks":{"<a>":[null,0.1]},"state":"B","id":"AQI=","next":{"shop.ID":"AwQ="}}`: s.written(odd, fields{
			"ratio": math.Inf(1), "marks": fields{"<a>": []any{nil, 0.1}}, "state": "B", "id": []byte{1, 2}, "next": fields{"shop.ID": []byte{3, 4}},
		}),
		`{"shop.Refund":{"id":"r1","reason":"broken"}}`:                                               s.written("["+paymentAvro+","+refundAvro+"]", fields{"shop.Refund": aRefund}),
		`{"children":[{"children":[]}]}`:                                                              framed(s.addAvro(treeAvro), nested(2)...),
		`{"id":"p1","amount":{"cents":"250","currency":"EUR"},"at":"2001-09-09T01:46:40Z","note":""}`: protoRecord(t, s.addShop(), protoPayment, 0),
		`{"day":"CAE="}`:          framed(unlinked, 0, 0x0a, 2, 8, 1),
		`{"id":"p1","cents":250}`: jsonRecord(s.add(sr.TypeJSON, "json", paymentJSON), `{"id":"p1","cents":250}`),
	}
}

func TestToJSONAndBack(t *testing.T) {
	s := newServer(t)
	registry := s.client(protobuf.Format(), jsonschema.Format())
	for want, r := range samples(s) {
		text, err := registry.ToJSON(t.Context(), r, false)
		require.NoError(t, err)
		assert.Equal(t, want, string(text))

		corrupt := &kafka.Record{Key: append(r.Value[:len(r.Value)-1:len(r.Value)-1], 0xff, 0xff)}
		_, err = registry.ToJSON(t.Context(), corrupt, true)
		assert.ErrorIs(t, err, codec.ErrMalformed)
		again, err := registry.FromJSON(t.Context(), corrupt, true, text)
		require.NoError(t, err)
		assert.Equal(t, r.Value, again)

		_, err = registry.FromJSON(t.Context(), r, false, []byte(`{"typo":1,`+want[1:]))
		assert.ErrorIs(t, err, delegate.ErrBadData, want)
	}
}

func TestAnEditThatAvroCannotHoldIsRefused(t *testing.T) {
	s := newServer(t)
	registry, r := s.client(), s.written(logicalAvro("micros"), aLogical)
	for old, edited := range map[string]string{
		`"12.50"`: `"12,50"`, `12.50`: `12.505`, `{"long":7}`: `7`, `"long"`: `"float"`, `"/wA="`: `"?"`, `"raw":"/wA=",`: ``, `"2026-03-01"`: `"March"`,
	} {
		_, err := registry.FromJSON(t.Context(), r, false, []byte(strings.Replace(logicalJSON, old, edited, 1)))
		assert.ErrorIs(t, err, delegate.ErrBadData, edited)
	}
}

func TestProtobufWithFieldsThatItsSchemaLacksHasNoJSON(t *testing.T) {
	s := newServer(t)
	_, err := s.client(protobuf.Format()).ToJSON(t.Context(), framed(s.addShop(), 0, 0x78, 1), false)
	assert.ErrorContains(t, err, "fields that its schema lacks")
}

func TestAnAnyIsCheckedLikeTheRestOfItsMessage(t *testing.T) {
	s := newServer(t)
	id := s.add(sr.TypeProtobuf, "box", `syntax = "proto3"; import "google/protobuf/any.proto"; message Box { google.protobuf.Any in = 1; }`)
	show := func(boxes int, body ...byte) error {
		for range boxes {
			packed, err := proto.Marshal(&anypb.Any{TypeUrl: "/Box", Value: body})
			require.NoError(t, err)
			body = protowire.AppendBytes([]byte{0x0a}, packed)
		}
		_, err := s.client(protobuf.Format()).ToJSON(t.Context(), framed(id, append([]byte{0}, body...)...), false)
		return err
	}
	assert.NoError(t, show(99))
	assert.ErrorContains(t, show(100), "more than 200 levels")
	assert.ErrorContains(t, show(1, 0x78, 1), "fields that its schema lacks")
}

func TestWhatJSONCannotShowIsBadDataHoweverOften(t *testing.T) {
	s := newServer(t)
	texts := `{"type":"map","values":{"type":"array","items":"string"}}`
	records := map[string]*kafka.Record{
		"a string that is not UTF-8": s.written(texts, fields{"a": []any{"\xff"}}),
		"a key that is not UTF-8":    s.written(texts, fields{"\xff": []any{}}),
		"a schema that is not Avro":  framed(s.addAvro(`{"type":"novel"}`)),
		"an unknown ID":              {Value: prefix(99)},
	}
	synctest.Test(t, func(t *testing.T) {
		registry := s.client()
		for name, r := range records {
			for range 200 {
				_, err := registry.ToJSON(t.Context(), r, false)
				require.ErrorIs(t, err, delegate.ErrBadData, name)
			}
		}
	})
}

// FuzzPayloads checks that any body is decoded or is bad data, and that its JSON can be encoded again.
func FuzzPayloads(f *testing.F) {
	s := newServer(f)
	registry := s.client(append(protoTypes, jsonschema.Format())...)
	generic := s.client()
	for text, r := range samples(s) {
		f.Add(r.Value[4], r.Value[5:], text)
	}
	good := s.written(`"string"`, "text") // Until one record is decoded, many bad ones look like a wrong URL.
	decoded[string](f, registry, good)
	decoded[string](f, generic, good)
	f.Fuzz(func(t *testing.T, id byte, body []byte, edited string) {
		r := framed(1+int(id-1)%8, body...)
		_, typedErr := registry.FromJSON(t.Context(), r, false, []byte(edited))
		for _, err := range []error{typedErr, errorOf[any](t, registry, r), errorOf[any](t, generic, r), errorOf[logical](t, generic, r), errorOf[tree](t, generic, r)} {
			if err != nil && !strings.Contains(err.Error(), "cannot hold this version") {
				require.ErrorIs(t, err, delegate.ErrBadData)
			}
		}
		text, err := registry.ToJSON(t.Context(), r, false)
		if err != nil {
			require.ErrorIs(t, err, delegate.ErrBadData)
			return
		}
		// A body can hold what no writer may write, such as a decimal with too many digits.
		if r.Value, err = registry.FromJSON(t.Context(), r, false, text); err == nil {
			again, err := registry.ToJSON(t.Context(), r, false)
			require.NoError(t, err)
			require.Equal(t, string(text), string(again))
		}
	})
}
