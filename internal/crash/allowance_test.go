package crash_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStepThatKillsOnEveryMessageHasFewBlamed(t *testing.T) {
	for _, sizes := range [][]int{{100}, {100, 100, 100, 100}} {
		simulate(t, fmt.Sprint(len(sizes)), sizes, func(w *world) {
			for range 40 {
				_, _ = w.live(plain(func(p *process) step {
					return func(context.Context, int) error { p.die(); return nil }
				}))
			}
			blamed := slices.Compact(slices.Sorted(slices.Values(w.crashed)))
			assert.LessOrEqual(w, len(blamed), 3)
			require.NoError(w, w.restart(0, plain(killedBy())))
			w.requireBlamed(blamed...)
		})
	}
}

func TestMessagesThatGetThroughRenewTheAllowance(t *testing.T) {
	for name, test := range map[string]struct{ sizes, culprits []int }{
		"three at a time in a lone log": {[]int{20}, []int{0, 1, 2, 4, 5, 6}},
		"the first of each log":         {[]int{9, 9, 9, 9, 9}, []int{0, million, 2 * million, 3 * million, 4 * million}},
	} {
		simulate(t, name, test.sizes, func(w *world) {
			require.NoError(w, w.restart(5*len(test.culprits), func(p *process) ints {
				return p.read().Consume(p.handler(0, test.culprits...)).OnError(p.giveUp())
			}))
			w.requireBlamed(test.culprits...)
		})
	}
}
