package schema_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/big"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/schema"
	"github.com/aloestream/aloe/kafka/schema/jsonschema"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/codec"
)

func TestOldAndNewWritersResolveIntoOneType(t *testing.T) {
	type Line struct {
		SKU      string `avro:"sku"`
		Quantity int    `avro:"quantity"`
	}
	type order struct {
		ID       string   `avro:"id"`
		Cents    int64    `avro:"cents"`
		Currency string   `avro:"currency"`
		Channel  string   `avro:"channel"`
		Note     *string  `avro:"note"`
		Lines    []Line   `avro:"lines"`
		Tags     []string `avro:"tags"`
	}
	lines := func(line ...string) string { return `"lines":{"type":"array","items":` + record("Line", line...) + `}` }
	s := newServer(t)
	v1 := s.written(record("Order", `"id":"string"`, `"amount":"int"`, lines(`"sku":"string"`)),
		fields{"id": "a", "amount": 1, "lines": []any{fields{"sku": "fern"}}})
	v2 := s.written(record("Order", `"gift":"boolean","default":false`, `"cents":"long","aliases":["amount"]`, `"id":"string"`,
		`"currency":"string","default":"EUR"`, `"note":["null","string"],"default":null`,
		`"channel":{"type":"enum","name":"Channel","symbols":["SHOP","WEB"]},"default":"WEB"`,
		`"tags":{"type":"array","items":"string"},"default":["new"]`, lines(`"quantity":"int","default":1`, `"sku":"string"`)),
		fields{"id": "b", "cents": 2, "currency": "USD", "note": "soon", "channel": "SHOP", "tags": []any{"x"}, "lines": []any{fields{"sku": "oak", "quantity": 3}}})
	v3 := s.written(record("Order", `"id":"string"`, `"cents":"long"`, `"extra":{"type":"map","values":"double"}`, lines(`"sku":"string"`)),
		fields{"id": "c", "cents": 3, "extra": fields{"x": 1.5}, "lines": []any{}})
	registry := s.client()

	assert.Equal(t, order{"a", 1, "EUR", "WEB", nil, []Line{{"fern", 1}}, []string{"new"}}, decoded[order](t, registry, v1))
	assert.Equal(t, order{"b", 2, "USD", "SHOP", new("soon"), []Line{{"oak", 3}}, []string{"x"}}, decoded[order](t, registry, v2))
	assert.Equal(t, &order{"c", 3, "EUR", "WEB", nil, []Line{}, []string{"new"}}, decoded[*order](t, registry, v3))
}

func TestTagsGiveDefaultsAndAliasesWithoutAskingTheRegistry(t *testing.T) {
	type Base struct {
		ID string `avro:"id"`
	}
	type payment struct {
		Base
		Amount   int64     `avro:"amount,alias=[sum,cents]"`
		Currency string    `avro:"currency,default=EUR, or so"`
		Rate     float64   `avro:"rate,default=1.5"`
		Tries    uint8     `avro:"tries,default=3"`
		Paid     *bool     `avro:"paid,default=true"`
		Due      time.Time `avro:"due,default=1000"`
		Cache    string    `avro:"-"`
	}
	s := newServer(t)
	r := s.written(paymentAvro, aPayment)
	assert.Equal(t, payment{Base{"p1"}, 250, "EUR, or so", 1.5, 3, new(true), time.Unix(1, 0).UTC(), ""}, decoded[payment](t, s.client(), r))
	assert.Equal(t, []string{"GET /schemas/ids/1"}, s.asked())

	type mistaken struct {
		ID    string `avro:"id"`
		Tries int    `avro:"tries,default=many"`
	}
	assert.ErrorIs(t, failure[mistaken](t, s.client(), r), stream.ErrConfig)
}

