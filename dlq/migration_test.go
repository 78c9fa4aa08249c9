package dlq

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// The golden file is as version 1 wrote it.
func TestProgressOfVersion1IsFound(t *testing.T) {
	text, err := os.ReadFile("testdata/progress-v1.txt")
	require.NoError(t, err)
	lines := strings.Fields(string(text))
	export, err := os.Open("testdata/export-v1.jsonl")
	require.NoError(t, err)
	defer export.Close()
	file, err := ReadFile(export)
	require.NoError(t, err)
	at := time.UnixMilli(1772375400000)
	for i, r := range []Replay{
		{}, {To: "rescue", Filter: Filter{UnknownSource: true}}, {From: file},
		{Filter: Filter{Since: Moment{Ago: 2 * time.Hour}, Until: Moment{Ago: time.Minute}}}, {Filter: Filter{Key: []byte{}}},
		{Filter: Filter{Reason: "R", Error: "E", Source: "s", Key: []byte("k"), Since: Moment{At: at}, Partitions: []int32{2, 0}, FromOffset: 1, BeforeOffset: 9}},
	} {
		assert.Equal(t, lines[i], "aloe-replay-orders.dlq-"+newSelection("orders.dlq", r).hash())
	}
	assert.Equal(t, "857114d892de2305", newSelection("", Replay{}).hash(), "of a directory")
	p, err := parseProgress([]byte(lines[6]))
	require.NoError(t, err)
	assert.Equal(t, progress{
		Version: 1, Held: map[string]int64{"::0": 2, "kafka:orders:1": 0, "mqtt::0": 1},
		Young: &mark{7, 1772375340000}, Windows: []mark{{20, 1772368200000}},
	}, p)
}

// storeProgress leaves the progress of partition 0 as version 1 did, and returns a function that makes it expire.
func (f *fixture) storeProgress(r Replay, next int64, fields string) (expire func()) {
	if f.dir != "" {
		name := "replay-" + newSelection("", r).hash() + ".json"
		require.NoError(f.t, f.dir.WriteFile(name, fmt.Appendf(nil, `{"offset":%d,"aloe_replay":1%s}`, next, fields)))
		return func() { require.NoError(f.t, os.Remove(string(f.dir)+"/"+name)) }
	}
	group := groupPrefix + f.topic + "-" + newSelection(f.topic, r).hash()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: f.topic, At: next, LeaderEpoch: -1, Metadata: `{"aloe_replay":1` + fields + `}`})
	require.NoError(f.t, persist(f.t.Context(), func(ctx context.Context) error { return f.admin.CommitAllOffsets(ctx, group, offsets) }))
	return func() {
		_, err := f.admin.DeleteGroup(f.t.Context(), group)
		require.NoError(f.t, err)
	}
}

func TestAnOldReplayOfEverythingCountsForEveryCommand(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.put(0, deadAt(source, 1, "sent"), record("skipped"), deadAt(source, 2, "sent too"), deadAt(source, 1, "sent"), deadAt(source, 3, "new"))
		f.storeProgress(Replay{}, 1, "")
		assert.Equal(t, StateCounts{Open: 4, Replayed: 1}, f.counts())
		assert.Zero(t, f.dismiss(Dismissal{Filter: Filter{Error: "none"}}))

		// A program of version 1 goes on after the migration.
		expire := f.storeProgress(Replay{}, 3, `,"held":{"::0":1}`)
		assert.Equal(t, []string{"skipped", "sent", "new"}, f.list(Filter{}))
		r := Replay{Filter: Filter{Source: source}, Kafka: kafka.Config{Brokers: f.cluster.Brokers()}}
		plan, err := f.Plan(t.Context(), r)
		require.NoError(t, err)
		for _, report := range []Report{plan, f.send(r)} {
			assert.Equal(t, [3]int64{1, 1, 2}, [3]int64{report.Letters, report.Duplicates, report.Replayed})
		}
		expire()
		assert.Equal(t, []string{"skipped"}, f.list(Filter{}))
		assert.Equal(t, Status{State: StateReplayed}, f.letter(ID{0, 2}).Status)
		assert.Equal(t, []string{"new"}, f.values(source))
	})
}

