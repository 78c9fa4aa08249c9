package dlq

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGroupSelectsExactlyItsLetters(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, _ string) {
		failed := func(source, value, message string) { f.put(0, deadIn(source, 0, value, "x-error-message", message)) }
		failed("orders", "a", "timeout after 5s")
		failed("orders", "b", "timeout after 30s")
		failed("orders", "c", "timeout after 5s, twice")
		failed("refunds", "d", "timeout after 5s")
		summary, err := f.Summarize(t.Context(), Filter{})
		require.NoError(t, err)
		var selected [][]string
		for _, g := range summary.Groups {
			selected = append(selected, f.list(Filter{Scope: Scope{Group: g.ID}}))
		}
		assert.Equal(t, [][]string{{"a", "b"}, {"c"}, {"d"}}, selected)
	})
}

func TestAPinnedFilterLeavesOutLaterArrivals(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, source string) {
		f.put(0, deadIn(source, 0, "seen"))
		pinned, err := f.Pin(t.Context(), Filter{})
		require.NoError(t, err)
		f.put(0, deadIn(source, 0, "later"))
		f.put(1, deadIn(source, 0, "elsewhere"))
		f.send(Replay{Filter: pinned})
		assert.Equal(t, []string{"seen"}, f.values(source))
	})
}

func TestThePinnedAgesStandStill(t *testing.T) {
	inVirtualTime(t, func(f *fixture, _ string) {
		f.put(0, record("old"))
		time.Sleep(2 * time.Hour)
		f.put(0, record("young"))
		older := Filter{Until: Moment{Ago: time.Hour}}
		pinned, err := f.Pin(f.t.Context(), older)
		require.NoError(f.t, err)
		time.Sleep(2 * time.Hour)
		assert.Equal(f.t, []string{"old", "young"}, f.list(older))
		assert.Equal(f.t, []string{"old"}, f.list(pinned))
	})
}

func TestAPinnedFilterLeavesOutLaterDismissals(t *testing.T) {
	inVirtualTime(t, func(f *fixture, source string) {
		dismiss := func(value string) {
			_, err := f.Dismiss(f.t.Context(), Dismissal{Filter: Filter{Value: value}})
			require.NoError(f.t, err)
		}
		f.put(0, deadIn(source, 0, "seen"), deadIn(source, 0, "refunded"))
		dismiss("seen")
		pinned, err := f.Pin(f.t.Context(), Filter{State: StateDismissed})
		require.NoError(f.t, err)
		time.Sleep(time.Second)
		dismiss("refunded")
		f.send(Replay{Filter: pinned})
		assert.Equal(f.t, []string{"seen"}, f.values(source))
	})
}
