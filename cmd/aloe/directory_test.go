package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/dlq/directory"
	"github.com/aloestream/aloe/internal/testenv"
)

// newDirectory returns a world without Kafka, whose queue is a directory.
func newDirectory(t *testing.T) *world {
	t.Setenv("ALOE_BROKERS", "")
	return &world{t: t, topic: filepath.Join(t.TempDir(), "dead")}
}

// withKafka gives a world with a directory a cluster, and returns a topic of it.
func (w *world) withKafka() string {
	w.Cluster = testenv.Kafka(w.t)
	w.t.Setenv("ALOE_BROKERS", strings.Join(w.Brokers(), ","))
	return w.newTopic(2)
}

// store writes the letters from up to but not including end, several to a file. The odd ones timed out.
func (w *world) store(source alo.Position, from, end int) {
	e := directory.New(w.topic, directory.WithMaxBytes(int64(end)*2000))
	var pending sync.WaitGroup
	for i := from; i < end; i++ {
		source.Offset = int64(i)
		m := alo.Message{Position: source, Key: fmt.Append(nil, "key-", i), Value: fmt.Append(nil, i)}
		failure := delegate.Failure{Err: errors.New([]string{"invalid", "timeout"}[i%2]), Step: "price", Attempts: 4, Source: &m}
		pending.Add(1)
		e.Send(w.t.Context(), delegate.Letter(failure, "dead", 0), func(err error) { assert.NoError(w.t, err); pending.Done() })
	}
	pending.Wait()
}

func inKafka(topic string) alo.Position {
	return alo.Position{System: "kafka", Topic: topic, Partition: 1}
}
func inMQTT(topic string) alo.Position {
	return alo.Position{System: "mqtt", Topic: topic, Partition: -1}
}

func (w *world) exported(args ...string) []dlq.Letter {
	file, err := dlq.ReadFile(strings.NewReader(w.run(0, "export", args...)))
	require.NoError(w.t, err)
	return file.Letters
}

func (w *world) purge(args ...string) (report dlq.PurgeReport) {
	require.NoError(w.t, json.Unmarshal([]byte(w.run(0, "purge", append(args, "--json")...)), &report))
	return report
}

func TestADirectoryNeedsNoKafka(t *testing.T) {
	w := newDirectory(t)
	w.store(inMQTT("sensors/7"), 0, 3)
	w.store(inKafka("orders"), 3, 4)
	assert.Contains(t, w.run(0, "summary"), "4 dead letters in "+w.topic+"\n\n2  invalid in price, from mqtt:sensors/7\n   invalid\n")
	assert.Regexp(t, `^LETTER.*\n0:1 .* mqtt:sensors/7 +4 +key-1 +timeout\n0:3 .* orders/1:3 .*\n$`, w.run(0, "list", "--error", "timeout"))
	assert.Contains(t, w.run(0, "show", "0:2"), "Key       key-2\nValue     2\n")
	assert.Len(t, w.exported("--offset", "1-2", "--since", "1h"), 2)
	assert.Empty(t, w.exported("--until", "1h"))
	assert.Regexp(t, `(?s)Would skip 4 .*add --brokers.*add --mqtt-url`, w.run(0, "replay"))
	assert.Contains(t, w.run(exitFailed, "show", "0:4"), "no such dead letter")
	for line, want := range map[string]string{
		"list --partition 1":        "all in partition 0",
		"replay --to orders":        "needs --brokers",
		"replay --to-mqtt a/b":      "needs --mqtt-url",
		"replay --to a --to-mqtt b": "not to both",
		"drain":                     "[session queue sqs-queue] is required",
		"drain --session b":         "give --mqtt-url",
	} {
		words := strings.Fields(line)
		assert.Contains(t, w.run(exitUsage, words[0], words[1:]...), want)
	}
}

func TestAPathIsNeverTakenForATopic(t *testing.T) {
	w := newDirectory(t)
	name := w.withKafka()
	t.Chdir(t.TempDir())
	w.topic = name
	w.store(inKafka("orders"), 0, 1)
	require.NoError(t, os.Mkdir("other", 0o700))
	for _, c := range []struct {
		code                 int
		command, queue, want string
	}{
		{exitUsage, "summary", name, "write ./" + name + " or kafka:" + name},
		{0, "summary", "./" + name, "1 dead letter"},
		{0, "summary", name + "/", "1 dead letter"},
		{0, "summary", "kafka:" + name, "0 dead letters"},
		{exitUsage, "summary", "dead/sensors", "there is no directory dead/sensors"},
		{exitUsage, "summary", "./other", "is not a dead-letter directory"},
		{exitUsage, "purge", name, "takes a directory"},
		{exitUsage, "drain", name, "takes a directory"},
	} {
		w.topic = c.queue
		assert.Contains(t, w.run(c.code, c.command), c.want)
	}
}

