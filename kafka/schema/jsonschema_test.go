package schema_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func jsonRecord(id int, text string) *kafka.Record { return framed(id, []byte(text)...) }

func TestJSONIsCheckedOnlyWithTheFormat(t *testing.T) {
	s := newServer(t)
	id, plain, checking := s.add(sr.TypeJSON, topic+"-value", paymentJSON), s.client(), s.client(jsonschema.Format())
	for _, registry := range []*schema.Registry{plain, checking} {
		assert.Equal(t, aPayment, decoded[Payment](t, registry, jsonRecord(id, `{"id":"p1","cents":250}`)))
		assert.ErrorIs(t, failure[Payment](t, registry, jsonRecord(id, `{"id":`)), codec.ErrMalformed)
		assert.ErrorIs(t, failure[Payment](t, registry, jsonRecord(id, "{\"id\":\"\xff\",\"cents\":1}")), codec.ErrMalformed)
		assert.Equal(t, aPayment, decoded[Payment](t, registry, jsonRecord(id, "\uFEFF"+`{"id":"p1","cents":250}`)))
	}
	assert.Equal(t, Payment{ID: "p1"}, decoded[Payment](t, plain, jsonRecord(id, `{"id":"p1"}`)))
	assert.ErrorIs(t, refusal[Payment](t, plain, lookingUp), stream.ErrConfig)
	for text, want := range map[string]string{
		`{"id":"secret"}`:                      `the JSON lacks ["cents"], which #/required asks for`,
		`{"id":"secret","cents":-4111}`:        `the JSON breaks the rule #/properties/cents/minimum`,
		`{"id":"secret","cents":1,"secret":1}`: `the JSON breaks the rule #/additionalProperties`,
	} {
		err := failure[Payment](t, checking, jsonRecord(id, text))
		assert.ErrorIs(t, err, codec.ErrInvalid)
		assert.EqualError(t, err, "invalid value: "+want+" (schema 1)")
	}
}

func TestEncodingJSON(t *testing.T) {
	s := newServer(t)
	toRecord, err := schema.Encode[Payment](t.Context(), s.client(jsonschema.Type[Payment](paymentJSON)), registering, nil)
	require.NoError(t, err)
	r, err := toRecord(aPayment)
	require.NoError(t, err)
	assert.Equal(t, jsonRecord(1, `{"id":"p1","cents":250}`), r)
	_, err = toRecord(Payment{Cents: -1})
	assert.ErrorIs(t, err, codec.ErrInvalid)

	registry := s.client(jsonschema.Format())
	assert.Equal(t, r, encoded(t, registry, lookingUp, aPayment))
	assert.ErrorContains(t, refusal[Refund](t, registry, lookingUp), `the property "cents" is required`)
	assert.ErrorContains(t, refusal[struct {
		Payment
		Note string
	}](t, registry, lookingUp), `does not allow the property "Note"`)
	assert.ErrorContains(t, refusal[struct {
		Payment
		Cents string `json:"cents"`
	}](t, registry, lookingUp), `"/cents" must be of type integer`)
}

func TestATopicWithSeveralJSONTypesByReference(t *testing.T) {
	for _, id := range []string{"", `"$id":"https://shop.invalid/schemas/events.json",`} {
		s := newServer(t)
		s.add(sr.TypeJSON, "payment", paymentJSON)
		s.add(sr.TypeJSON, "refund", refundJSON)
		s.add(sr.TypeJSON, topic+"-value", `{`+id+`"oneOf":[{"$ref":"payment.json"},{"$ref":"https://shop.invalid/refund"}]}`,
			schema.Reference{Name: "payment.json", Subject: "payment", Version: 1}, schema.Reference{Name: "https://shop.invalid/refund", Subject: "refund", Version: 1})
		registry := s.client(jsonschema.Type[Payment](paymentJSON), jsonschema.Type[*Refund](""))
		for _, event := range []Event{aPayment, aRefund} {
			assert.Equal(t, event, decoded[Event](t, registry, encoded(t, registry, lookingUp, event)))
		}
		assert.ErrorIs(t, failure[Payment](t, s.client(jsonschema.Format()), encoded(t, registry, lookingUp, aRefund)), schema.ErrOtherType)
	}
}

func TestARefIsNeverLoadedFromElsewhere(t *testing.T) {
	s, file := newServer(t), filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte("{}"), 0o600))
	for _, location := range []string{"file://" + file, s.URL() + "/elsewhere"} {
		id := s.add(sr.TypeJSON, "x", fmt.Sprintf(`{"$ref":%q}`, location))
		assert.ErrorContains(t, failure[any](t, s.client(jsonschema.Format()), jsonRecord(id, "1")), "not among the schema's references")
	}
	assert.NotContains(t, s.asked(), "GET /elsewhere")
}

func TestJSONPastALimitIsRefused(t *testing.T) {
	s := newServer(t)
	id := s.add(sr.TypeJSON, topic+"-value", `{"minimum":0}`)
	lists := func(n int) string { return strings.Repeat("[", n) + `"[\"["` + strings.Repeat("]", n) }
	for _, registry := range []*schema.Registry{s.client(), s.client(jsonschema.Format())} {
		decoded[any](t, registry, jsonRecord(id, lists(200)))
		assert.ErrorContains(t, failure[any](t, registry, jsonRecord(id, lists(201))), "more than 200 levels")
	}
	assert.ErrorContains(t, failure[any](t, s.client(jsonschema.Format()), jsonRecord(id, "1e-999999")), "in its exponent")
}

func TestARecursiveChoiceIsCheckedInBoundedTime(t *testing.T) {
	branch := func(op string) string {
		return `{"type":"object","properties":{"op":{"const":"` + op + `"},"args":{"type":"array","items":{"$ref":"#"}}}}`
	}
	s := newServer(t)
	id := s.add(sr.TypeJSON, topic+"-value", `{"oneOf":[{"type":"string","format":"date"},`+branch("and")+`,`+branch("or")+`]}`)
	registry := s.client(jsonschema.Format())
	rule := func(depth int, leaf string) *kafka.Record {
		return jsonRecord(id, strings.Repeat(`{"op":"or","args":[`, depth)+leaf+strings.Repeat(`]}`, depth))
	}
	assert.ErrorContains(t, failure[any](t, registry, rule(18, `1`)), "too many steps")
	assert.ErrorIs(t, failure[any](t, registry, rule(5, `"March"`)), codec.ErrInvalid)
	decoded[any](t, registry, rule(5, `"2026-03-01"`))
}
