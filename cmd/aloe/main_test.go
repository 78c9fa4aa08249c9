package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

func TestFromSummaryToReplay(t *testing.T) {
	w := newWorld(t, kafkatest.New(t, kafkatest.WithTopics(2, "orders", "orders.dlq")))
	w.topic = "orders.dlq"
	assert.Equal(t, "0 dead letters in orders.dlq\n", w.run(0, "summary"))
	records := []*kgo.Record{w.letter("orders", 7, "order 7 has no price"), w.letter("orders", 12, "order 12 has no price"), {Topic: w.topic}}
	for i, r := range records {
		r.Timestamp = time.Date(2026, 3, 1, 14, 30, i/2*2, 0, time.UTC)
	}
	require.NoError(t, w.ProduceTo(0, records...))

	assert.Equal(t, `3 dead letters in orders.dlq

2  *errors.errorString in price, from orders
   order 7 has no price
   first 2026-03-01T14:30:00Z, last 2026-03-01T14:30:00Z

1  (no reason), from (unknown)
   first 2026-03-01T14:30:02Z, last 2026-03-01T14:30:02Z

2026-03-01T14:30:00Z  2  `+strings.Repeat("█", 40)+`
2026-03-01T14:30:01Z  0
2026-03-01T14:30:02Z  1  `+strings.Repeat("█", 20)+"\n", w.run(0, "summary"))
	assert.Contains(t, w.run(0, "summary", "--top", "1"), "1  in smaller groups; --top 0 shows all 2")
	assert.Equal(t, `LETTER  TIME                  SOURCE       ATTEMPTS  KEY     ERROR
0:1     2026-03-01T14:30:00Z  orders/1:12  4         key-12  order 12 has no price
0:2     2026-03-01T14:30:02Z  (unknown)    -         -       -
`, w.run(0, "list", "--offset", "1-"))
	assert.Equal(t, 2, strings.Count(w.run(0, "list", "--json", "-n", "2"), "\n"))
	assert.Contains(t, w.run(0, "show", "0:1"), "Key       key-12\nValue     12\n\nHeaders\n  trace: abc\n\nFailure headers\n")
	assert.Contains(t, w.run(0, "show", "--unknown-source"), "Value     (null)\n")

	assert.Equal(t, `Would send 2 dead letters
  2 to orders
    failed in: pricing
Would skip 1 dead letter
  1 from (unknown), the first at 0:2
    no source is known; send them with --unknown-source --to TOPIC, or --to-mqtt TOPIC
Nothing was sent. Add --yes to send them.
`, w.run(0, "replay"))
	assert.Empty(t, w.records("orders"))
	assert.JSONEq(t, `{"dry_run": false, "complete": true, "letters": 2, "duplicates": 0, "replayed": 0, "dismissed": 0,
		"destinations": [{"system": "kafka", "topic": "orders", "letters": 2, "repartitioned": 0, "failed_groups": ["pricing"]}],
		"skipped": [{"cause": "unknown-source", "source": "", "letters": 1, "partition": 0, "offset": 2}]}`,
		w.run(exitSkipped, "replay", "--yes", "--json"))
	assert.Equal(t, "Sent 1 dead letter\n  1 to orders\n", w.run(0, "replay", "--unknown-source", "--to", "orders", "--yes"))
	assert.Len(t, w.records("orders"), 3)
}

func TestExportEditReplay(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	source := w.newTopic(2)
	values := [][]byte{[]byte("typo"), {0xFF, 0}, nil, {}}
	for i, value := range values {
		r := w.letter(source, i, "m")
		r.Value = value
		require.NoError(t, w.ProduceTo(0, r))
	}
	edited := strings.NewReplacer("typo", "fixed", "\n", "\r\n").Replace(w.run(0, "export"))

	bad := writeFile(t, edited+`{"version":1,"vaule":""}`)
	assert.Equal(t, "aloe: "+bad+": line 5: unknown field \"vaule\"\n", w.run(exitUsage, "replay", "--yes", "--from", bad))
	assert.Contains(t, w.run(0, "replay", "--yes", "--from", writeFile(t, "")), "Sent 0")
	assert.Empty(t, w.records(source))

	w.run(0, "replay", "--yes", "--from", writeFile(t, edited))
	values[0] = []byte("fixed")
	var got [][]byte
	for _, r := range w.records(source) {
		got = append(got, r.Value)
	}
	assert.Equal(t, values, got)
}