func TestAnOldSelectionCountsOnceItsCommandIsRun(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		rescue := f.newTopic(1)
		red := Replay{Filter: Filter{Error: "RED"}, To: rescue}
		f.put(0, deadIn(source, 0, "a", "x-error-message", "red"), deadIn(source, 0, "b"), deadIn(source, 0, "c", "x-error-message", "red"))
		f.storeProgress(red, 2, "")
		warnings := f.warnings()
		f.send(Replay{Filter: Filter{Error: "blue"}})
		require.Len(t, *warnings, 1)
		assert.Contains(t, (*warnings)[0], "until each of those commands is run once more")

		f.send(red)
		assert.Equal(t, Status{State: StateReplayed, To: rescue}, f.letter(ID{0, 0}).Status)
		f.send(Replay{})
		assert.Equal(t, [][]string{{"c"}, {"b"}}, [][]string{f.values(rescue), f.values(source)})
		assert.Len(t, *warnings, 1)
	})
}

func TestOldProgressKeepsItsOwnDestination(t *testing.T) {
	f := newFixture(t)
	source, red := f.newTopic(1), Filter{Error: "red"}
	f.put(0, deadIn(source, 0, "a", "x-error-message", "red"))
	f.storeProgress(Replay{Filter: red}, 1, "")
	// Version 1 had no such destination, so its hash is that of a replay to the sources.
	_, err := f.viewToChange(t.Context(), Replay{Filter: red, ToRabbitMQ: "rescue"}, &states{purpose: toWrite})
	require.NoError(t, err)
	assert.Equal(t, Status{State: StateReplayed}, f.letter(ID{0, 0}).Status)
}

func TestAnOldExportGoesOnWhereItStopped(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.putNumbered(source, 4)
		file := f.export(Filter{FromOffset: 1})
		file.Letters = append([]Letter{Parse(deadIn(source, 0, "written"))}, file.Letters...)
		expire := f.storeProgress(Replay{From: file}, 3, "")
		f.send(Replay{From: file})
		expire()
		f.send(Replay{From: file})
		f.send(Replay{})
		assert.Equal(t, []string{"3", "0"}, f.values(source))
	})
}

func TestOldProgressClosesOnlyWhatItSent(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	ago := func(hours time.Duration) int64 { return now.Add(-hours * time.Hour).UnixMilli() }
	for name, c := range map[string]struct {
		filter Filter
		next   int64
		fields string
		sent   string // of the letters that are 5, 3 and 1 hours old
	}{
		"since":            {Filter{Since: Moment{At: now.Add(-4 * time.Hour)}}, 3, "", "31"},
		"until":            {Filter{Until: Moment{At: now.Add(-3 * time.Hour)}}, 3, "", "5"},
		"window":           {Filter{Since: Moment{Ago: time.Minute}}, 2, fmt.Sprintf(`,"windows":[{"offset":3,"time":%d}]`, ago(4)), "3"},
		"young":            {Filter{Until: Moment{Ago: time.Minute}}, 3, fmt.Sprintf(`,"young":{"offset":1,"time":%d}`, ago(2)), "53"},
		"held":             {Filter{}, 3, `,"held":{"kafka:orders:0":2}`, "53"},
		"offsets":          {Filter{FromOffset: 1, BeforeOffset: 2}, 2, "", "3"},
		"a longer log":     {Filter{}, 4, "", ""},
		"a list of topics": {Filter{Source: "orders,refunds"}, 3, "", ""},
		"a root cause":     {Filter{Error: "root"}, 3, "", ""},
		"a wrapper":        {Filter{Error: "listener failed"}, 3, "", "531"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			var records []*kafka.Record
			for _, hours := range []time.Duration{5, 3, 1} {
				r := record(fmt.Sprint(int(hours)), "kafka_dlt-original-topic", "orders", "kafka_dlt-exception-message", "Listener failed",
					"kafka_dlt-exception-stacktrace", "a.B: Listener failed\nCaused by: c.D: root\n")
				r.Timestamp = time.UnixMilli(ago(hours))
				records = append(records, r)
			}
			f.put(0, records...)
			expire := f.storeProgress(Replay{Filter: c.filter}, c.next, c.fields)
			f.dismiss(Dismissal{Filter: c.filter})
			expire()
			assert.Equal(t, c.sent, strings.Join(f.list(Filter{State: StateReplayed}), ""))
		})
	}
}

func TestGroupsThatCannotBeListedStopOnlyAReplay(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		want := f.putNumbered(source, 1)
		f.cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListGroups}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
		warnings := f.warnings()
		assert.Equal(f.t, want, f.list(Filter{}))
		assert.Len(f.t, *warnings, 1)
		_, err := f.Replay(f.t.Context(), Replay{})
		assert.ErrorContains(f.t, err, "look for the progress of earlier replays")
	})
}

func TestProgressOfAnotherVersionIsRefused(t *testing.T) {
	f := newFixture(t)
	f.storeProgress(Replay{}, 0, `,"aloe_replay":2`)
	_, err := f.Replay(t.Context(), Replay{})
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.ErrorContains(t, err, "not replay progress of version 1")
}
