package streamotel_test

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamotel"
)

// BenchmarkKafkaRelay relays the same records with and without metrics, turn about, and
// reports the throughput with them as a share of that without.
func BenchmarkKafkaRelay(b *testing.B) {
	const records, partitions = 500_000, 4
	k := newKafka(b)
	in := k.topic(partitions)
	batch := make([]*kafka.Record, records)
	for i := range batch {
		batch[i] = &kafka.Record{Topic: in, Key: strconv.AppendInt(nil, int64(i), 10), Value: fmt.Appendf(nil, "%0100d", i)}
	}
	require.NoError(b, k.Produce(batch...))
	clear(batch)

	reader := sdkmetric.NewManualReader()
	observer, err := streamotel.New(streamotel.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	require.NoError(b, err)
	out := k.topic(partitions)
	variants := [2][]stream.RunOption{{quiet}, {quiet, stream.WithName("relay"), stream.WithObserver(observer)}}

	// The time runs from the first record to the last confirmation, without joining and leaving.
	relay := func(opts []stream.RunOption) time.Duration {
		var clock stopwatch
		require.NoError(b, kafka.Send(k.receive(in).Filter(clock.start), k.sender, forwardTo(out)).
			Filter(clock.stopAt(records)).Run(b.Context(), opts...))
		require.NoError(b, reader.Collect(b.Context(), new(metricdata.ResourceMetrics)))
		return clock.elapsed
	}
	relay(variants[0])
	var times [2][]time.Duration
	for round := 0; b.Loop(); round++ {
		for _, i := range [2]int{round % 2, 1 - round%2} {
			times[i] = append(times[i], relay(variants[i]))
		}
	}
	plain, measured := median(times[0]).Seconds(), median(times[1]).Seconds()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(records/plain, "plain-records/s")
	b.ReportMetric(records/measured, "metrics-records/s")
	b.ReportMetric(plain/measured, "metrics/plain")
}

type stopwatch struct {
	once    sync.Once
	began   time.Time
	seen    atomic.Int64
	elapsed time.Duration
}

func (s *stopwatch) start(*kafka.Record) bool {
	s.once.Do(func() { s.began = time.Now() })
	return true
}

func (s *stopwatch) stopAt(n int64) func(kafka.Result) bool {
	return func(kafka.Result) bool {
		if s.seen.Add(1) == n {
			s.elapsed = time.Since(s.began)
		}
		return true
	}
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}