func TestAFieldThatTheWriterLacks(t *testing.T) {
	type Payment struct {
		ID    string `avro:"id"`
		Cents int64  `avro:"cents"`
		Note  string `avro:"note"`
	}
	s := newServer(t)
	r := s.written(paymentAvro, aPayment)
	assert.Equal(t, Payment{"p1", 250, ""}, decoded[Payment](t, s.client(), r), "no version knows it yet")

	s.addAvro(record("Payment", `"id":"string"`, `"cents":"long"`, `"note":"string"`))
	err := failure[Payment](t, s.client(), r)
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, `field "note": the writer's schema lacks it, and it has no default`)
}

func TestAnotherRecordIsNotTakenForAZeroValue(t *testing.T) {
	for name, writer := range map[string]struct {
		text  string
		value any
	}{
		"no field in common":    {record("Customer", `"name":"string"`), fields{"name": "x"}},
		"only an ID in common":  {refundAvro, aRefund},
		"a field's type":        {record("Bill", `"id":"string"`, `"cents":"string"`), fields{"id": "a", "cents": "1"}},
		"a name in upper case":  {record("Bill", `"id":"string"`, `"Cents":"long"`), fields{"id": "a", "Cents": 1}},
		"no record":             {`"string"`, "text"},
		"the null of its union": {`["null",` + paymentAvro + `]`, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			err := failure[Payment](t, s.client(), s.written(writer.text, writer.value))
			assert.NotErrorIs(t, err, schema.ErrOtherType, "only a name proves that")
			assert.ErrorIs(t, err, delegate.ErrBadData)
		})
	}
}

func TestAPayloadThatMayBeWantedIsNotOfAnotherType(t *testing.T) {
	s := newServer(t)
	declared := s.client(jsonschema.Type[Payment](paymentJSON), jsonschema.Type[*Refund](refundJSON))
	type renamed Payment
	for name, err := range map[string]error{
		"a struct named unlike its record": failure[renamed](t, s.client(), s.written(record("Payment", `"id":"string"`, `"cents":"string"`), fields{"id": "a", "cents": "1"})),
		"the same in a union":              failure[renamed](t, s.client(), s.written(`[`+paymentAvro+`,`+refundAvro+`]`, fields{"shop.Payment": aPayment})),
		"a JSON Schema without a title":    failure[Event](t, declared, jsonRecord(s.add(sr.TypeJSON, topic+"-value", `{"type":"object"}`), `{}`)),
		"a format that is not linked":      failure[Event](t, declared, framed(s.add(sr.TypeProtobuf, topic+"-value", `message Payment {}`), 0)),
	} {
		assert.ErrorIs(t, err, delegate.ErrBadData, name)
		assert.NotErrorIs(t, err, schema.ErrOtherType, name)
	}
}

type logical struct {
	At     time.Time     `avro:"at"`
	Day    time.Time     `avro:"day"`
	Opens  time.Duration `avro:"opens"`
	Price  *big.Rat      `avro:"price"`
	Token  [16]byte      `avro:"token"`
	Raw    []byte        `avro:"raw"`
	Either any           `avro:"either"`
}

func logicalAvro(unit string) string {
	return record("Logical", `"at":{"type":"long","logicalType":"timestamp-`+unit+`"}`, `"day":{"type":"int","logicalType":"date"}`,
		`"opens":{"type":"int","logicalType":"time-millis"}`, `"price":["null",{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}]`,
		`"token":{"type":"string","logicalType":"uuid"}`, `"raw":"bytes"`, `"either":["null","int","long","string"]`)
}

var aLogical = logical{
	At: time.Date(2026, 3, 1, 14, 30, 0, 5e6, time.UTC), Day: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), Opens: 9 * time.Hour,
	Price: big.NewRat(1250, 100), Token: [16]byte{0: 0xab, 15: 1}, Raw: []byte{0xff, 0}, Either: int64(7),
}

