package dlq

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// typed sets the conditions of "name text|name text".
func typed(conditions string) (f Filter, err error) {
	for condition := range strings.SplitSeq(conditions, "|") {
		name, text, _ := strings.Cut(condition, " ")
		if err := f.Set(name, text); err != nil {
			return f, err
		}
	}
	return f, nil
}

func TestTypedFiltersSelect(t *testing.T) {
	records := []*kafka.Record{
		deadIn("orders", 0, `{"id":9007199254740993,"total":12.50,"customer":{"name":"Ann Lee","vip":true},"items":[{"sku":"a"},{"sku":"b"}]}`,
			"tenant", "acme", "tenant", "zeta", "x-error-message", "no\nprice"),
		deadIn("refunds", 0, "\uFEFF"+`{"id":"7", "a.b":null, "tags":["x","y"], "total":100}`, "tenant", "acme inc", "trace", "\x00\xff", "link", "a=b: <c>"),
		deadIn("living room/a,b", 0, `{"id":7} and more`, "x-source-system", "mqtt"),
		record("\x00\x01", "kafka_exception-message", "Listener failed; outer",
			"kafka_exception-stacktrace", "W\n\tat frame\nCaused by: A: middle\n\tat frame\nCaused by: java.net.B: root"),
	}
	records[0].Key, records[1].Key = []byte("\\b\x00\xff\n"), []byte{}
	for conditions, want := range map[string]string{
		"source orders,refunds": "ab", "source  orders, refunds,": "ab", "source orders refunds": "ab", "source orders|source refunds": "ab",
		"source living room/a,b": "c", "source mqtt:living room/a,b": "c", "source mqtt:orders": "", "source order": "",

		`key \b\x00\xff\n`: "a", `key \b\x00\xff`: "", "key ": "b", `value \x00\x01`: "d",
		`error no\nPRICE`: "a", "error outer: B: ro…": "d", "error middle": "d", "error java.net": "d", "error listener": "d", "error frame": "",

		"header tenant": "ab", "header tenant=acme": "a", "header tenant: acme inc": "b", "header tenant = zeta": "a", "header tenant=": "",
		"header tenant=zeta|header tenant=acme inc": "ab", "header tenant|header trace": "b", `header trace=\x00\xff`: "b",
		"header x-source-system=mqtt": "c", "header link=a=b: <c>": "b",

		"field id": "ab", "field id=7": "b", `field id="7"`: "b", "field id=9007199254740993": "a", "field id=9007199254740992": "",
		"field total=12.5": "a", "field total=100.00": "b", "field total=1": "", "field customer.name=Ann Lee": "a", "field customer.name=Ann": "",
		"field $.customer.vip=true": "a", "field items.sku=b": "a", "field .items[1].sku=b": "a", "field items[0].sku=b": "", "field items.2": "",
		"field items[].sku=a|field total": "a", "field tags=y": "b", `field tags=["x", "y"]`: "b", "field a.b=null": "b", "field i": "",

		"offset 0": "a", "offset 1 - 2": "bc", "offset 2-": "cd", "offset -1": "ab", "offset 01|offset 1": "b", "partition 1|partition 2, 0": "abcd",
	} {
		f, err := typed(conditions)
		require.NoError(t, err, conditions)
		m, err := f.matcher(time.Now())
		require.NoError(t, err, conditions)
		got := ""
		for i, r := range records {
			r.Offset = int64(i)
			if l := Parse(r); m.matches(&l) {
				got += "abcd"[i : i+1]
			}
		}
		assert.Equal(t, want, got, conditions)
	}
}

func TestTypedFiltersAreRefusedWithTheCause(t *testing.T) {
	for conditions, want := range map[string]string{
		"until 1M": "months or minutes", "offset 1 2": "one offset or one range", "offset 1,2": "one offset", "offset -": "one offset",
		"offset 1|offset 2": "given two", "since 1h|since 2h": "given two", "key a|key b": "given two", "error a|error b": "given two",
		"partition 1 2": "with commas", "partition 0-2": "with commas", "source ,": "write topics", "error  ": "empty", "header ": "empty",
		"field total>5": "no other comparison", "field total >= 5": "no other comparison", "field a!=b": "no other comparison",
		"field a == b": "no other comparison", "header =b": "NAME=VALUE", "key " + strings.Repeat("k", 79) + "…": "cut short", "colour red": "no filter",
	} {
		_, err := typed(conditions)
		assert.ErrorContains(t, err, want, conditions)
	}
}

func FuzzFilterSet(f *testing.F) {
	f.Add("field items[0].sku=a|source a, b|since 1d|offset 1-2|header a: b|key \\x00", `{"items":[{"sku":"a"}]}`)
	f.Fuzz(func(t *testing.T, conditions, value string) {
		filter, _ := typed(conditions)
		l := Parse(record(value))
		if m, err := filter.matcher(time.Now()); err == nil {
			m.matches(&l)
		}
		l.Key, filter = l.Value, Filter{}
		if filter.Set("key", Printable(value)) == nil {
			require.True(t, (&matcher{Filter: filter}).matchesKey(&l), "a key is found as it is printed")
		}
	})
}

func TestATimeFilterDoesNotGuessWhenALetterDied(t *testing.T) {
	fromConnect := func(age time.Duration) *kafka.Record {
		r := record(age.String(), "__connect.errors.topic", "orders")
		r.Timestamp = time.Now().Add(-age)
		return r
	}
	hour := Moment{Ago: time.Hour}
	f := newFixture(t)
	f.put(0, fromConnect(72*time.Hour))
	f.put(1, fromConnect(time.Minute))
	for _, unknowable := range []Filter{{Since: hour}, {Until: hour}, {Since: hour, Error: "other"}} {
		_, err := f.Summarize(t.Context(), unknowable)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, "0:0 is from Kafka Connect")
		_, err = f.Plan(t.Context(), Replay{Filter: unknowable})
		assert.ErrorContains(t, err, "0:0 is from Kafka Connect")
	}
	assert.Equal(t, []string{"1m0s"}, f.list(Filter{Since: hour, Partitions: []int32{1}}), "it died after its source was written")
	assert.Equal(t, []string{"1m0s"}, f.list(Filter{Since: hour, SourceTime: true}))
	assert.Equal(t, []string{"72h0m0s"}, f.list(Filter{Until: hour, SourceTime: true}))

	var many []*kafka.Record
	for range 2 * lookBack {
		many = append(many, fromConnect(72*time.Hour))
	}
	f.put(0, many...)
	for _, unknowable := range []Filter{{Since: hour}, {Since: hour, BeforeOffset: 1}} {
		_, err := f.Summarize(t.Context(), unknowable)
		assert.ErrorContains(t, err, "is from Kafka Connect")
	}

	if len(testenv.KafkaBrokers()) == 0 {
		return // The embedded cluster does not stamp records.
	}
	stamped := testenv.Name(t, "stamped")
	require.NoError(t, f.cluster.CreateTopic(stamped, 1, map[string]string{"message.timestamp.type": "LogAppendTime"}))
	r := fromConnect(72 * time.Hour)
	r.Topic = stamped
	require.NoError(t, f.cluster.Produce(r))
	l := Parse(f.records(stamped)[0])
	assert.False(t, l.KeepsSourceTime())
}
