package dlq

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"

	"github.com/aloestream/aloe/dlq/internal/stamp"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

func exported() (letters []Letter) {
	records := []*kafka.Record{
		deadIn("orders", 2, `{"note":"<é> & ✓"}`, "trace", "abc", "x-source-offset", "17", "x-failure-reason", "*E in Map",
			"x-error-message", "no\nprice", "x-source-consumer-group-id", "pricing", HeaderReplayCount, "1"),
		record("\xff\x00", "x-source-system", "mqtt", "x-source-topic", "a/b", "\xfe", "\xfd"),
		{Key: []byte{}, Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "", Value: []byte{}}}},
		record(""),
	}
	records[0].Key = []byte("order-1")
	for i, r := range records {
		r.Topic, r.Partition, r.Offset, r.Timestamp = "orders.dlq", 1, int64(i), time.UnixMilli(1772375400123).UTC()
		letters = append(letters, Parse(r))
	}
	return letters
}

func requireRoundTrip(t *testing.T, l Letter) {
	text, err := l.MarshalJSON()
	require.NoError(t, err)
	file, err := ReadFile(bytes.NewReader(text))
	require.NoError(t, err)
	require.Len(t, file.Letters, 1)
	l.Time = stamp.Writable(l.Time)
	require.Equal(t, l, file.Letters[0])
}

func TestExportFormat(t *testing.T) {
	var text string
	for _, l := range exported() {
		text += string(marshal(l)) + "\n"
	}
	golden(t, "export-v1.jsonl", text)

	var indented bytes.Buffer
	for line := range strings.Lines(text) {
		require.NoError(t, json.Indent(&indented, []byte(line), "", "  "))
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for name, saved := range map[string]string{
		"as written":                  text,
		"CRLF":                        strings.ReplaceAll(text, "\n", "\r\n"),
		"blank lines":                 "\n" + strings.ReplaceAll(text, "\n", " \n\t\n"),
		"no final newline":            strings.TrimSpace(text),
		"BOM":                         "\uFEFF" + text,
		"joined files":                strings.ReplaceAll(text, "\n", "\n\uFEFF"),
		"indented":                    indented.String(),
		"indented, edited on Windows": strings.TrimSpace(strings.ReplaceAll(indented.String(), "\n", "\r\n\r\n")),
		"UTF-16":                      utf16,
	} {
		file, err := ReadFile(strings.NewReader(saved))
		require.NoError(t, err, name)
		assert.Equal(t, exported(), file.Letters, name)
	}
}

func TestALineHasTheLowestVersionThatHoldsIt(t *testing.T) {
	plain := Letter{Key: []byte("\x00k"), Value: []byte("\x00v"), Source: Parse(record("")).Source}
	key, value := plain, plain
	key.KeyJSON, value.ValueJSON = []byte(`"k"`), []byte(`{"id":1}`)
	read := exported()[0]
	read.FailureHeaders, read.QueueID, read.KeyChecksum = nil, "RYgSx2mVQ1aXW0z3mhtq4A", keyChecksum(&read)
	golden(t, "export-v2.jsonl", string(read.AppendLine(value.AppendLine(key.AppendLine(plain.AppendLine(nil))))))
	requireRoundTrip(t, read)
	requireRoundTrip(t, key)
	requireRoundTrip(t, value)
}

func TestABadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"version":1,"vaule":"x"}`:                                     `unknown field "vaule"`,
		`{"version":1,"value":"x","source":{"topik":"a"}}`:              `unknown field "topik"`,
		`{"version":1,"value":"x","source":{}}`:                         `"source" has no "topic"`,
		`{"version":1,"value":"x","Value":"y"}`:                         `"Value" is given twice`,
		`{"version":1,"key":"k"}`:                                       `"value" is missing`,
		`{"version":1,"value":{"id":1}}`:                                `"value" must be a string, null or`,
		`{"version":1,"value":7}`:                                       `"value" must be a string, null or`,
		`{"version":1,"value":{"base64":"!"}}`:                          `"value": illegal base64`,
		`{"version":1,"value":"\ud83d"}`:                                `half of a character`,
		`{"version":1,"value":"x","headers":[{"key":"a"}]}`:             `item 1 of "headers": "value" is missing`,
		`{"version":1,"value":"x","headers":[{"key":null,"value":""}]}`: `it has no "key"`,
		`{"version":1,"value":"x","headers":{"a":"b"}}`:                 `"headers" must be a list`,
		`{"version":1,"value":"x","replays":"0"}`:                       `"replays" must be a whole number`,
		`{"version":1,"value":"x","replays":-1}`:                        `out of range`,
		`{"version":1,"value":"x","time":"1/2/26"}`:                     `"time" is "1/2/26"`,
		`{"version":3,"novel":true}`:                                    `its version is 3`,
		`{"version":3,"value":"x"}`:                                     `its version is 3`,
		"{\n  \"version\": 1\n}":                                        `"value" is missing`,
		`{"value":"x"}`:                                                 `it lacks "version": 1`,
		`{"version":1,"value":"x"}{"version":1,"value":"y"}`:            `one whole JSON object`,
		`{`:                                     `one whole JSON object`,
		`[1]`:                                   `one whole JSON object`,
		"{\"version\":1,\"value\":\"caf\xe9\"}": `not UTF-8`,
	} {
		file, err := ReadFile(strings.NewReader("{\"version\":1,\"value\":null}\r\n\r\n" + line))
		assert.Nil(t, file, line)
		assert.ErrorIs(t, err, stream.ErrConfig, line)
		assert.ErrorContains(t, err, "line 3: ", line)
		assert.ErrorContains(t, err, want, line)
	}
}

func FuzzReadFile(f *testing.F) {
	text, err := os.ReadFile("testdata/export-v1.jsonl")
	require.NoError(f, err)
	for line := range bytes.Lines(text) {
		f.Add(line)
	}
	f.Add([]byte(`{"version":1,"key":{"base64":"","json":null},"value":{"json":{"a": ["<"], "A": 1.0},"base64":"AAAAAAE="}}`))
	f.Add([]byte("{\n  \"version\": 2,\n  \"value\": null\n}\n{\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := ReadFile(bytes.NewReader(text))
		if err != nil {
			require.Regexp(t, `^line \d+: `, err.Error())
			return
		}
		for _, l := range file.Letters {
			requireRoundTrip(t, l)
		}
	})
}
