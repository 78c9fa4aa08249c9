package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
)

// causes is how many groups the dead letters fall into. Their errors differ in a number.
const causes = 7

func causeOf(id int) (reason, source string) {
	cause := string(rune('a' + id%causes))
	return "*errors.errorString in Map(main." + cause + ")", "orders-" + cause
}

func letterHeaders(id int) []kgo.RecordHeader {
	reason, source := causeOf(id)
	return []kgo.RecordHeader{
		{Key: delegate.HeaderFailedAttempts, Value: []byte("4")},
		{Key: delegate.HeaderSourceTopic, Value: []byte(source)},
		{Key: delegate.HeaderSourcePartition, Value: []byte("3")},
		{Key: delegate.HeaderSourceOffset, Value: strconv.AppendInt(nil, int64(id), 10)},
		{Key: delegate.HeaderSourceTimestamp, Value: time.Unix(1_700_000_000+int64(id), 0).UTC().AppendFormat(nil, delegate.TimeLayout)},
		{Key: delegate.HeaderSourceGroup, Value: []byte("billing")},
		{Key: delegate.HeaderFailureReason, Value: []byte(reason)},
		{Key: delegate.HeaderErrorMessage, Value: fmt.Appendf(nil, "order %d has no price", id)},
	}
}

// addGroup counts a group of a summary, which must come out whole to match.
func (t *tally) addGroup(reason, source string, letters int) {
	var group tally
	group.addMessage([]byte(reason), fmt.Append(nil, source, " ", letters))
	t.Count, t.Sum = t.Count+uint64(letters), t.Sum+group.Sum
}

// summarizing returns the contender that runs "aloe dlq summary" on n letters.
func summarizing(name string, n int) contender {
	return contender{name: name, n: n, stage: stageLetters, run: runSummary}
}

// summarizingReplayed is summarizing once nine letters in ten have been replayed.
func summarizingReplayed(name string, n int) contender {
	return contender{name: name, n: n, run: runSummary, stage: func(ctx context.Context, s *session, j job) (_ sample, err error) {
		topic, err := s.kafka.filled(ctx, lettersInput(j.N))
		if err != nil {
			return sample{}, err
		}
		client, err := s.kafka.producer("")
		if err != nil {
			return sample{}, err
		}
		defer client.Close()
		states, err := testenv.MarkReplayed(ctx, client, topic)
		defer func() { err = errors.Join(err, s.kafka.drop(ctx, states)) }()
		if err != nil {
			return sample{}, err
		}
		return stageLetters(ctx, s, j)
	}}
}

func lettersInput(n int) input {
	return input{shape{size: 200, partitions: 8, format: formatLetter}, n}
}

func stageLetters(ctx context.Context, s *session, j job) (_ sample, err error) {
	j.Broker, j.Tool = s.kafka.addr, filepath.Join(s.dir, "aloe")
	if _, err := os.Stat(j.Tool); err != nil {
		if _, err := output(program(ctx, "go", "build", "-C", "..", "-o", j.Tool, "./cmd/aloe")); err != nil {
			return sample{}, err
		}
	}
	if j.In, err = s.kafka.filled(ctx, lettersInput(j.N)); err != nil {
		return sample{}, err
	}
	var want tally
	for cause := range min(causes, j.N) {
		reason, source := causeOf(cause)
		want.addGroup(reason, source, (j.N+causes-1-cause)/causes)
	}
	return spawnFor(ctx, j, want)
}

// runSummary times the whole command, as its user waits for it.
func runSummary(ctx context.Context, j job, m *meter) error {
	tool, began := program(ctx, j.Tool, "dlq", "summary", j.In, "--brokers", j.Broker, "--state", "all", "--json"), time.Now()
	printed, err := output(tool)
	if err != nil {
		return err
	}
	m.Wall, m.CPU, m.PeakRSS = time.Since(began), tool.ProcessState.UserTime()+tool.ProcessState.SystemTime(), peakRSSOf(tool.ProcessState)
	var summary struct {
		Groups []struct {
			Reason, Source string
			Letters        int
		}
	}
	err = json.Unmarshal(printed, &summary)
	for _, g := range summary.Groups {
		m.Output.addGroup(g.Reason, g.Source, g.Letters)
	}
	return err
}
