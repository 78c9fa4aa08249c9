package schema_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

var (
	lookingUp   = schema.Output{Topic: topic}
	registering = schema.Output{Topic: topic, Register: true}
)

func TestEncodingTakesTheNewestVersionThatFitsAndThenNeedsNoRegistry(t *testing.T) {
	s := newServer(t)
	s.addAvro(paymentAvro)
	want := s.written(record("Payment", `"cents":"long"`, `"id":["null","string"]`), aPayment)
	s.addAvro(record("Payment", `"id":"string"`, `"cents":"long"`, `"note":"string","default":""`))
	toRecord, err := schema.Encode[Payment](t.Context(), s.client(), lookingUp, nil)
	require.NoError(t, err)
	s.Close()
	r, err := toRecord(aPayment)
	require.NoError(t, err)
	assert.Equal(t, want, r)
	declared, _ := broker.DeclaredTopic(toRecord)
	assert.Equal(t, topic, declared, "Send checks the topic")
}

func TestATypeThatFitsNoVersionIsRefusedAtTheStart(t *testing.T) {
	for text, registered := range map[string]string{
		"the subject does not exist":           "",
		`"cents": the schema lacks it`:         record("Payment", `"id":"string"`),
		`"note": schema_test.Payment lacks it`: record("Payment", `"id":"string"`, `"cents":"long"`, `"note":"string"`),
		"an Avro boolean does not fit int64":   record("Payment", `"id":"string"`, `"cents":["null","boolean"]`),
		"an Avro array does not fit string":    record("Payment", `"id":{"type":"array","items":"string"}`, `"cents":"long"`),
	} {
		s := newServer(t)
		if registered != "" {
			s.addAvro(registered)
		}
		err := refusal[Payment](t, s.client(), lookingUp)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, text)
		assert.NotContains(t, s.asked(), "POST /subjects/payments-value/versions")
	}
	registry := newServer(t).client()
	assert.ErrorIs(t, refusal[Payment](t, registry, schema.Output{}), stream.ErrConfig)
	assert.ErrorIs(t, refusal[Payment](t, registry, schema.Output{Topic: topic, Subjects: "RecordNameStrategy"}), stream.ErrConfig)
}

func TestADeclaredSchemaIsLookedUpAsItIs(t *testing.T) {
	s := newServer(t)
	registry := s.client(schema.AvroType[Payment](paymentAvro))
	s.addAvro(record("Payment", `"cents":"long"`, `"id":"string"`))
	assert.ErrorContains(t, refusal[Payment](t, registry, lookingUp), "not the one that was declared")

	r := encoded(t, registry, registering, &aPayment)
	assert.Equal(t, framed(2, avroBody(t, paymentAvro, aPayment)...), r)
	s.addAvro(record("Payment", `"cents":"int"`, `"id":"string"`))
	assert.Equal(t, r, encoded(t, registry, lookingUp, aPayment))
}

func TestRegisteringMakesASchemaOfTheFields(t *testing.T) {
	s := newServer(t)
	r := encoded(t, s.client(), registering, aPayment)
	assert.Equal(t, aPayment, decoded[Payment](t, s.client(), r))
	version, _ := s.GetSchema(topic+"-value", 1)
	assert.JSONEq(t, strings.Replace(paymentAvro, `"namespace":"shop",`, "", 1), version.Schema.Schema)
}

func TestAnIncompatibleSchemaIsAConfigurationError(t *testing.T) {
	s := newServer(t)
	s.addAvro(refundAvro)
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		registers := r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/versions")
		if registers {
			status(409, `{"error_code":409,"message":"READER_FIELD_MISSING_DEFAULT_VALUE"}`)(w, r)
		}
		return registers
	})
	err := refusal[Payment](t, s.client(), registering)
	assert.Equal(t, fault.Config, fault.Of(err))
	assert.ErrorContains(t, err, "incompatible with an earlier version: READER_FIELD_MISSING_DEFAULT_VALUE")
}

func TestASchemaThatItsTypeCannotWriteIsNotRegistered(t *testing.T) {
	s := newServer(t)
	registry := s.client(schema.AvroType[Payment](record("Payment", `"id":"string"`, `"cents":"long"`, `"note":"string"`)))
	assert.ErrorIs(t, refusal[Payment](t, registry, registering), stream.ErrConfig)
	assert.False(t, s.SubjectExists(topic+"-value"))
}

func TestASubjectThatEncryptsFieldsIsRefused(t *testing.T) {
	s := newServer(t)
	s.SeedSchema(topic+"-value", 1, 1, sr.Schema{Schema: paymentAvro, SchemaRuleSet: &sr.SchemaRuleSet{DomainRules: []sr.SchemaRule{
		{Name: "pii", Kind: sr.SchemaRuleKindTransform, Mode: sr.SchemaRuleModeWriteRead, Type: "ENCRYPT"},
	}}})
	assert.ErrorContains(t, refusal[Payment](t, s.client(), lookingUp), `the rule "pii"`)

	version, _ := s.GetSchema(topic+"-value", 1)
	s = newServer(t)
	s.addAvro(refundAvro)
	s.SeedSchema(topic+"-value", 2, 2, version.Schema)
	for _, registry := range []*schema.Registry{s.client(), s.client(schema.AvroType[Refund](refundAvro))} {
		assert.ErrorContains(t, refusal[Refund](t, registry, lookingUp), `the rule "pii"`, "an older version is no way around it")
	}
}

