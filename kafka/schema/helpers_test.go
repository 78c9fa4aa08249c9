package schema_test

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/internal/shoppb"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const topic = "payments"

type Event interface{ event() }

type Payment struct {
	ID    string `avro:"id" json:"id"`
	Cents int64  `avro:"cents" json:"cents"`
}

type Refund struct {
	ID     string `avro:"id" json:"id"`
	Reason string `avro:"reason" json:"reason"`
}

func (Payment) event() {}
func (*Refund) event() {}

var (
	paymentAvro = record("Payment", `"id":"string"`, `"cents":"long"`)
	refundAvro  = record("Refund", `"id":"string"`, `"reason":"string"`)
	aPayment    = Payment{ID: "p1", Cents: 250}
	aRefund     = &Refund{ID: "r1", Reason: "broken"}
)

const (
	paymentJSON = `{"title":"Payment","type":"object","required":["id","cents"],"additionalProperties":false,
		"properties":{"id":{"type":"string"},"cents":{"type":"integer","minimum":0}}}`
	refundJSON = `{"title":"Refund","type":"object","required":["id","reason"],
		"properties":{"id":{"type":"string"},"reason":{"type":"string"}}}`
)

// record returns the schema of a record in the namespace shop. Each field is written as
// `"name":type`, which more of its attributes may follow.
func record(name string, fields ...string) string {
	for i, field := range fields {
		name, rest, _ := strings.Cut(field, ":")
		fields[i] = fmt.Sprintf(`{"name":%s,"type":%s}`, name, rest)
	}
	return fmt.Sprintf(`{"type":"record","namespace":"shop","name":%q,"fields":[%s]}`, name, strings.Join(fields, ","))
}

// server is a registry in memory that notes its requests.
type server struct {
	*srfake.Registry
	t testing.TB

	mu       sync.Mutex
	requests []string
	answer   http.HandlerFunc
}

func newServer(t testing.TB) *server {
	s := &server{Registry: srfake.New(), t: t}
	t.Cleanup(s.Close)
	s.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		s.mu.Lock()
		s.requests = append(s.requests, r.Method+" "+r.URL.Path)
		answer := s.answer
		s.mu.Unlock()
		if answer != nil {
			answer(w, r)
		}
		return answer != nil
	})
	return s
}

// answerWith has f answer in the registry's place, or with nil the registry again.
func (s *server) answerWith(f http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = f
}

func status(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func (s *server) asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *server) add(kind sr.SchemaType, subject, text string, references ...schema.Reference) int {
	s.t.Helper()
	id, _, err := s.RegisterSchema(subject, sr.Schema{Type: kind, Schema: text, References: references})
	require.NoError(s.t, err)
	return id
}

func (s *server) addAvro(text string) int {
	s.t.Helper()
	return s.add(sr.TypeAvro, topic+"-value", text)
}

// addShop registers the text of shop.proto and of the file that it imports.
func (s *server) addShop() int {
	s.t.Helper()
	s.add(sr.TypeProtobuf, "money", protoFile(s.t, "money.proto"))
	return s.add(sr.TypeProtobuf, topic+"-value", protoFile(s.t, "shop.proto"), schema.Reference{Name: "money.proto", Subject: "money", Version: 1})
}

func protoFile(t testing.TB, name string) string {
	text, err := shoppb.Files.ReadFile(name)
	require.NoError(t, err)
	return string(text)
}

// written registers an Avro schema, and returns a record of the value in it.
func (s *server) written(text string, value any) *kafka.Record {
	s.t.Helper()
	return framed(s.addAvro(text), avroBody(s.t, text, value)...)
}

func (s *server) client(opts ...schema.Option) *schema.Registry {
	s.t.Helper()
	return connect(s.t, schema.Config{URL: s.URL()}, opts...)
}

func connect(t testing.TB, config schema.Config, opts ...schema.Option) *schema.Registry {
	t.Helper()
	registry, err := schema.NewRegistry(config, opts...)
	require.NoError(t, err)
	return registry
}

func avroBody(t testing.TB, text string, value any) []byte {
	t.Helper()
	body, err := avro.MustParse(text).Encode(value)
	require.NoError(t, err)
	return body
}

func prefix(id int) []byte { return binary.BigEndian.AppendUint32([]byte{0}, uint32(id)) }

func framed(id int, body ...byte) *kafka.Record {
	return &kafka.Record{Topic: topic, Value: append(prefix(id), body...)}
}

func decoded[T any](t testing.TB, registry *schema.Registry, r *kafka.Record) T {
	t.Helper()
	value, err := schema.DecodeValue[T](t.Context(), registry, r)
	require.NoError(t, err)
	return value
}

func failure[T any](t testing.TB, registry *schema.Registry, r *kafka.Record) error {
	t.Helper()
	err := errorOf[T](t, registry, r)
	require.Error(t, err)
	return err
}

func encoded[T any](t testing.TB, registry *schema.Registry, to schema.Output, value T) *kafka.Record {
	t.Helper()
	toRecord, err := schema.Encode[T](t.Context(), registry, to, nil)
	require.NoError(t, err)
	r, err := toRecord(value)
	require.NoError(t, err)
	return r
}

func refusal[T any](t testing.TB, registry *schema.Registry, to schema.Output) error {
	t.Helper()
	_, err := schema.Encode[T](t.Context(), registry, to, nil)
	require.Error(t, err)
	return err
}

type fields = map[string]any

func errorOf[T any](t testing.TB, registry *schema.Registry, r *kafka.Record) error {
	_, err := schema.DecodeValue[T](t.Context(), registry, r)
	return err
}
