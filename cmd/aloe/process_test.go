//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
)

// await returns once the topics hold n records.
func (w *world) await(n int, topics ...string) {
	client, err := w.Client(kgo.ConsumeTopics(topics...))
	require.NoError(w.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
	defer cancel()
	for n > 0 {
		n -= client.PollFetches(ctx).NumRecords()
		require.NoError(w.t, ctx.Err())
	}
}

func (w *world) report(args ...string) (report dlq.Report) {
	require.NoError(w.t, json.Unmarshal([]byte(w.run(0, "replay", append(args, "--json")...)), &report))
	return report
}

// fill writes 1,000 letters from two sources, half of which timed out.
func (w *world) fill() (sources []string) {
	sources = []string{w.newTopic(2), w.newTopic(2)}
	var records []*kgo.Record
	for i := range 1000 {
		records = append(records, w.letter(sources[i%2], i, fmt.Sprintf([]string{"timeout after %dms", "order %d is invalid"}[i/2%2], i)))
	}
	require.NoError(w.t, w.Produce(records...))
	return sources
}

func TestReplayResumesAfterSIGKILL(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	sources := w.fill()
	replayed := func() []*kgo.Record { return append(w.records(sources[0]), w.records(sources[1])...) }

	plan := w.report("--error", "timeout")
	require.EqualValues(t, 500, plan.Letters)
	require.Empty(t, replayed())

	killed := w.process("replay", "--error", "timeout", "--rate", "20", "--yes")
	require.NoError(t, killed.Start())
	w.await(10, sources...)
	require.NoError(t, killed.Process.Kill())
	require.EqualError(t, killed.Wait(), "signal: killed")
	left := w.report("--error", "timeout")
	require.EqualValues(t, 500, left.Letters+left.Replayed)
	require.True(t, 0 < left.Letters && left.Letters < 500, left.Letters)

	// While the second run is stopped, every replayed message fails again.
	var out bytes.Buffer
	before := len(replayed())
	second := w.process("replay", "--error", "timeout", "--rate", "300", "--yes", "--json")
	second.Stdout, second.Stderr = &out, &out
	require.NoError(t, second.Start())
	w.await(before+10, sources...)
	require.NoError(t, second.Process.Signal(syscall.SIGSTOP))
	var again []*kgo.Record
	for i := range replayed() {
		again = append(again, w.letter(sources[0], 1000+i, "timeout again"))
	}
	require.NoError(t, w.Produce(again...))
	require.NoError(t, second.Process.Signal(syscall.SIGCONT))
	require.NoError(t, second.Wait(), &out)

	seen := map[int]bool{}
	all := replayed()
	for _, r := range all {
		n, _ := strconv.Atoi(string(r.Value))
		seen[n] = true
		require.True(t, n < 1000 && n/2%2 == 0, "letter %d was not selected", n)
		require.Equal(t, sources[n%2], r.Topic)
		require.EqualValues(t, 1, r.Partition)
		from := fmt.Sprintf(`{"x-replayed-from" "%s/1:%d@2026-03-01T14:30:00.0000000Z"}`, r.Topic, n)
		require.Equal(t, dlq.HeaderReplayedLetter, r.Headers[1].Key)
		require.Equal(t, `[{"trace" "abc"} `+from+` {"x-replayed-to" "`+r.Topic+`"} {"x-replay-count" "1"}]`, fmt.Sprintf("%q", slices.Delete(r.Headers, 1, 2)))
	}
	assert.Len(t, seen, 500)
	assert.LessOrEqual(t, len(all), 502, "only the batch on its way is sent twice")
	assert.EqualValues(t, len(again), w.report("--error", "timeout").Letters)
}

func TestInterruptStopsWithoutDuplicates(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	sources := w.fill()
	var out bytes.Buffer
	cmd := w.process("replay", "--rate", "50", "--yes")
	cmd.Stdout = &out
	require.NoError(t, cmd.Start())
	w.await(1, sources...)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.EqualError(t, cmd.Wait(), "exit status 130")
	assert.Contains(t, out.String(), "Stopped early")
	w.run(0, "replay", "--rate", "0", "--yes")
	assert.Len(t, append(w.records(sources[0]), w.records(sources[1])...), 1000)
}

func TestTwoReplaysAtOnceSendEachLetterOnce(t *testing.T) {
	topic := newWorld(t, testenv.Kafka(t))
	sources := topic.fill()
	directory := &world{Cluster: topic.Cluster, t: t, topic: filepath.Join(t.TempDir(), "dead")}
	source := topic.newTopic(2)
	directory.store(inKafka(source), 0, 1000)
	for w, sources := range map[*world][]string{topic: sources, directory: {source}} {
		var group errgroup.Group
		var sent atomic.Int64
		for _, filter := range [][]string{{"--offset", "0-"}, {"--error", "timeout"}, {"--offset", "0-"}} {
			group.Go(func() error {
				var report dlq.Report
				out, err := w.process("replay", append(filter, "--yes", "--json")...).Output()
				err = errors.Join(err, json.Unmarshal(out, &report))
				sent.Add(report.Letters)
				return err
			})
		}
		require.NoError(t, group.Wait())
		var values []string
		for _, source := range sources {
			for _, r := range w.records(source) {
				values = append(values, string(r.Value))
			}
		}
		assert.EqualValues(t, 1000, sent.Load())
		assert.Len(t, values, 1000)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(values))), 1000)
		assert.Contains(t, w.run(0, "summary"), ": 0 open, 1,000 replayed, 0 dismissed\n")
	}
}

func TestAClosedPipeEndsQuietly(t *testing.T) {
	w := newWorld(t, testenv.Kafka(t))
	w.fill()
	var stderr bytes.Buffer
	cmd := w.process("export")
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.NoError(t, pipe.Close())
	assert.EqualError(t, cmd.Wait(), "signal: broken pipe")
	assert.Empty(t, stderr.String())
}

func TestADirectorysReplayResumesAfterSIGKILL(t *testing.T) {
	w := newDirectory(t)
	source := w.withKafka()
	w.store(inKafka(source), 0, 500)
	killed := w.process("replay", "--rate", "20", "--yes")
	require.NoError(t, killed.Start())
	w.await(10, source)
	require.NoError(t, killed.Process.Kill())
	require.EqualError(t, killed.Wait(), "signal: killed")

	require.Positive(t, w.report("--rate", "0", "--yes").Replayed)
	assert.Zero(t, w.report("--yes").Letters)
	seen := map[string]bool{}
	for _, r := range w.records(source) {
		seen[string(r.Value)] = true
	}
	assert.Len(t, seen, 500)
	assert.LessOrEqual(t, len(w.records(source)), 502, "only the batch on its way is sent twice")
}