func TestNoControlReachesTheTerminal(t *testing.T) {
	const nasty = "\x1b[2J\r\a\x7f\u009b\u202e\U000e0001"
	w := newWorld(t, testenv.Kafka(t))
	r := w.letter(nasty, 1, nasty+"\n\t\x9b")
	r.Key, r.Value = []byte(nasty), []byte(nasty)
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: nasty, Value: []byte{0x9B}}, kgo.RecordHeader{Key: "x-failure-reason", Value: r.Key})
	require.NoError(t, w.Produce(r))
	for _, command := range []string{"summary", "list", "show", "export", "replay"} {
		assert.Regexp(t, `^[ -~\n\t█\x{FFFD}]+$`, w.run(0, command), command)
		assert.Regexp(t, `^[ -~\x{FFFD}]+\n$`, w.run(0, command, "--json"), command)
	}
	var l dlq.Letter
	require.NoError(t, json.Unmarshal([]byte(w.run(0, "export")), &l))
	assert.Equal(t, nasty, string(l.Value))
	assert.Equal(t, `é\x1b\xff\n\u202e`, escape("é\x1b\xff\n\u202e"))
}

func TestMistakesAreNamed(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	for line, want := range map[string]string{
		"summry":                       "did you mean summary?",
		"list extra":                   `unexpected argument "extra"`,
		"list --since soon":            "neither an age",
		"list --offset 9-5":            "ends before it begins",
		"list --offset x":              "write 5, 5-9",
		"list --partition 7":           "has no partition 7",
		"list --since 1h --since 2h":   "given two",
		"replay --error= --yes":        "it is empty",
		"replay --to missing":          `topic "missing" does not exist`,
		"replay --max-replays 0":       "at least 1",
		"replay --from absent.jsonl":   "absent.jsonl",
		"show 17":                      "such as 0:17",
		"list --sasl-mechanism plain":  "ALOE_SASL_PASSWORD",
		"list --tls-ca-file absent.ca": "--tls-ca-file",
	} {
		words := strings.Fields(line)
		assert.Contains(t, w.run(exitUsage, words[0], words[1:]...), want)
	}
	assert.Contains(t, w.run(exitFailed, "show", "0:0"), "no such dead letter")
	t.Setenv("ALOE_BROKERS", "")
	assert.Contains(t, w.run(exitUsage, "list"), "give --brokers")
	assert.NotContains(t, w.run(exitUsage, "list"), "drain")
	t.Setenv("ALOE_SQS_REGION", "eu-west-1")
	assert.Contains(t, w.run(exitUsage, "list"), `"aloe dlq drain" moves its letters`)
}

func TestTLSAndSASL(t *testing.T) {
	const password = "hunter2"
	certs := testenv.NewCerts(t)
	w := newWorld(t, kafkatest.New(t, kafkatest.WithFakeOptions(
		kfake.TLS(certs.ServerTLS()), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "ann", password),
	)).WithClientOptions(kgo.DialTLSConfig(certs.ClientTLS()), kgo.SASL(scram.Auth{User: "ann", Pass: password}.AsSha256Mechanism())))
	assert.Contains(t, w.run(exitUsage, "summary"), "TLS is off")

	t.Setenv("ALOE_TLS_CA_FILE", certs.CAFile)
	t.Setenv("ALOE_SASL_MECHANISM", "scram-sha-256")
	t.Setenv("ALOE_SASL_USERNAME", "overridden")
	t.Setenv("ALOE_SASL_PASSWORD", password)
	w.run(0, "summary", "--sasl-username", "ann")
	assert.NotContains(t, w.run(0, "summary", "--help"), password)

	t.Setenv("ALOE_SASL_PASSWORD", password+"!")
	assert.NotContains(t, w.run(exitFailed, "summary", "--sasl-username", "ann"), password)
	w.run(0, "replay", "--yes", "--sasl-username", "ann", "--sasl-password-file", writeFile(t, "\uFEFF"+password+"\r\n"))
}

func TestNamesAreCompletedPastFrozenBrokers(t *testing.T) {
	w := newWorld(t, kafkatest.New(t, kafkatest.WithTopics(1, "orders", "orders.dlq", "refunds")))
	w.stuckGroup("pricing")
	brokers := w.Brokers()
	for range 8 {
		frozen, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer frozen.Close()
		brokers = slices.Insert(brokers, 0, frozen.Addr().String())
	}
	for want, args := range map[string][]string{"orders\norders.dlq\n:4\n": {"dlq", "list", "ord"}, "pricing\n:4\n": {"group", "show", "pr"}} {
		var out bytes.Buffer
		root := newRoot()
		root.SetOut(&out)
		root.SetErr(new(bytes.Buffer))
		root.SetArgs([]string{"__complete", args[0], args[1], "--brokers", strings.Join(brokers, ","), args[2]})
		require.Zero(t, execute(t.Context(), root))
		assert.Equal(t, want, out.String())
	}
}

func TestALongListHasEveryRow(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	var records []*kgo.Record
	for i := range 2*pageRows + 1 {
		records = append(records, w.letter("orders", i, "m"))
	}
	require.NoError(t, w.ProduceTo(1, records...))
	rows := strings.Split(strings.TrimSpace(w.run(0, "list")), "\n")[1:]
	require.Len(t, rows, len(records))
	for i, row := range rows {
		require.Equal(t, fmt.Sprint("1:", i), strings.Fields(row)[0])
	}
}
