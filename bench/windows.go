package main

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
)

// The windows of the counts, and how the input is spread over event time.
const (
	windowSize, windowGrace = time.Minute, 5 * time.Second
	// The input lasts two and a half windows, whatever its size.
	inputLasts = 150 * time.Second
	// Each record is stamped up to usualDelay before its place, and one in lateEvery up to longDelay.
	usualDelay, longDelay, lateEvery = 2 * time.Second, 90 * time.Second, 1000
)

// epoch is the event time at which an input begins. It is recent, so that no retention deletes the input.
var epoch = time.Now().Truncate(time.Hour).Add(-2 * time.Hour)

// timeOf returns the event time of one of n records.
func timeOf(id, n int) time.Time {
	random, most := xxhash.Sum64String(strconv.Itoa(id)), usualDelay
	if random%lateEvery == 0 {
		most = longDelay
	}
	delay := time.Duration(random/lateEvery%uint64(most.Milliseconds())) * time.Millisecond
	return epoch.Add(inputLasts/time.Duration(n)*time.Duration(id) - delay).Truncate(time.Millisecond)
}

// windowsCase has aim add the target to its comparison.
func windowsCase(name, title string, keys int, length time.Duration, aim func(comparison) comparison) benchCase {
	const n = 3 * million
	w := work{shape: shape{size: 200, partitions: 8, keys: keys, timed: true}, exactlyOnce: true, advance: windowSize}
	peer := w
	peer.updates = true
	return benchCase{
		name: name, title: title, broker: apache, time: length,
		contenders:  []contender{peer.byJVM(kafkaStreams, n), w.by("aloe", n, aloe(aloeRelay.counting))},
		comparisons: []comparison{aim(ratio(title, "Throughput against Kafka Streams", rate, "aloe", "kafka-streams"))},
	}
}

func (a aloeRelay) counting() stream.Stream[kafka.Result] {
	counts := state.Window(a.in, "counts", state.Windows{Size: windowSize, Advance: a.advance, Grace: windowGrace},
		keyOf, func(r *kafka.Record) time.Time { return r.Timestamp }, countRecord).
		OnError(delegate.Skip().ApplyTo(delegate.Is(state.ErrLate)))
	return kafka.Send(counts, a.sender, func(w state.Windowed[int]) (*kafka.Record, error) {
		return &kafka.Record{Topic: a.job.Out, Key: windowName([]byte(w.Key), w.Start), Value: strconv.AppendInt(nil, int64(w.Value), 10)}, nil
	})
}

func keyOf(r *kafka.Record) string { return string(r.Key) }

func countRecord(_ context.Context, n int, _ *kafka.Record) (int, error) { return n + 1, nil }

func windowName(key []byte, start time.Time) []byte {
	return strconv.AppendInt(append(key, '@'), start.UnixMilli(), 10)
}

// expectCounts returns the final counts of the windows that close, by a plain computation. A peer that emits
// updates has one for each open window too.
func (w work) expectCounts(n int) (want tally) {
	type window struct {
		key   int
		start int64 // in Unix milliseconds
	}
	counts, latest := map[window]int{}, make([]time.Time, w.partitions)
	open := func(start time.Time, partition int) bool {
		return start.Add(windowSize + windowGrace).After(latest[partition])
	}
	for id := range n {
		at, partition := timeOf(id, n), id%w.partitions
		if at.After(latest[partition]) {
			latest[partition] = at
		}
		for start := at.Truncate(w.advance); start.Add(windowSize).After(at) && open(start, partition); start = start.Add(-w.advance) {
			counts[window{id % w.keys, start.UnixMilli()}]++
		}
	}
	for c, count := range counts {
		if start := time.UnixMilli(c.start); w.updates || !open(start, c.key%w.partitions) {
			want.addMessage(windowName(strconv.AppendInt(nil, int64(c.key), 10), start), strconv.AppendInt(nil, int64(count), 10))
		}
	}
	return want
}

// loadCase times a start with a store of n keys, and of ten times as many.
func loadCase() benchCase {
	const n = million
	loading := func(name string, n int) contender {
		return contender{name: name, n: n, stage: stageLoad, run: countKeys}
	}
	const tenfold = "Start with a store of 10 million keys"
	return benchCase{
		name: "state-load", title: "Start with a store of 1 and of 10 million keys", broker: apache, time: 70 * time.Second,
		contenders: []contender{loading("aloe", n), loading("aloe-10x", 10*n)},
		comparisons: []comparison{
			figure("Start with a store of a million keys", "Time", duration, "aloe").atMost(float64(5 * time.Second)),
			ratio(tenfold, "Time against that with a million", duration, "aloe-10x", "aloe").atMost(10),
			ratio(tenfold, "Peak memory against that with a million", memory, "aloe-10x", "aloe").atMost(10),
		},
	}
}

// store is the changelog of a group that has counted its input.
type store struct {
	group string
	// count is that of the keys which get one more record in each round.
	count uint64
}

// stageLoad first has a child count n keys. Each timed one then gets one more record in each partition.
func stageLoad(ctx context.Context, s *session, j job) (_ sample, err error) {
	const partitions = 8
	c, in := s.kafka, input{shape{size: 8, partitions: partitions, keys: j.N}, j.N}
	if j.In, err = c.filled(ctx, in); err != nil {
		return sample{}, err
	}
	j.Broker = c.addr
	st := s.stores[j.Contender]
	if st == nil {
		st = &store{group: j.ID, count: 1}
		s.stores[j.Contender] = st
		if _, err := spawnFor(ctx, j, tally{Count: uint64(j.N), Sum: uint64(j.N)}); err != nil {
			return sample{}, err
		}
	}
	producer, err := c.producer(j.In)
	if err != nil {
		return sample{}, err
	}
	defer producer.Close()
	var again []*kgo.Record
	for id := range partitions {
		again = append(again, in.record(j.N-1-id))
	}
	if err := producer.ProduceSync(ctx, again...).FirstErr(); err != nil {
		return sample{}, err
	}
	j.ID, st.count = st.group, st.count+1
	return spawnFor(ctx, j, tally{Count: partitions, Sum: st.count * partitions})
}

// countKeys times a whole Run: the checks, joining the group, the load, the records and the last commit.
func countKeys(ctx context.Context, j job, m *meter) error {
	var mu sync.Mutex
	in := kafka.Receive(kafka.Config{Brokers: []string{j.Broker}}, kafka.Subscription{Group: j.ID, Topics: []string{j.In}, ExactlyOnce: true, Bounded: true})
	m.start()
	defer m.stop()
	return state.Aggregate(in, "counts", keyOf, countRecord, state.MaxBytes(4<<30)).Consume(func(_ context.Context, k state.Keyed[int]) error {
		mu.Lock()
		defer mu.Unlock()
		m.Output.add(uint64(k.Value))
		return nil
	}).Run(ctx)
}

// dropChangelogs deletes what Aloe or Kafka Streams has created for a run.
func (c *cluster) dropChangelogs(ctx context.Context, id string) error {
	topics, err := c.admin.ListTopics(ctx)
	for _, format := range []string{"%s.counts.changelog", "%s-counts-changelog"} {
		if name := fmt.Sprintf(format, id); err == nil && topics.Has(name) {
			err = c.drop(ctx, name)
		}
	}
	return err
}