func TestLogicalTypesKeepTheWritersUnits(t *testing.T) {
	s := newServer(t)
	millis, micros := s.written(logicalAvro("millis"), aLogical), s.written(logicalAvro("micros"), aLogical)
	assert.Equal(t, aLogical, decoded[logical](t, s.client(), millis))
	assert.Equal(t, aLogical, decoded[logical](t, s.client(), micros))

	type withDefault struct {
		logical
		Note string `avro:"note,default=none"`
	}
	assert.Equal(t, withDefault{aLogical, "none"}, decoded[withDefault](t, s.client(), micros))

	declared := s.client(schema.AvroType[logical](logicalAvro("millis")))
	assert.Equal(t, aLogical, decoded[logical](t, declared, millis))
	assert.ErrorContains(t, failure[logical](t, declared, micros), `field "at": a timestamp-micros would be read as a timestamp-millis`)
}

func TestADeclaredSchemaResolvesByAvrosRules(t *testing.T) {
	type Charge struct {
		State int    `avro:"state"`
		Note  string `avro:"note"`
	}
	s := newServer(t)
	writer := record("Payment", `"state":{"type":"enum","name":"State","symbols":["NEW","HELD","PAID"]}`)
	registry := s.client(schema.AvroType[Charge](`{"type":"record","name":"Charge","aliases":["shop.Payment"],"fields":[
		{"name":"state","type":{"type":"enum","name":"State","symbols":["UNKNOWN","PAID","NEW"],"default":"UNKNOWN"}},
		{"name":"note","type":"string","default":"none"}]}`))
	for symbol, want := range map[string]int{"NEW": 2, "HELD": 0, "PAID": 1} {
		assert.Equal(t, Charge{want, "none"}, decoded[Charge](t, registry, s.written(writer, fields{"state": symbol})))
	}
	assert.ErrorIs(t, failure[Charge](t, registry, s.written(refundAvro, aRefund)), schema.ErrOtherType)
	assert.ErrorContains(t, failure[Charge](t, s.client(), s.written(writer, fields{"state": "NEW"})), "read the enum into a string")
}

func TestAvroReferences(t *testing.T) {
	type Pair struct {
		First  Payment  `avro:"first"`
		Second *Payment `avro:"second"`
		Count  int      `avro:"count,default=2"`
	}
	s := newServer(t)
	s.add(sr.TypeAvro, "payment", paymentAvro)
	toPayment := schema.Reference{Name: "shop.Payment", Subject: "payment", Version: 1}
	s.add(sr.TypeAvro, "wrapper", record("Wrapper", `"inner":"Payment"`), toPayment)
	text := record("Pair", `"first":"shop.Payment"`, `"second":["null","Payment"]`, `"third":["null","Wrapper"]`)
	id := s.add(sr.TypeAvro, topic+"-value", text, schema.Reference{Name: "shop.Wrapper", Subject: "wrapper", Version: 1}, toPayment)
	one := avroBody(t, paymentAvro, aPayment)
	r := framed(id, bytes.Join([][]byte{one, {2}, one, {2}, one}, nil)...)
	assert.Equal(t, Pair{aPayment, &aPayment, 2}, decoded[Pair](t, s.client(), r))
}

func TestATopicWithSeveralAvroTypes(t *testing.T) {
	customer := record("Customer", `"id":"string"`, `"cents":"long"`)
	union := "[" + refundAvro + "," + paymentAvro + "," + customer + "]"
	for name, write := range map[string]func(s *server, text, name string, value any) *kafka.Record{
		"a schema for each": func(s *server, text, _ string, value any) *kafka.Record { return s.written(text, value) },
		"one union":         func(s *server, _, name string, value any) *kafka.Record { return s.written(union, fields{name: value}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			registry := s.client(schema.AvroType[Payment](""), schema.AvroType[*Refund](refundAvro))
			assert.Equal(t, aPayment, decoded[Event](t, registry, write(s, paymentAvro, "shop.Payment", aPayment)))
			assert.Equal(t, aRefund, decoded[Event](t, registry, write(s, refundAvro, "shop.Refund", aRefund)))
			other := write(s, customer, "shop.Customer", aPayment)
			assert.ErrorIs(t, failure[Event](t, registry, other), schema.ErrOtherType)
			assert.ErrorIs(t, failure[Payment](t, registry, other), schema.ErrOtherType, "a declared type goes by its name")
		})
	}
	s := newServer(t)
	assert.ErrorIs(t, failure[Payment](t, s.client(), s.written(union, fields{"shop.Customer": aPayment})), schema.ErrOtherType)
}