func TestADirectoryIsReplayedOnce(t *testing.T) {
	w := newDirectory(t)
	w.store(inKafka("orders"), 0, 4)
	w.run(exitSkipped, "replay", "--yes")
	w.withKafka()
	source := w.newTopic(2)
	w.store(inKafka(source), 4, 6)
	assert.Contains(t, w.run(exitSkipped, "replay", "--yes"), "Sent 2 dead letters")

	// The states move with the directory.
	moved := w.topic + "-moved"
	require.NoError(t, os.Rename(w.topic, moved))
	w.topic = moved
	assert.Contains(t, w.run(exitSkipped, "replay", "--yes"), "Sent 0 dead letters")
	require.Len(t, w.records(source), 2)
	assert.EqualValues(t, 1, w.records(source)[0].Partition)
	assert.EqualValues(t, 4, w.purge("--yes").Unreplayed, "skipped letters are not purged")
	assert.Len(t, w.exported("--source", "orders"), 4)
}

func TestPurgeRemovesOnlyClosedLetters(t *testing.T) {
	w := newDirectory(t)
	source := w.withKafka()
	w.store(inKafka(source), 0, 32)
	assert.Equal(t, dlq.PurgeReport{Unreplayed: 32}, w.purge("--yes"))
	w.run(0, "replay", "--error", "timeout", "--yes")
	assert.Equal(t, dlq.PurgeReport{SharingFiles: 16, Unreplayed: 16}, w.purge("--yes"))

	w.run(0, "dismiss", "--yes")
	assert.Zero(t, w.purge("--state", "dismissed").Letters)
	assert.Contains(t, w.run(exitUsage, "purge", "--state", "open"), "cannot take --state open", "it would remove the replayed letters")
	w.store(inKafka(source), 32, 34)
	assert.Contains(t, w.run(0, "purge"), "Nothing was removed")
	require.Len(t, w.exported("--state", "all"), 34)
	report := w.purge("--yes")
	assert.Positive(t, report.Letters)
	assert.EqualValues(t, 32, report.Letters+report.SharingFiles)
	left := w.exported("--state", "all")
	require.Len(t, left, 34-int(report.Letters))
	assert.Equal(t, report.Letters, left[0].Offset)

	assert.Contains(t, w.run(0, "purge", "--unreplayed", "--yes"), "2 of those selected still open")
	assert.Empty(t, w.exported("--state", "all"))
	w.store(inKafka(source), 34, 35)
	assert.EqualValues(t, 34, w.exported()[0].Offset)
	assert.Contains(t, w.run(0, "replay", "--yes"), "Sent 1 dead letter")
}

func TestPurgeKeepsWhatTheExportLacks(t *testing.T) {
	w, other := newDirectory(t), newDirectory(t)
	w.store(inKafka("orders"), 0, 32)
	other.store(inKafka("refunds"), 0, 32)
	export := filepath.Join(t.TempDir(), "letters.jsonl")
	require.NoError(t, os.WriteFile(export, []byte(w.run(0, "export")), 0o600))
	w.store(inKafka("orders"), 32, 40)

	assert.Equal(t, dlq.PurgeReport{Unreplayed: 32}, other.purge("--exported", export, "--yes"))
	report := w.purge("--exported", export, "--yes")
	assert.Positive(t, report.Letters)
	assert.EqualValues(t, 32, report.Letters+report.SharingFiles)
	assert.Len(t, w.exported("--offset", "32-"), 8)
}

func TestADamagedLineIsNamedAndSpoilsNoOther(t *testing.T) {
	w := newDirectory(t)
	w.store(inKafka("orders"), 0, 32)
	name := filepath.Join(w.topic, "letters-0000000000000000000.jsonl")
	text, err := os.ReadFile(name)
	require.NoError(t, err)
	lines := strings.SplitAfter(string(text), "\n")
	lines[2] = lines[2][:50] + "\n"
	require.NoError(t, os.WriteFile(name, []byte(strings.Join(lines, "")), 0o600))
	assert.Contains(t, w.run(exitUsage, "summary"), name+": line 3: ")
	assert.Contains(t, w.run(exitUsage, "purge", "--unreplayed", "--yes"), "line 3")
	assert.Len(t, w.exported("--offset", "-1"), 2)
	assert.Len(t, w.exported("--offset", "3-"), 29)

	require.NoError(t, os.WriteFile(name, []byte(lines[1]+lines[0]), 0o600))
	assert.Contains(t, w.run(exitUsage, "summary"), "0:0 is out of order")
}
