package progress

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/stream/broker"
)

// A record is delivered again if, and only if, no commit has covered it: through aborts, rewinds and
// new owners, and with little room in the metadata.
func TestAnExactTrackerRepeatsOnlyWhatWasNotCommitted(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		limit, topic := rapid.SampledFrom([]int{160, 180, MaxMetadataBytes}).Draw(t, "limit"), NewTopic("cluster", [16]byte{1})
		stored := topic.StartOf(0)
		tracker, next := NewExactTracker(topic, stored, true, math.MaxInt64), int64(0)
		var (
			committed, written = map[int64]bool{}, map[int64]bool{}
			open               []int64
		)
		isMarker := func(offset int64) bool { return offset%7 == 3 }
		restart := func(at int64) {
			for offset := range at {
				require.True(t, isMarker(offset) || committed[offset] || written[offset], "%d is passed over", offset)
			}
			next, open = at, nil
		}
		read := func(t *rapid.T) {
			var records []*kgo.Record
			var want []int64
			for range rapid.IntRange(1, 40).Draw(t, "records") {
				records = append(records, &kgo.Record{Offset: next, Key: []byte("k"), Attrs: kgo.NewRecordAttrs(kgo.RecordAttrsOpts{Control: isMarker(next)})})
				if !isMarker(next) && !committed[next] && !written[next] {
					want = append(want, next)
				}
				next++
			}
			var got []int64
			for _, r := range tracker.Admit(new(Entry), records) {
				got = append(got, r.Offset)
			}
			require.Equal(t, want, got)
			open = append(open, got...)
		}
		finish := func(t *rapid.T) {
			offsets := slices.DeleteFunc(slices.Clone(open), func(int64) bool { return rapid.Bool().Draw(t, "unfinished") })
			for len(offsets) > 0 {
				n := tracker.Fit(offsets, limit)
				if n == len(offsets) {
					break
				}
				offsets = offsets[:n]
			}
			for _, offset := range offsets {
				tracker.Settle(new(Entry), offset, true)
				written[offset] = true
			}
			open = slices.DeleteFunc(open, func(offset int64) bool { return written[offset] })
		}
		commit := func(*rapid.T) {
			c, ok := tracker.Pending(limit, false)
			if !ok && len(written) > 0 { // the transaction is aborted
				clear(written)
				restart(tracker.Restore().Offset)
			} else if ok {
				tracker.Confirm(c)
				for offset := range written {
					committed[offset] = true
				}
				stored, written = c, map[int64]bool{}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"read": read, "read more": read, "finish": finish, "finish more": finish, "commit": commit, "commit more": commit,
			"rewind": func(*rapid.T) { restart(tracker.Rewind().Offset) },
			"abort": func(*rapid.T) {
				clear(written)
				restart(tracker.Restore().Offset)
			},
			"hand over": func(*rapid.T) {
				clear(written)
				tracker = NewExactTracker(topic, stored, true, math.MaxInt64)
				restart(stored.Offset)
			},
		})
	})
}

func TestAnExactCommitKeepsExclusionsWhenTheNotesGiveWay(t *testing.T) {
	const limit, records = 600, 8000
	stored := orders.StartOf(0)
	for i := range int64(maxExcluded) {
		stored, _ = stored.Exclude(orders, records+200*i)
	}
	tracker := NewExactTracker(orders, stored, true, math.MaxInt64)
	var notes broker.CrashNotes
	for i := range int64(12) {
		notes.Suspects = append(notes.Suspects, broker.Suspect{ID: 1<<63 | uint64(i), Position: i, Deaths: 1})
	}
	tracker.SetCrashNotes(notes)
	var read []*kgo.Record
	for offset := range int64(records) {
		read = append(read, &kgo.Record{Offset: offset})
	}
	tracker.Admit(new(Entry), read)

	gaps, last := rand.New(rand.NewPCG(1, 2)), stored
	for offset := int64(1); tracker.Fit([]int64{offset}, limit) == 1; offset += 2 + gaps.Int64N(50) {
		tracker.Settle(new(Entry), offset, true)
		var whole bool
		last, whole = tracker.Pending(limit, false)
		require.True(t, whole, "what fits can be committed")
		require.Equal(t, stored.Excluded(), last.Excluded())
	}
	require.NotEqual(t, stored, last)
	require.Zero(t, last.CrashNotes(), "the notes have given way")
}