func TestAvroWithoutAStruct(t *testing.T) {
	s := newServer(t)
	registry := s.client()
	r := s.written(paymentAvro, aPayment)
	assert.Equal(t, fields{"id": "p1", "cents": int64(250)}, decoded[any](t, registry, r))
	assert.Equal(t, fields{"id": "p1", "cents": int64(250)}, decoded[fields](t, registry, r))
	assert.Equal(t, "text", decoded[string](t, registry, s.written(`["null","string"]`, "text")))

	raw := framed(s.addAvro(`"bytes"`), 1, 2, 3)
	assert.Equal(t, []byte{1, 2, 3}, decoded[[]byte](t, registry, raw), "plain bytes have no length")
	assert.Equal(t, raw.Value, encoded(t, registry, schema.Output{Topic: topic}, []byte{1, 2, 3}).Value)
}

func TestWhatOldRegistriesLetThroughIsRead(t *testing.T) {
	s := newServer(t)
	id := s.addAvro(`{"type":"record","namespace":"my-shop","name":"Payment","fields":[
		{"name":"id","type":"string","default":null},{"name":"cents","type":"long"}]}`)
	assert.Equal(t, aPayment, decoded[Payment](t, s.client(), framed(id, avroBody(t, paymentAvro, aPayment)...)))
}

func TestAValueSharesNothingWithThePayloadOrTheNextValue(t *testing.T) {
	type blob struct {
		Text  string         `avro:"text"`
		Raw   []byte         `avro:"raw"`
		Marks map[string]int `avro:"marks"`
	}
	s := newServer(t)
	registry, text := s.client(), record("Blob", `"text":"string"`, `"raw":"bytes"`, `"marks":{"type":"map","values":"int"}`)
	want := []blob{{"one", []byte("1"), map[string]int{"a": 1}}, {"two", []byte("2"), map[string]int{"b": 2}}}
	var got []blob
	for _, value := range want {
		r := s.written(text, value)
		got = append(got, decoded[blob](t, registry, r))
		clear(r.Value)
	}
	assert.Equal(t, want, got)
}

func TestACorruptAvroBodyIsMalformedAndNotQuoted(t *testing.T) {
	s := newServer(t)
	registry, whole := s.client(), s.written(paymentAvro, Payment{"secret", 4111111111111111})
	for n := range len(whole.Value) {
		assert.ErrorIs(t, failure[Payment](t, registry, &kafka.Record{Value: whole.Value[:n]}), codec.ErrMalformed)
	}
	assert.ErrorContains(t, failure[Payment](t, registry, &kafka.Record{Value: append(whole.Value, 0)}), "bytes follow the end")

	type narrow struct {
		Cents int32 `avro:"cents"`
	}
	assert.EqualError(t, failure[narrow](t, registry, whole),
		`malformed payload: the value cannot be both an Avro long and a Go int32, in field "cents" (schema 1)`)
}

type tree struct {
	Children []tree `avro:"children"`
}

var treeAvro = record("Tree", `"children":{"type":"array","items":"Tree"}`)

// nested returns a tree that is one branch of the given number of records.
func nested(records int) []byte {
	return append(bytes.Repeat([]byte{2}, records-1), make([]byte, records)...)
}

