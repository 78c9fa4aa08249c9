package main

import (
	"context"
	"encoding/xml"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func newCluster(t *testing.T) *cluster {
	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	c, err := connect(broker.ListenAddrs()[0], broker.Close)
	require.NoError(t, err)
	t.Cleanup(c.close)
	return c
}

func TestVerificationFindsWhatARelayGetsWrong(t *testing.T) {
	const n = 203
	c := newCluster(t)
	in, err := c.filled(t.Context(), input{usual.shape, n})
	require.NoError(t, err)

	running := func(w work, r relay) func(context.Context, job) (report, error) {
		return func(ctx context.Context, j job) (report, error) { return report{}, r(ctx, w, j, newMeter(j)) }
	}
	// writing commits nothing, and writes the records as edit leaves them.
	writing := func(edit func([]*kgo.Record) []*kgo.Record) func(context.Context, job) (report, error) {
		return func(ctx context.Context, j job) (report, error) {
			var all []*kgo.Record
			for id := range n {
				all = append(all, usual.record(id))
			}
			producer, err := c.producer(j.Out)
			require.NoError(t, err)
			defer producer.Close()
			return report{}, producer.ProduceSync(ctx, edit(all)...).FirstErr()
		}
	}
	aborting := func(ctx context.Context, j job) (report, error) {
		producer, err := c.producer(j.Out, kgo.TransactionalID(j.ID))
		require.NoError(t, err)
		defer producer.Close()
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(ctx, usual.record(0)).FirstErr())
		return report{}, producer.EndTransaction(ctx, kgo.TryAbort)
	}
	for _, tc := range []struct {
		name  string
		work  work
		run   func(context.Context, job) (report, error)
		fault string
	}{
		{"the bare loop", usual, running(usual, franzGo), ""},
		{"Aloe with poison", poisonEvery(10), running(poisonEvery(10), aloe(aloeRelay.poisonous)), ""},
		{"the bare loop in transactions", transacted, running(transacted, franzGoTransactions), ""},
		{"Aloe exactly once", transacted, running(transacted, aloePlain), ""},
		{"an aborted transaction", transacted, aborting, "the output has 0 messages"},
		{"poison that is passed on", poisonEvery(10), running(usual, franzGo), "the dead-letter topic has 0 messages, and should have 24"},
		{"no commit", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return rs }), "and ends at 26"},
		{"a loss", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return rs[1:] }), "the output has 202 messages"},
		{"a duplicate", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return append(rs, usual.record(0)) }), "the output has 204 messages"},
		{"a duplicate that hides a loss", usual, writing(func(rs []*kgo.Record) []*kgo.Record { return append(rs[1:], usual.record(1)) }), "checksum"},
		{"swapped keys", usual, writing(func(rs []*kgo.Record) []*kgo.Record { rs[0].Key, rs[1].Key = rs[1].Key, rs[0].Key; return rs }), "checksum"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := tc.work.verified(t.Context(), c, job{N: n, ID: t.Name(), In: in}, tc.run)
			if tc.fault == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, tc.fault)
			}
		})
	}
}

func TestAWindowedCountEqualsThePlainComputation(t *testing.T) {
	const n = 20 * thousand
	c, w := newCluster(t), work{shape: shape{size: 8, partitions: 8, keys: 80, timed: true}, exactlyOnce: true, advance: windowSize / 3}
	in, err := c.filled(t.Context(), input{w.shape, n})
	require.NoError(t, err)
	_, err = w.verified(t.Context(), c, job{N: n, ID: "windows", In: in}, func(ctx context.Context, j job) (report, error) {
		return report{}, aloe(aloeRelay.counting)(ctx, w, j, newMeter(j))
	})
	assert.NoError(t, err)
	assert.NotZero(t, w.expectCounts(n).Count)
}

func TestBothJSONJobsWriteTheSameBytes(t *testing.T) {
	const n = 203
	c := newCluster(t)
	in, err := c.filled(t.Context(), input{jsonJob.shape, n})
	require.NoError(t, err)
	for _, who := range jsonJobCase().contenders {
		_, err := jsonJob.verified(t.Context(), c, job{N: n, ID: who.name, In: in}, func(ctx context.Context, j job) (report, error) {
			return report{}, who.run(ctx, j, newMeter(j))
		})
		assert.NoError(t, err, who.name)
	}
}

