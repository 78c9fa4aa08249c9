//go:build unix

package chaos

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// runExactlyOnce does a short run with one fault of each kind.
func runExactlyOnce(t *testing.T, c Config, kinds ...Kind) {
	c.ExactlyOnce, c.Only, c.Faults, c.Records = true, kinds, len(kinds), 1000*(len(kinds)+1)
	result, err := Run(t.Context(), c)
	require.NoError(t, err)
	assert.True(t, result.ExactlyOnce)
	assert.Zero(t, result.Violations(), result.Report)
	assert.Positive(t, result.Poison)
	assert.Zero(t, result.Sums.Violations(), result.Sums)
	assert.Equal(t, c.Windows, result.Sums.Windows > 0)
	assert.Len(t, result.Faults, len(kinds))
}

func TestExactlyOnce(t *testing.T) {
	t.Parallel()
	for name, kip848 := range map[string]bool{"classic": false, "KIP-848": true} {
		t.Run(name, func(t *testing.T) {
			c := short(t)
			c.KIP848 = kip848
			runExactlyOnce(t, c, Kill, Freeze, Cut, LoseCommits, LoseAnswers)
		})
	}
	t.Run("windows", func(t *testing.T) {
		c := short(t)
		c.Windows = true
		runExactlyOnce(t, c, Kill, Cut, LoseAnswers)
	})
	t.Run("faults of the output", func(t *testing.T) {
		c := short(t)
		c.Seed, c.DeliveryTimeout = 3, 2*time.Second // the outage comes first, so the others meet workers that have written
		runExactlyOnce(t, c, Revoke, Recreate, Outage)
	})
}

func TestPlanWithLostCommits(t *testing.T) {
	counts := map[Kind]int{}
	for _, f := range withLostCommits(plan(rand.New(rand.NewPCG(1, 0)), 200, brokerCount, []Kind{Kill, Cut})) {
		counts[f.kind]++
	}
	assert.Equal(t, map[Kind]int{Kill: 100, Cut: 50, LoseCommits: 25, LoseAnswers: 25}, counts)
}