func TestAvroPastALimitIsRefusedWithoutAllocatingIt(t *testing.T) {
	huge := binary.AppendVarint(nil, 1<<40)
	many := binary.AppendVarint(nil, 500_000)
	for name, c := range map[string]struct {
		text string
		body []byte
	}{
		"a string's length":           {`"string"`, huge},
		"an array's count":            {`{"type":"array","items":"long"}`, huge},
		"a map's count":               {`{"type":"map","values":"long"}`, huge},
		"nulls":                       {`{"type":"array","items":"null"}`, append(many, 0)},
		"arrays of nulls":             {`{"type":"array","items":{"type":"array","items":"null"}}`, append(bytes.Repeat([]byte{2, 0x80, 0x3e, 0}, 1000), 0)},
		"a block for each item":       {`{"type":"array","items":"long"}`, append(bytes.Repeat([]byte{2, 0}, 12_000), 0)},
		"depth":                       {treeAvro, nested(101)},
		"each level claims the whole": {treeAvro, append(bytes.Repeat(many, 90), make([]byte, 500_000)...)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t)
			registry, r := s.client(), framed(s.addAvro(c.text), c.body...)
			_ = failure[any](t, registry, framed(1)) // fills the cache
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := failure[any](t, registry, r)
			runtime.ReadMemStats(&after)
			assert.ErrorIs(t, err, codec.ErrMalformed)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100_000))
		})
	}
	s := newServer(t)
	require.Len(t, decoded[tree](t, s.client(), framed(s.addAvro(treeAvro), nested(100)...)).Children, 1)
}

func TestDefaultsReachRecursiveRecordsAndUnions(t *testing.T) {
	type Place struct {
		City string `avro:"city"`
	}
	type Node struct {
		Name   string          `avro:"name"`
		Next   *Node           `avro:"next"`
		Others map[string]Node `avro:"others"`
		Pay    any             `avro:"pay"`
		Home   Place           `avro:"home"`
		Work   *Place          `avro:"work"`
	}
	shared := func(more ...string) []string {
		return append([]string{`"name":"string"`, `"next":["null","Node"]`, `"others":{"type":"map","values":"Node"}`,
			`"pay":["null",` + paymentAvro + `,` + refundAvro + `]`}, more...)
	}
	leaf := fields{"name": "b", "next": nil, "others": fields{}, "pay": nil}
	s := newServer(t)
	r := s.written(record("Node", shared()...), fields{"name": "a", "next": leaf, "others": fields{"x": leaf}, "pay": fields{"shop.Refund": aRefund}})
	s.addAvro(record("Node", shared(`"home":`+record("Place", `"city":"string","default":"Oslo"`)+`,"default":{}`, `"work":["Place","null"],"default":{"city":"Bergen"}`)...))
	want := Node{Name: "b", Others: map[string]Node{}, Home: Place{"Oslo"}, Work: &Place{"Bergen"}}
	assert.Equal(t, Node{"a", &want, map[string]Node{"x": want}, fields{"id": "r1", "reason": "broken"}, want.Home, want.Work}, decoded[Node](t, s.client(), r))
}

func TestAWantedTypeThatNoLongerFitsIsNotTakenForAnother(t *testing.T) {
	enum := func(symbols string) string { return `"id":{"type":"enum","name":"ID","symbols":[` + symbols + `]}` }
	s := newServer(t)
	registry := s.client(schema.AvroType[Payment](record("Payment", enum(`"p1"`), `"cents":"long"`)))
	for change, r := range map[string]*kafka.Record{
		"a new symbol":     s.written(record("Payment", enum(`"p1","p2"`), `"cents":"long"`), aPayment),
		"a nullable field": s.written(record("Payment", enum(`"p1"`), `"cents":["null","long"]`), aPayment),
		"another format":   jsonRecord(s.add(sr.TypeJSON, "json", `{"title":"shop.Payment"}`), `{}`),
	} {
		for _, err := range []error{failure[Event](t, registry, r), failure[Payment](t, registry, r)} {
			assert.ErrorIs(t, err, stream.ErrConfig, change)
			assert.NotErrorIs(t, err, delegate.ErrBadData, change)
		}
	}
}

type Card struct {
	ID     string `avro:"id"`
	Number string `avro:"number,default=none"`
}

type Order[T any] struct {
	Pay T `avro:"pay"`
}

var pingAvro, cardAvro = record("Ping", `"id":"string"`), record("Card", `"id":"string"`, `"number":"string"`)

