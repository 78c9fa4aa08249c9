package crash_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream"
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

// routed sends every third value through the second of two branches.
func routed(p *process, first, second step) ints {
	return stream.Route(p.read(), func(v int) int { return v % million % 3 / 2 },
		func(s ints) ints { return s.Consume(first) },
		func(s ints) ints { return s.Consume(p.handler(0)).Consume(second) },
	).OnError(p.giveUp())
}

func TestABranchThatKillsOnEveryMessageHasFewBlamed(t *testing.T) {
	for _, sizes := range [][]int{{100}, {100, 100, 100}} {
		simulate(t, fmt.Sprint(len(sizes)), sizes, func(w *world) {
			for range 40 {
				_, _ = w.live(func(p *process) ints {
					return routed(p, p.handler(0), func(context.Context, int) error { p.die(); return nil })
				})
			}
			blamed := slices.Compact(slices.Sorted(slices.Values(w.crashed)))
			assert.Len(w, blamed, 3)
			require.NoError(w, w.restart(0, func(p *process) ints { return routed(p, p.handler(0), p.handler(0)) }))
			w.requireBlamed(blamed...)
		})
	}
}

func TestMessagesThatGetThroughItsBranchRenewTheAllowance(t *testing.T) {
	simulate(t, "", []int{30}, func(w *world) {
		culprits := []int{2, 5, 8, 14, 17, 20}
		require.NoError(w, w.restart(5*len(culprits), func(p *process) ints { return routed(p, p.handler(0), p.handler(0, culprits...)) }))
		w.requireBlamed(culprits...)
	})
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
