package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka/kafkagroup"
	"github.com/aloestream/aloe/kafka/kafkatest"
)

// stuckGroup makes a stopped group that has finished the 1,001 records of partition 0, but for 100, 105 and 1000.
func (w *world) stuckGroup(name string) {
	records := make([]*kgo.Record, 1001)
	for i := range records {
		records[i] = &kgo.Record{Topic: w.topic, Timestamp: time.Now().Add(-time.Hour)}
	}
	require.NoError(w.t, w.ProduceTo(0, records...))
	w.commit(name, "aloe2:AgQOBf8Giln7ZQ")
}

// commit puts a group at offset 100 of partition 0.
func (w *world) commit(name, metadata string) {
	client, err := w.Client()
	require.NoError(w.t, err)
	defer client.Close()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: w.topic, At: 100, LeaderEpoch: -1, Metadata: metadata})
	require.NoError(w.t, kadm.NewClient(client).CommitAllOffsets(w.t.Context(), name, offsets))
}

// group runs "aloe group" with the words of the line.
func (w *world) group(code int, line string) string {
	w.t.Helper()
	return w.aloe(code, strings.Fields("group "+line)...)
}

func TestFromAStuckGroupToAReplay(t *testing.T) {
	w := newWorld(t, kafkatest.New(t, kafkatest.WithTopics(2, "orders")))
	w.topic = "orders"
	w.stuckGroup("pricing")
	shown := `Group pricing is stopped, with a lag of 901

PARTITION  OFFSET  END   LAG  UNFINISHED  OWNER
orders/0   100     1001  901  3           -
orders/1   -       0     0    0           -

orders/0
  finished: 101-104, 106-999
`
	assert.Equal(t, shown, w.group(0, "show pricing"))
	assert.Equal(t, `Would skip orders/0:100 for group pricing, with no dead letter
  the group goes on at offset 105
  still finished beyond that: 894 records
Nothing was changed. Add --yes to do it.
`, w.group(0, "skip pricing --topic orders --partition 0 --offset 100"))
	assert.Equal(t, `Would move 1 partition of group pricing

PARTITION  FROM  TO   SKIPPED  REPEATED
orders/0   100   105  1        0

Never delivered: 1 unfinished record
Still finished: 894 records beyond the target; --repeat-finished delivers those again
Nothing was changed. Add --yes to do it.
`, w.group(0, "seek pricing --partition 0 --to 102"))
	assert.Equal(t, shown, w.group(0, "show pricing"))

	assert.Contains(t, w.group(0, "skip pricing --topic orders --partition 0 --offset 0105 --yes"), "Skipped orders/0:105")
	assert.Contains(t, w.group(0, "skip pricing --topic orders --partition 0 --offset 105 --yes"), "Nothing to skip")
	assert.Contains(t, w.group(0, "show pricing"), "  skipped: 105\n")
	assert.Equal(t, `Moved 1 partition of group pricing

PARTITION  FROM  TO  SKIPPED  REPEATED
orders/0   100   0   0        999

Delivered again: 999 finished records
  including 899 records in finished ranges, which this move forgets
`, w.group(0, "seek pricing --partition 0 --to 2h --yes"))
	assert.Equal(t, "Group pricing is there already\n", w.group(0, "seek pricing --partition 0 --to Earliest"))
}

func TestGroupShowPrintsCrashNotes(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	name := testenv.Name(t, "group")
	w.stuckGroup(name)
	// Three owners had died, and a fourth left its note as it ran record 105 alone for the second time.
	w.commit(name, "aloe2:BBIBAAAABwOEAQAAAAAAAGlpAQPMmx60")
	assert.Contains(t, w.group(0, "show "+name), `
  crashes: 4 deaths; the unfinished records up to offset 131 are under suspicion
  suspect: offset 105; 2 deaths happened while it ran alone; convicted, so it goes to the policies without being run
`)
	assert.Contains(t, w.group(0, "show --json "+name), `"crashes":{"deaths":4,"until":132,"suspects":[{"offset":105,"deaths":2,"running":false,"convicted":true}]}`)
	w.group(0, "skip --yes --partition 0 --offset 105 --topic "+w.topic+" "+name)
	assert.NotContains(t, w.group(0, "show "+name), "suspect:")
}

func TestCrashNotesClaimOnlyWhatIsKnown(t *testing.T) {
	assert.Equal(t, []string{
		"crashes: 3 deaths; the unfinished records up to offset 199 are under suspicion",
		"suspect: offset 105; its owner was trying it alone at the last commit",
	}, crashNotes(kafkagroup.Crashes{Deaths: 3, Until: 224, Suspects: []kafkagroup.Suspect{{Offset: 105, Running: true}}}, 200))
}

func TestGroupCommandsPrintJSON(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	name := testenv.Name(t, "group")
	w.stuckGroup(name)
	filled := strings.NewReplacer("GROUP", name, "TOPIC", w.topic).Replace
	assert.JSONEq(t, filled(`{"group": "GROUP", "members": 0, "partitions": [
		{"topic": "TOPIC", "partition": 0, "start": 0, "end": 1001, "offset": 100, "committed": true, "lag": 901, "unfinished": 3,
		 "finished": [{"first": 101, "last": 104}, {"first": 106, "last": 999}]},
		{"topic": "TOPIC", "partition": 1, "start": 0, "end": 0, "offset": 0, "committed": false, "lag": 0, "unfinished": 0}]}`),
		w.group(0, filled("show GROUP --json")))
	assert.JSONEq(t, filled(`{"dry_run": false, "group": "GROUP", "kept": 0, "changes": [
		{"topic": "TOPIC", "partition": 0, "from": 100, "to": 1001, "skipped": 3, "repeated": 0, "forgotten": 0},
		{"topic": "TOPIC", "partition": 1, "from": 0, "to": 0, "skipped": 0, "repeated": 0, "forgotten": 0}]}`),
		w.group(0, filled("seek GROUP --to latest --yes --json")))
	assert.Contains(t, w.group(0, filled("show GROUP")), "a lag of 0\n")
}

func TestGroupCommandsRefuseMistakesAndARunningGroup(t *testing.T) {
	w := newWorld(t, kafkatest.New(t))
	w.stuckGroup("pricing")
	for line, want := range map[string]string{
		"show":                                "name the consumer group",
		"shw pricing":                         "did you mean show",
		"show pricng":                         `no consumer group "pricng"`,
		"seek pricing":                        "--to takes",
		"seek pricing --to -5":                "--to takes",
		"seek pricing --to 5":                 "name the topic and the partition",
		"seek pricing --to latest --topic=":   "it is empty",
		"skip pricing --offset 5":             "required",
		"skip pricing --offset 5 --offset 6":  "given two",
		"skip pricing --partition 4294967296": "one number",
	} {
		assert.Contains(t, w.group(exitUsage, line), want, line)
	}

	member, err := w.Client(kgo.ConsumerGroup("pricing"), kgo.ConsumeTopics(w.topic), kgo.DisableAutoCommit(), kgo.ClientID("evil\x1b[2J"))
	require.NoError(t, err)
	defer member.Close()
	require.NoError(t, member.PollFetches(t.Context()).Err())
	assert.Contains(t, w.group(0, "show pricing"), `evil\x1b[2J@`)
	assert.Contains(t, w.group(exitFailed, "seek pricing --to latest --yes"), `stop every member of "pricing" first, such as evil\x1b[2J@`)
}
