//go:build unix

package chaos

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	ServeWorker()
	// The run waits for each worker in a goroutine, so this also finds a process left behind.
	goleak.VerifyTestMain(m)
}

// short returns a small run on the embedded cluster. A failed test shows the workers' logs.
func short(t *testing.T) Config {
	t.Parallel()
	c := Config{
		Seed: 1, Records: 7000, Faults: 6, Embedded: true, Session: time.Second, Work: time.Millisecond,
		DeliveryTimeout: patience, LogDir: t.TempDir(), Log: log.New(t.Output(), "", log.Ltime),
	}
	t.Cleanup(func() {
		files, _ := filepath.Glob(filepath.Join(c.LogDir, "*"))
		for _, file := range files {
			if content, _ := os.ReadFile(file); t.Failed() {
				t.Logf("%s:\n%s", filepath.Base(file), content)
			}
		}
	})
	return c
}

func TestShortRun(t *testing.T) {
	t.Parallel()
	for name, kip848 := range map[string]bool{"classic": false, "KIP-848": true} {
		t.Run(name, func(t *testing.T) {
			c := short(t)
			c.KIP848 = kip848
			result, err := Run(t.Context(), c)
			require.NoError(t, err)
			assert.Zero(t, result.Violations(), result.Report)
			assert.Equal(t, c.Records, result.Records)
			assert.Positive(t, result.Poison)
			assert.Equal(t, map[Kind]int{Kill: 1, Freeze: 1, Isolate: 1, Add: 1, Remove: 1, Cut: 1}, result.Faults)
		})
	}
}

func TestFaultsOfTheOutput(t *testing.T) {
	c := short(t)
	c.Only, c.Faults, c.DeliveryTimeout = []Kind{Revoke, Recreate, Outage}, 3, 2*time.Second
	result, err := Run(t.Context(), c)
	require.NoError(t, err)
	assert.Zero(t, result.Violations(), result.Report)
	assert.Equal(t, map[Kind]int{Revoke: 1, Recreate: 1, Outage: 1}, result.Faults)
}

func TestAFatalRecord(t *testing.T) {
	c := short(t)
	c.Only, c.Faults, c.Fatal, c.Records = []Kind{Kill}, 2, 1, 3000
	result, err := Run(t.Context(), c)
	require.NoError(t, err)
	assert.Zero(t, result.Violations(), result.Report)
	assert.Equal(t, 1, result.Fatal)
	assert.GreaterOrEqual(t, result.Deaths, 2)
}

func TestAnEarlyAckIsCaught(t *testing.T) {
	c := short(t)
	// The work would take minutes, and the workers are stopped once they have committed.
	c.EarlyAck, c.Faults, c.Work = true, 0, time.Second
	result, err := Run(t.Context(), c)
	require.NoError(t, err)
	assert.Positive(t, result.Lost)
	assert.Positive(t, result.Violations())
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestAnInterruptedRunEnds(t *testing.T) {
	c, interrupt := short(t), errors.New("interrupt")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	c.Log.SetOutput(writerFunc(func(line []byte) {
		if strings.Contains(string(line), string(Freeze)) {
			cancel(interrupt)
		}
	}))
	_, err := Run(ctx, c)
	assert.ErrorIs(t, err, interrupt)
}

func TestTooFewRecordsAreRefused(t *testing.T) {
	_, err := Run(t.Context(), Config{Records: 1000, Faults: 50})
	assert.ErrorContains(t, err, "50 faults in 1000 records")
}

func TestPlan(t *testing.T) {
	for seed := range uint64(100) {
		faults := plan(rand.New(rand.NewPCG(seed, 0)), 50, brokerCount, nil)
		require.Equal(t, faults, plan(rand.New(rand.NewPCG(seed, 0)), 50, brokerCount, nil))
		counts := map[Kind]int{}
		for _, f := range faults {
			counts[f.kind]++
			workers := firstWorkers + counts[Add] - counts[Remove]
			require.True(t, leastWorkers <= workers && workers <= mostWorkers, "%d workers", workers)
		}
		require.Len(t, faults, 50)
		require.Len(t, counts, 11, "every kind")
	}
}

func TestInputMix(t *testing.T) {
	f, counts := feeder{random: rand.New(rand.NewPCG(1, 1))}, map[string]int{}
	for ; f.fed < 20_000; f.fed++ {
		kind, number := parseValue(f.next().Value)
		require.Equal(t, f.fed, number)
		counts[kind]++
	}
	assert.InDelta(t, 200, counts["poison"], 50)
	assert.InDelta(t, 400, counts[failsOnce], 50)
	assert.InDelta(t, 20, counts[refused], 10)
}
