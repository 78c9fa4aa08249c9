package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/dlq"
	"github.com/aloestream/aloe/internal/testenv"
)

// Linux starts a child's peak memory at that of its parent, which here may hold the broker. So a
// small process in between runs the command, and reports what it used.
func init() {
	roles["measure"] = func() {
		cmd := exec.Command(os.Args[1], os.Args[2:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		began := time.Now()
		if err := cmd.Run(); err != nil {
			log.Fatal(err)
		}
		state := cmd.ProcessState
		fmt.Println(time.Since(began).Seconds(), (state.UserTime() + state.SystemTime()).Seconds(), state.SysUsage().(*syscall.Rusage).Maxrss)
	}
}

// BenchmarkSummary runs the real binary against a broker in another process. One error in ten
// is unlike any other, so the groups are at their bound. It runs again once nine letters in ten are replayed.
func BenchmarkSummary(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "aloe")
	out, err := exec.Command("go", "build", "-o", binary, ".").CombinedOutput()
	require.NoError(b, err, "%s", out)
	for _, n := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			w := newWorld(b, testenv.Kafka(b))
			w.topic = w.newTopic(8)
			w.flood(n)
			b.Run("open", func(b *testing.B) { w.measureSummary(b, binary, n, 0) })
			client, err := w.Client()
			require.NoError(b, err)
			defer client.Close()
			_, err = testenv.MarkReplayed(b.Context(), client, w.topic)
			require.NoError(b, err)
			b.Run("replayed", func(b *testing.B) { w.measureSummary(b, binary, n, n/10*9) })
		})
	}
}

func (w *world) measureSummary(b *testing.B, binary string, n, replayed int) {
	var wall, cpu, peak float64
	for b.Loop() {
		cmd := exec.Command(os.Args[0], binary, "dlq", "summary", w.topic, "--state", "all", "--json")
		cmd.Env, cmd.Stderr = append(os.Environ(), roleEnv+"=measure"), os.Stderr
		out, err := cmd.Output()
		require.NoError(b, err)
		text, usage, _ := bytes.Cut(out, []byte("\n"))
		var summary dlq.Summary
		require.NoError(b, json.Unmarshal(text, &summary))
		require.EqualValues(b, n, summary.Letters)
		require.InDelta(b, replayed, summary.States.Replayed, 8)
		var seconds, cpuSeconds, kib float64
		_, err = fmt.Sscan(string(usage), &seconds, &cpuSeconds, &kib)
		require.NoError(b, err)
		wall, cpu, peak = wall+seconds, cpu+cpuSeconds, max(peak, kib/1024)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(wall/float64(b.N), "s/op")
	b.ReportMetric(cpu/float64(b.N), "cpu-s/op")
	b.ReportMetric(peak, "peak-MiB")
}

// flood writes n letters of 200 bytes, with nine headers each.
func (w *world) flood(n int) {
	client, err := w.Client()
	require.NoError(w.t, err)
	defer client.Close()
	const batch = 20_000
	for start := 0; start < n; start += batch {
		records := make([]*kgo.Record, 0, batch)
		for i := start; i < min(start+batch, n); i++ {
			message := fmt.Sprintf("price order %d: dial tcp 10.0.%d.7:5432: i/o timeout", i, i%256)
			if i%10 == 0 {
				message = "no customer named " + string(bytes.Map(func(r rune) rune { return r - '0' + 'k' }, fmt.Append(nil, i)))
			}
			r := w.letter([]string{"orders", "refunds", "payments"}[i%3], i, message)
			r.Value = fmt.Appendf(nil, `{"id":%10d,"note":"%173s"}`, i, "")
			records = append(records, r)
		}
		require.NoError(w.t, client.ProduceSync(w.t.Context(), records...).FirstErr())
	}
}
