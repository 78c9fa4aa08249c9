//go:build unix

package kafka_test

import (
	"context"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/testenv"
	"github.com/aloestream/aloe/kafka"
)

// BenchmarkRelay copies 200-byte records from 8 partitions to another topic. Compare the
// cases of one run, with a fixed count such as -benchtime 1000000x.
func BenchmarkRelay(b *testing.B) {
	const partitions = 8
	relay := func(step func(context.Context, *kafka.Record) error, exactlyOnce bool) func(w *world, in, out string, _ int) {
		return func(w *world, in, out string, _ int) {
			sender := w.sender()
			records := kafka.Receive(w.config, kafka.Subscription{Group: w.group, Topics: []string{in}, Bounded: true, ExactlyOnce: exactlyOnce})
			require.NoError(w, kafka.Send(records.Consume(step), sender, forwardTo(out)).
				OnError(delegate.MoveTo(sender.Endpoint(out))).Run(w.Context(), quiet))
		}
	}
	for _, test := range []struct {
		name string
		run  func(w *world, in, out string, n int)
	}{
		{"bare franz-go", bareRelay},
		{"aloe", relay(failWith(nil), false)},
		{"aloe all poison", relay(failWith(errBad), false)},
		{"exactly once", relay(failWith(nil), true)},
	} {
		b.Run(test.name, func(b *testing.B) {
			w, n := newWorld(b, testenv.Kafka(b)), (b.N/partitions+1)*partitions
			in, out, random := w.topic(partitions), w.topic(partitions), noise(1<<20)
			w.flood(in, partitions, n, func(i int) []byte {
				return fmt.Appendf(nil, `{"id":%9d,"status":"accepted","note":"%0100d","token":"%x"}`, i, 0, random[i%(1<<19):][:24])
			}, kgo.SnappyCompression())
			b.ReportAllocs()
			b.ResetTimer()
			before := cpuNanoseconds(b)
			test.run(w, in, out, n)
			b.StopTimer()
			b.ReportMetric(float64(cpuNanoseconds(b)-before)/float64(n), "cpu-ns/op")
			require.Zero(b, w.lag(in))
		})
	}
}

func cpuNanoseconds(b testing.TB) int64 {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func bareRelay(w *world, in, out string, n int) {
	ctx, client := context.Background(), w.client(kgo.ConsumerGroup(w.group), kgo.ConsumeTopics(in), kgo.DisableAutoCommit())
	confirm := func(_ *kafka.Record, err error) {
		if err != nil {
			w.Error(err)
		}
	}
	for n > 0 {
		for r := range client.PollFetches(ctx).RecordsAll() {
			client.Produce(ctx, &kafka.Record{Topic: out, Key: r.Key, Value: r.Value}, confirm)
			n--
		}
		require.NoError(w, client.Flush(ctx))
		require.NoError(w, client.CommitUncommittedOffsets(ctx))
	}
}
