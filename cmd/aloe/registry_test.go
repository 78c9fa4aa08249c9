package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

// The payloads of the letters in a schemaWorld. The first has its map in an order that no encoding repeats on purpose.
const (
	avroKey      = "\x00\x00\x00\x00\x01\x04k1"
	avroValue    = "\x00\x00\x00\x00\x02\x06XXX\x02\x02a\x02\x02\x02A\x04\x00"
	corruptValue = "\x00\x00\x00\x00\x02\xff"
	protoBody    = "\x0a\x03XXX"
	jsonValue    = "\x00\x00\x00\x00\x04{\"currency\": \"USD\"}"
)

func newSchemaWorld(t *testing.T) (*world, *srfake.Registry) {
	w := newWorld(t, kafkatest.New(t, kafkatest.WithTopics(2, "payments")))
	registry := srfake.New()
	t.Cleanup(registry.Close)
	for i, s := range []sr.Schema{
		{Schema: `"string"`},
		{Schema: `{"type":"record","name":"Payment","fields":[{"name":"currency","type":"string"},{"name":"tags","type":{"type":"map","values":"int"}}]}`},
		{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Other {} message Payment { string currency = 1; }`},
		{Type: sr.TypeJSON, Schema: `{"required":["currency"]}`},
	} {
		registry.SeedSchema("payments-value", i+1, i+1, s)
	}
	var records []*kgo.Record
	for i, value := range []string{avroValue, corruptValue, protoBody, jsonValue, "plain XXX", "\x00\x00\x00\x00\x63 unknown"} {
		records = append(records, w.letter("payments", i, "no such currency"))
		records[i].Value = []byte(value)
	}
	records[0].Key = []byte(avroKey)
	records[2].Headers = append(records[2].Headers, kgo.RecordHeader{Key: "__value_schema_id", Value: []byte("\x00\x00\x00\x00\x03\x02\x02")})
	require.NoError(t, w.ProduceTo(0, records...))
	t.Setenv("ALOE_REGISTRY_URL", registry.URL())
	return w, registry
}

func (w *world) values(topic string) (values []string) {
	for _, r := range w.records(topic) {
		values = append(values, string(r.Value))
	}
	return values
}

func TestPayloadsWithASchemaAreShownAndSearchedAsJSON(t *testing.T) {
	w, registry := newSchemaWorld(t)
	assert.Contains(t, w.run(0, "show", "0:0"), "Key       \"k1\"\nValue     "+`{"currency":"XXX","tags":{"A":2,"a":1}}`+"\n")
	assert.Contains(t, w.run(0, "show", "0:1"), `Value     \x00\x00\x00\x00\x02\xff`)
	assert.Contains(t, w.run(0, "show", "0:3", "--json"), `"value":{"json":{"currency":"USD"},"base64":"AAAAAAR7`)
	for _, key := range []string{"k1", `"k1"`} {
		assert.Regexp(t, `^LETTER.*\n0:0 .* "k1" .*\n$`, w.run(0, "list", "--key", key))
	}
	assert.Regexp(t, `^LETTER.*\n0:0 .*\n0:2 .*\n$`, w.run(0, "list", "--value", `"currency":"xxx"`))
	assert.Contains(t, w.run(0, "summary", "--value", "XXX"), "3 dead letters")
	assert.Regexp(t, `^LETTER.*\n0:0 .*\n0:2 .*\n0:3 .*\n$`, w.run(0, "list", "--field", "currency=XXX", "--field", "currency=USD"))
	assert.Regexp(t, `^LETTER.*\n0:0 .*\n$`, w.run(0, "list", "--field", "currency=XXX", "--field", "tags.A=2"))

	t.Setenv("ALOE_REGISTRY_URL", "")
	assert.Contains(t, w.run(0, "replay", "--value", `"currency":"XXX"`, "--yes"), "Sent 0 dead letters")
	w.run(0, "replay", "--value", `"currency":"XXX"`, "--yes", "--registry", registry.URL())
	assert.Equal(t, []string{avroValue, protoBody}, w.values("payments"))
}

func TestAnEditedExportIsEncodedAgain(t *testing.T) {
	w, _ := newSchemaWorld(t)
	export := w.run(0, "export")
	w.run(0, "replay", "--from", writeFile(t, strings.ReplaceAll(export, `{"A":2,"a":1}`, `{"a": 1, "A": 2}`)), "--yes")
	unedited := w.values(w.topic)
	require.Equal(t, unedited, w.values("payments"))

	edited := strings.NewReplacer(`"XXX"`, `"EUR"`, `{"A":2,"a":1}`, `{}`, "USD", "CHF", `"json":"k1"`, `"json":"k2"`,
		`{"base64":"AAAAAAL/"}`, `{"base64":"AAAAAAL/","json":{"currency":"SEK","tags":{}}}`).Replace(export)
	w.run(0, "replay", "--from", writeFile(t, edited), "--again", "--yes")
	assert.Equal(t, []string{
		"\x00\x00\x00\x00\x02\x06EUR\x00", "\x00\x00\x00\x00\x02\x06SEK\x00", "\x0a\x03EUR", "\x00\x00\x00\x00\x04" + `{"currency":"CHF"}`, unedited[4], unedited[5],
	}, w.values("payments")[len(unedited):])
	assert.Equal(t, "\x00\x00\x00\x00\x01\x04k2", string(w.records("payments")[len(unedited)].Key))
}

func TestAnEditThatCannotBeEncodedSendsNothing(t *testing.T) {
	w, _ := newSchemaWorld(t)
	export := w.run(0, "export")
	replay := func(old, edit string) string {
		return w.run(2, "replay", "--from", writeFile(t, strings.Replace(export, old, edit, 1)), "--yes")
	}
	assert.Contains(t, replay(`"tags"`, `"tgas"`), `encode the value of letter 1 of the file: the value does not fit its schema: field "tgas"`)
	assert.Contains(t, replay(`"currency":"USD"`, ``), `letter 4 of the file: invalid value: the JSON lacks ["currency"]`)
	assert.Contains(t, replay(`,"base64":"AAAAAAEEazE="`, ``), `"key" has "json" without the "base64"`)
	t.Setenv("ALOE_REGISTRY_URL", "")
	assert.Contains(t, replay("XXX", "EUR"), "to encode that needs --registry")
	assert.Empty(t, w.records("payments"))
}

func TestARegistryThatFailsEndsTheCommand(t *testing.T) {
	w, registry := newSchemaWorld(t)
	assert.Contains(t, w.run(2, "list", "--registry", registry.URL()+"/wrong"), "check --registry")
	assert.Contains(t, w.run(2, "list", "--registry", "registry.invalid"), "--registry must be a URL")
	registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	assert.Contains(t, w.run(1, "summary", "--value", "XXX"), "503")
	assert.Contains(t, w.run(0, "summary"), "6 dead letters", "that needs no payload")
}

func TestADirectoryIsPurgedByAnExportWithJSON(t *testing.T) {
	newSchemaWorld(t)
	w := newDirectory(t)
	e, stored := directory.New(w.topic), make(chan error, 1)
	e.Send(t.Context(), alo.Message{Value: []byte(avroValue)}, func(err error) { stored <- err })
	require.NoError(t, <-stored)
	export := w.run(0, "export")
	require.Contains(t, export, `"json":{"currency":"XXX"`)
	assert.EqualValues(t, 1, w.purge("--exported", writeFile(t, export)).Letters)
	assert.EqualValues(t, 1, w.purge("--value", `"currency":"XXX"`, "--unreplayed").Letters)
}