func TestTheThreeStrategies(t *testing.T) {
	types := []schema.Option{schema.AvroType[Payment](paymentAvro), schema.AvroType[*Refund](refundAvro)}
	for strategy, subjects := range map[schema.Strategy][]string{
		schema.RecordName:      {"shop.Payment", "shop.Refund"},
		schema.TopicRecordName: {"payments-shop.Payment", "payments-shop.Refund"},
		schema.TopicName:       {"payments-value"},
	} {
		t.Run(string(strategy), func(t *testing.T) {
			s := newServer(t)
			to := schema.Output{Topic: topic, Subjects: strategy, Register: true}
			if strategy == schema.TopicName {
				require.ErrorContains(t, refusal[Event](t, s.client(types...), to), "register a union of them")
				s.add(sr.TypeAvro, "payment", paymentAvro)
				s.add(sr.TypeAvro, "refund", refundAvro)
				s.add(sr.TypeAvro, topic+"-value", `["shop.Refund","shop.Payment"]`,
					schema.Reference{Name: "shop.Refund", Subject: "refund", Version: 1}, schema.Reference{Name: "shop.Payment", Subject: "payment", Version: 1})
			}
			for _, event := range []Event{aPayment, aRefund} {
				assert.Equal(t, event, decoded[Event](t, s.client(types...), encoded(t, s.client(types...), to, event)))
			}
			for _, subject := range subjects {
				assert.True(t, s.SubjectExists(subject), subject)
			}
		})
	}
}

func TestAReceivedRecordLosesItsOldIDHeader(t *testing.T) {
	s := newServer(t)
	registry, headers := s.client(), []kgo.RecordHeader{{Key: "__value_schema_id", Value: prefix(99)}, {Key: "trace"}}
	s.add(sr.TypeAvro, topic+"-key", `"string"`)
	s.addAvro(paymentAvro)
	for inHeader, wantHeaders := range map[bool]int{false: 1, true: 3} {
		to := schema.Output{Topic: topic, IDInHeader: inHeader}
		setKey, err := schema.KeyEncoder[string](t.Context(), registry, to)
		require.NoError(t, err)
		setValue, err := schema.ValueEncoder[Payment](t.Context(), registry, to)
		require.NoError(t, err)
		r := &kafka.Record{Headers: headers}
		require.NoError(t, setValue(r, aPayment))
		require.NoError(t, setKey(r, "k"))

		assert.Len(t, r.Headers, wantHeaders)
		assert.Equal(t, inHeader, string(r.Key) == "\x02k")
		assert.Equal(t, aPayment, decoded[Payment](t, registry, r))
		key, err := schema.DecodeKey[string](t.Context(), registry, r)
		require.NoError(t, err)
		assert.Equal(t, "k", key)
		assert.Equal(t, prefix(99), headers[0].Value, "a dead letter has the headers as they came")
	}
}

func TestEncodePassesHeadersOnButNotTheirSchemaID(t *testing.T) {
	s := newServer(t)
	want := s.written(paymentAvro, aPayment)
	toRecord, err := schema.Encode(t.Context(), s.client(), lookingUp, nil, func(Payment) []kafka.Header {
		return []kafka.Header{{Key: "trace"}, {Key: "__value_schema_id", Value: prefix(99)}}
	})
	require.NoError(t, err)
	r, err := toRecord(aPayment)
	require.NoError(t, err)
	want.Headers = []kafka.Header{{Key: "trace"}}
	assert.Equal(t, want, r)

	_, err = schema.Encode[Payment](t.Context(), s.client(), lookingUp, nil, nil)
	assert.ErrorIs(t, err, stream.ErrConfig)
}

type stranger struct{}

func (stranger) event() {}

func TestAValueThatItsSchemaCannotHoldIsBadData(t *testing.T) {
	s := newServer(t)
	s.addAvro(record("Payment", `"id":{"type":"enum","name":"ID","symbols":["p1"]}`, `"cents":"int"`))
	toRecord, err := schema.Encode[Event](t.Context(), s.client(schema.AvroType[Payment]("")), lookingUp, nil)
	require.NoError(t, err)
	for _, event := range []Event{Payment{ID: "secret"}, Payment{ID: "p1", Cents: 4111111111111111}, nil} {
		_, err := toRecord(event)
		require.ErrorIs(t, err, delegate.ErrBadData)
		assert.NotRegexp(t, "secret|4111", err.Error())
	}
	_, err = toRecord(stranger{})
	assert.ErrorContains(t, err, "schema_test.stranger is not among the types")
	assert.NotErrorIs(t, err, delegate.ErrBadData)
}
