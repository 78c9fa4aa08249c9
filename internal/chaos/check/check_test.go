package check

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// records reads a topic from words such as "a1" or "a1/2@5". The letter is the key, and a
// capital makes the record poison. After the slash comes the writer.
func records(words string) (all []*kgo.Record) {
	for offset, word := range strings.Fields(words) {
		value, writer, _ := strings.Cut(word, "/")
		key := strings.ToLower(value[:1])
		if key != value[:1] {
			value = Poison + value
		}
		all = append(all, &kgo.Record{
			Key: []byte(key), Value: []byte(value), Offset: int64(offset),
			Headers: []kgo.RecordHeader{{Key: WriterHeader, Value: []byte(writer)}},
		})
	}
	return all
}

// judge returns the report on five records, in a run that expelled worker 1 at generation 1.
func judge(output, deadLetters []*kgo.Record) Report { return judgeAs(false, output, deadLetters) }

func judgeAs(exactlyOnce bool, output, deadLetters []*kgo.Record) Report {
	t := newTally(map[Writer]bool{{1, 1}: true})
	t.ExactlyOnce = exactlyOnce
	for _, r := range records("a1 b1 a2 A3 a4") {
		t.input(r)
	}
	for _, r := range output {
		t.output(r)
	}
	for _, r := range deadLetters {
		t.deadLetter(r)
	}
	return t.finish()
}

func TestExactlyTheFatalRecordsAreBlamedForCrashes(t *testing.T) {
	for _, value := range []string{Fatal, Poison} {
		for _, message := range []string{crashedError, "bad"} {
			tally, r := newTally(nil), &kgo.Record{Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "x-error-message", Value: []byte(message)}}}
			tally.input(r)
			tally.deadLetter(r)
			assert.Equal(t, (value == Fatal) == (message == crashedError), tally.finish().Violations() == 0, "%s: %s", value, message)
		}
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		name, output, deadLetters string
		want                      Report
		violations                int
	}{
		{"clean", "a1 b1 a2 a4", "A3", Report{}, 0},
		{"keys interleave freely", "a1 a2 a4 b1", "A3", Report{}, 0},
		{"a replay to the newest", "a1 a2 a4 b1 a2 a4", "A3 A3", Report{Duplicates: 3}, 0},
		{"a lost record", "a1 b1 a4", "A3", Report{Lost: 1}, 1},
		{"a duplicate does not make up for a loss", "a1 a2 a4 a4", "A3", Report{Lost: 1, Duplicates: 1}, 1},
		{"lost poison", "a1 b1 a2 a4", "", Report{Lost: 1}, 1},
		{"nothing written", "", "", Report{Lost: 5}, 5},
		{"a good dead letter", "a1 b1 a4", "a2 A3", Report{GoodDeadLettered: 1}, 1},
		{"a good dead letter that is also output", "a1 b1 a2 a4", "a2 A3", Report{GoodDeadLettered: 1, Duplicates: 1}, 1},
		{"poison in the output", "a1 b1 a2 A3 a4", "", Report{PoisonInOutput: 1}, 1},
		{"invented records", "a1 b1 a2 a4 a9", "A3 A8", Report{Foreign: 2}, 2},
		{"overtaken", "a2 a1 b1 a4", "A3", Report{OutOfOrder: 1}, 1},
		{"overtaken, and then replayed in order", "a2 a1 a2 b1 a4", "A3", Report{OutOfOrder: 1, Duplicates: 1}, 1},
		{"a replay that stops short", "a1 b1 a2 a4 a2", "A3", Report{EndedOld: 1, Duplicates: 1}, 1},
		{"a stale write", "a1/1@1 b1 a2/2@2 a4/2@2 a2/1@1", "A3", Report{StaleWrites: 1, StaleKeys: 1, Duplicates: 1}, 0},
		{"a stale write that is overwritten", "a1/2@2 b1 a1/1@1 a2/2@2 a4/2@2", "A3", Report{StaleWrites: 1, Duplicates: 1}, 0},
		{"expulsion does not excuse a first delivery", "b1 a2/2@2 a1/1@1 a4/2@2", "A3", Report{OutOfOrder: 1, StaleWrites: 1}, 1},
		{"a late write after an orderly handover", "a1/3@1 b1 a2/2@2 a4/2@2 a2/3@1", "A3", Report{EndedOld: 1, Duplicates: 1}, 1},
		{"an expelled worker in another generation", "a1/1@2 b1 a2/2@3 a4/2@3 a2/1@2", "A3", Report{EndedOld: 1, Duplicates: 1}, 1},
		{"an expelled worker that overwrites only itself", "a1/1@1 b1 a2/1@1 a4/1@1 a2/1@1", "A3", Report{EndedOld: 1, Duplicates: 1}, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := judge(records(c.output), records(c.deadLetters))
			assert.Equal(t, c.violations, got.Violations())
			assert.Len(t, got.Examples, min(c.violations, examplesOfEach))
			assert.Equal(t, got.StaleWrites, got.StaleBy[Writer{1, 1}])
			got.Examples, got.StaleBy = nil, nil
			c.want.Records, c.want.Poison, c.want.Keys = 5, 1, 2
			assert.Equal(t, c.want, got)
		})
	}
}

func TestAKeyInTwoPartitionsHasNoOrder(t *testing.T) {
	output := records("a1 b1 a2 a4")
	output[3].Partition = 1
	assert.Equal(t, 1, judge(output, records("A3")).OutOfOrder)
}

func TestAChangedKeyIsNoCopy(t *testing.T) {
	output := records("a1 b1 a2 a4")
	output[1].Key = []byte("c")
	got := judge(output, records("A3"))
	assert.Equal(t, 1, got.Foreign)
	assert.Equal(t, 1, got.Lost)
	assert.Contains(t, got.String(), `input 0/1 (key "b") is lost`)
}

func TestSharesNoCodeWithTheLibrary(t *testing.T) {
	listed, err := exec.Command("go", "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.ImportPath}}{{end}}", ".").Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"github.com/aloestream/aloe/internal/chaos/check"}, strings.Fields(string(listed)))
}