func TestAStructDoesNotStandForSeveralRecordsOfAUnion(t *testing.T) {
	s := newServer(t)
	text := record("Order", `"pay":["null",`+pingAvro+`,`+cardAvro+`]`)
	ping := s.written(text, fields{"pay": fields{"shop.Ping": fields{"id": "a"}}})
	_, declaring := schema.NewRegistry(schema.Config{URL: s.URL()}, schema.AvroType[Order[*Card]](text))
	for _, err := range []error{failure[Order[*Card]](t, s.client(), ping), refusal[Order[*Card]](t, s.client(), lookingUp), declaring} {
		assert.ErrorContains(t, err, `field "pay": the union has several records`)
	}

	text = record("Order", `"pay":["null","string",`+record("Card", `"id":"string"`)+`]`)
	card := s.written(text, fields{"pay": fields{"shop.Card": fields{"id": "a"}}})
	assert.Equal(t, &Card{"a", "none"}, decoded[Order[*Card]](t, s.client(), card).Pay, "the only record keeps its defaults")
	assert.ErrorIs(t, failure[Order[*Card]](t, s.client(), s.written(text, fields{"pay": "cash"})), codec.ErrMalformed)
}

func TestARecordIsWrittenToAUnionOfSeveralOnlyByItsName(t *testing.T) {
	s := newServer(t)
	id := s.addAvro(record("Order", `"pay":{"type":"array","items":["null",`+pingAvro+`,`+cardAvro+`]}`))
	toRecord, err := schema.Encode[Order[[]any]](t.Context(), s.client(), lookingUp, nil)
	require.NoError(t, err)
	for _, unnamed := range []any{&Card{"a", "4"}, fields{"id": "a", "number": "4"}} {
		_, err = toRecord(Order[[]any]{[]any{unnamed}})
		assert.ErrorContains(t, err, `field "pay": the union has several records, so name one`)
	}
	r, err := toRecord(Order[[]any]{[]any{nil, fields{"shop.Card": Card{"a", "4"}}}})
	require.NoError(t, err)
	assert.Equal(t, framed(id, 4, 0, 4, 2, 'a', 2, '4', 0), r)
}

func TestAnIntegerIsWrittenToAnEnumOnlyByItsOwnSymbols(t *testing.T) {
	payment := func(symbols string) string {
		return record("Payment", `"id":"string"`, `"cents":{"type":"enum","name":"Coin","symbols":[`+symbols+`]}`)
	}
	own := schema.AvroType[Payment](payment(`"ONE","TWO"`))
	s := newServer(t)
	s.addAvro("[" + payment(`"HALF","ONE","TWO"`) + "," + refundAvro + "]")
	for _, registry := range []*schema.Registry{s.client(), s.client(own)} {
		assert.ErrorContains(t, refusal[Payment](t, registry, lookingUp), "the number of a symbol depends on the version")
	}
	id := s.addAvro("[" + payment(`"ONE","TWO"`) + "," + refundAvro + "]")
	assert.Equal(t, framed(id, 0, 0, 2), encoded(t, s.client(own), lookingUp, Payment{Cents: 1}))
}

// sealed is text that needs a service, which is down.
type sealed struct{}

var errVaultDown = delegate.Unavailable(errors.New("the vault is down"))

func (sealed) MarshalText() ([]byte, error) { return nil, errVaultDown }
func (*sealed) UnmarshalText([]byte) error  { return errVaultDown }

func TestTheProgramsOwnTextMethodsSayWhoseFaultItIs(t *testing.T) {
	s := newServer(t)
	r := s.written(record("Order", `"pay":"string"`), fields{"pay": "x"})
	toRecord, err := schema.Encode[Order[sealed]](t.Context(), s.client(), lookingUp, nil)
	require.NoError(t, err)
	_, err = toRecord(Order[sealed]{})
	for _, err := range []error{err, failure[Order[sealed]](t, s.client(), r)} {
		assert.ErrorIs(t, err, delegate.ErrUnavailable)
		assert.NotErrorIs(t, err, delegate.ErrBadData)
	}
}
