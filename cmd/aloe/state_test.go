package main

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
)

func TestAQueueIsWorkedToZero(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	source := w.newTopic(2)
	require.NoError(t, w.ProduceTo(0, w.letter(source, 1, "timeout"), w.letter(source, 1, "timeout"), w.letter(source, 2, "test"), w.letter(source, 3, "typo")))
	export := w.run(0, "export")

	assert.Equal(t, "Would dismiss 1 dead letter\nNothing was changed. Add --yes to dismiss them.\n", w.run(0, "dismiss", "0:2"))
	assert.Equal(t, "Dismissed 1 dead letter\n", w.run(0, "dismiss", "0:2", "--note", "not\x1b real", "--yes"))
	assert.Regexp(t, `\nState     dismissed at \S+Z: not\\x1b real\n`, w.run(0, "show", "0:2"))
	assert.Contains(t, w.run(0, "show", "0:2", "--json"), `"status":{"state":"dismissed","time":`)
	assert.Equal(t, "Sent 1 dead letter\n  1 to "+source+"\nClosed 1 duplicate, whose message goes with another letter\n",
		w.run(0, "replay", "--error", "timeout", "--yes"))
	assert.Contains(t, w.run(0, "summary"), "4 dead letters in "+w.topic+": 1 open, 2 replayed, 1 dismissed\nThose that are open:\n\n1  ")
	assert.Regexp(t, `^LETTER +TIME.*\n0:3 .*\n$`, w.run(0, "list"))
	assert.Regexp(t, `^LETTER +STATE +TIME.*\n0:0 +replayed .*\n0:1 +replayed .*\n0:2 +dismissed .*\n0:3 +open .*\n$`, w.run(0, "list", "--state", "ALL"))

	assert.Equal(t, "Sent 1 dead letter\n  1 to "+source+"\nLeft out: 2 already replayed; --again sends those too\n"+
		"Left out: 1 dismissed; --state dismissed sends those\n",
		w.run(0, "replay", "--from", writeFile(t, strings.Replace(export, `"value":"3"`, `"value":"fixed"`, 1)), "--yes"))
	assert.Equal(t, "4 dead letters in "+w.topic+": 0 open, 3 replayed, 1 dismissed\n", w.run(0, "summary"))
	assert.Contains(t, w.run(exitFailed, "show"), "that is open")
	assert.Zero(t, strings.Count(w.run(0, "replay", "--again=1h", "--yes"), " to "))
	w.run(0, "replay", "0:3", "--again", "--yes")
	assert.Regexp(t, `\nHistory\n  replayed with edits at \S+\n  replayed at \S+\n$`, w.run(0, "show", "0:3"))

	sent := w.records(source)
	require.Len(t, sent, 3)
	again := w.letter(source, 9, "timeout again")
	again.Headers = slices.Concat(sent[0].Headers, again.Headers[1:])
	require.NoError(t, w.ProduceTo(1, again))
	assert.Regexp(t, `\nEarlier letters of this message\n  0:0  \S+  timeout\n    replayed at \S+\n$`, w.run(0, "show"))
	assert.Regexp(t, `\nDuplicates\n  0:1 .*\n    replayed with another letter .*\n\nDied again as\n  1:0 .*\n    open\n$`, w.run(0, "show", "0:0", "--related"))

	for line, want := range map[string]string{
		"list --state closed":                "write open, replayed, dismissed or all",
		"dismiss --state replayed":           "only open letters",
		"dismiss 17":                         "such as 0:17",
		"replay --again=soon":                "neither an age",
		"list --state open --state replayed": "given two",
	} {
		words := strings.Fields(line)
		assert.Contains(t, w.run(exitUsage, words[0], words[1:]...), want)
	}
}

func TestAReplayAgainSaysHowToGoOn(t *testing.T) {
	var began, resumed time.Time
	require.NoError(t, setAgain(&began)("now"))
	var out bytes.Buffer
	printHowToGoOn(&out, began)
	_, flag, _ := strings.Cut(out.String(), "--again=")
	flag, _, _ = strings.Cut(flag, ",")
	require.NoError(t, setAgain(&resumed)(flag))
	assert.Equal(t, began, resumed)
}

func TestACommandSaysWhyItPassedOverALetter(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	source := w.newTopic(2)
	require.NoError(t, w.ProduceTo(0, w.letter(source, 1, "timeout"), w.letter(source, 2, "timeout")))
	for _, command := range []string{"replay", "dismiss"} {
		assert.Contains(t, w.run(exitFailed, command, "0:0", "0:20", "7:1", "--yes"), "no such dead letter in "+w.topic+" as 0:20 or 7:1")
	}
	assert.Empty(t, w.records(source))

	assert.Contains(t, w.run(0, "show", w.topic+"/0:0"), "Letter    "+w.topic+"/0:0\nState     open\n")
	w.run(0, "replay", w.topic+"/0:0", "--yes")
	assert.Equal(t, "Dismissed 1 dead letter\nLeft out: 1 already replayed\n", w.run(0, "dismiss", "0:0", "0:1", "--yes"))

	queue, err := dlq.Open(t.Context(), kafka.Config{Brokers: w.Brokers()}, w.topic)
	require.NoError(t, err)
	defer queue.Close()
	var terminal bytes.Buffer
	require.NoError(t, (&job{tool: new(tool), queue: queue, out: &terminal, width: 80}).writeRows(t.Context(), 0))
	assert.Contains(t, terminal.String(), "No open letter matches. Add --state all")
	assert.Regexp(t, `^LETTER.*\n$`, w.run(0, "list"), "a script gets only the heading")
}