func TestHistoriesDependOnlyOnTheOrderWithinAKey(t *testing.T) {
	total := func(values ...int) tally {
		var h histories
		for _, v := range values {
			h.note(v%2, v)
		}
		return h.total()
	}
	assert.Equal(t, total(1, 2, 3, 4), total(2, 4, 1, 3))
	assert.NotEqual(t, total(1, 2, 3, 4), total(3, 2, 1, 4))
}

// ran returns a row with one run of a second for each rate.
func ran(contender string, rates ...int) row {
	r := row{Contender: contender}
	for _, n := range rates {
		r.Samples = append(r.Samples, sample{N: n, Wall: time.Second, CPU: time.Second})
	}
	return r
}

func TestStatistics(t *testing.T) {
	assert.Equal(t, 20.0, rate.median(ran("a", 90, 10, 20)))
	assert.Equal(t, 25.0, rate.median(ran("a", 90, 10, 20, 30)))
	assert.Equal(t, 4.0, rate.spread(ran("a", 90, 10, 20)))
	assert.Equal(t, "–", allocs.show(ran("a", 1)))

	var descending []int
	for v := range 200 {
		descending = append(descending, 200-v)
	}
	assert.Equal(t, 100, quantile(descending, 0.5))
	assert.Equal(t, 198, quantile(descending, 0.99))
	assert.Equal(t, 7, quantile([]int{7}, 0.99))

	assert.Equal(t, "1.00M", formatCount(999_600))
	assert.Equal(t, "39.6k", formatCount(39_612))
	assert.Equal(t, "-1.25 ms", formatNanos(-1_250_000))
}

func TestVerdicts(t *testing.T) {
	for _, tc := range []struct {
		target          target
		of              row
		figure, verdict string
	}{
		{ratioAtLeast("", rate, "a", "b", 0.9), ran("a", 900), "0.90x", "met"},
		{ratioAtLeast("", rate, "a", "b", 0.9), ran("a", 899), "0.90x, rounded", "**missed**"},
		{ratioAtMost("", rate, "a", "b", 1.5), ran("a", 2000), "2.00x", "**missed**"},
		{excessAtMost("", rate, "a", "b", 5), ran("a", 1002), "2.00", "met"},
		{atMost("", rate, "a", 500), ran("a", 600), "600", "**missed**"},
		{ratioAtLeast("", rate, "a", "b", 0.9), row{Contender: "a", Failed: true}, "a run failed", "**missed**"},
		{ratioAtLeast("", rate, "a", "b", 0.9), ran("another", 900), "", ""},
	} {
		figure, verdict, _ := tc.target.judge(heat{Rows: []row{tc.of, ran("b", 1000)}})
		assert.Equal(t, tc.figure, figure)
		assert.Equal(t, tc.verdict, verdict)
	}
}

func TestTargetsAndPanelsNameWhatExists(t *testing.T) {
	var everything results
	for _, c := range catalog() {
		h := heat{Case: c.name, Broker: c.brokers[0]}
		for _, who := range c.contenders {
			h.Rows = append(h.Rows, ran(who.name, 1000))
		}
		everything.Heats = append(everything.Heats, h)
		for _, goal := range c.targets {
			_, _, ok := goal.judge(h)
			assert.True(t, ok, goal.label)
		}
	}
	var svg struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(everything)), &svg))
	for _, p := range panels {
		assert.Contains(t, svg.Text, p.title+" ("+everything.heatsOf(p.caseName)[0].Broker.title()+")")
	}
}

func TestMergeReplacesWholeHeats(t *testing.T) {
	old := results{Versions: map[string]string{}, Heats: []heat{
		{"relay", apache, []row{ran("aloe", 1), ran("franz-go", 1)}}, {"relay", kfakeOwn, []row{ran("aloe", 2)}},
	}}
	newer := results{Heats: []heat{{"relay", apache, []row{ran("aloe", 3)}}}}
	all, err := old.merged(newer)
	require.NoError(t, err)
	assert.Equal(t, []heat{newer.Heats[0], old.Heats[1]}, all.heatsOf("relay"))

	newer.Hardware = "another machine"
	_, err = old.merged(newer)
	assert.ErrorContains(t, err, "other hardware")
}

func TestSplice(t *testing.T) {
	page, err := splice("a\n<!-- begin x -->old<!-- end x -->\nb", "x", "new\n")
	require.NoError(t, err)
	assert.Equal(t, "a\n<!-- begin x -->\n\nnew\n\n<!-- end x -->\nb", page)
	_, err = splice(page, "y", "new")
	assert.ErrorContains(t, err, "lacks the markers")
}
