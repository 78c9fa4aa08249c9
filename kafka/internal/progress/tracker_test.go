package progress

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/stream/ledger"
)

func trackerAt(from Commit) *Tracker { return NewTracker(Topic{}, from, true, math.MaxInt64) }

func recordsAt(epoch int32, offsets ...int64) (records []*kgo.Record) {
	for _, offset := range offsets {
		records = append(records, &kgo.Record{Offset: offset, LeaderEpoch: epoch})
	}
	return records
}

// Members fetch, finish keys in order, commit, rewind and crash at random.
func TestCrashesLoseNothingAndEndKeysOnTheirNewest(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var log []*kgo.Record
		var offset int64
		for _, key := range rapid.SliceOfN(rapid.ByteRange('a', 'e'), 1, 30).Draw(t, "keys") {
			offset += rapid.Int64Range(1, 2).Draw(t, "gap")
			log = append(log, &kgo.Record{Offset: offset, Key: []byte{key}})
		}
		var stored Commit
		finished, latest := map[int64]bool{}, map[byte]int64{}
		for lives := 4; lives >= 0; lives-- {
			tr, r := trackerAt(stored), new(Entry)
			unfetched := from(log, stored.Offset)
			var open []*kgo.Record
			for len(unfetched)+len(open) > 0 && (lives == 0 || rapid.IntRange(0, 25).Draw(t, "crash") > 0) {
				if rapid.IntRange(0, 12).Draw(t, "rewind") == 12 {
					unfetched, open = from(log, tr.Rewind().Offset), nil
				} else if len(open) == 0 || len(unfetched) > 0 && rapid.Bool().Draw(t, "fetch") {
					open, unfetched = append(open, tr.Admit(r, unfetched[:1:1])...), unfetched[1:]
				} else {
					key := rapid.SampledFrom(open).Draw(t, "finish").Key[0]
					i := slices.IndexFunc(open, func(r *kgo.Record) bool { return r.Key[0] == key })
					finished[open[i].Offset], latest[key] = true, open[i].Offset
					tr.Settle(r, open[i].Offset, true)
					open = slices.Delete(open, i, i+1)
				}
				if next, ok := tr.Pending(rapid.SampledFrom([]int{MaxMetadataBytes, 18}).Draw(t, "limit"), rapid.Bool().Draw(t, "last")); ok && rapid.Bool().Draw(t, "commit") {
					require.GreaterOrEqual(t, next.Offset, stored.Offset)
					stored = next
				}
			}
		}
		newest := map[byte]int64{}
		for _, r := range log {
			require.True(t, finished[r.Offset], "offset %d was lost", r.Offset)
			newest[r.Key[0]] = r.Offset
		}
		require.Equal(t, newest, latest)
	})
}

func TestLastCommitOfAReplay(t *testing.T) {
	for name, c := range map[string]struct {
		key      []byte
		ack      bool
		offset   int64
		expected []ledger.Range
	}{
		"nothing finished":      {key: []byte("k"), offset: 100, expected: goldenRanges},
		"a record with no key":  {ack: true, offset: 105, expected: goldenRanges[1:]},
		"a key that may return": {key: []byte("k"), ack: true, offset: 105},
	} {
		t.Run(name, func(t *testing.T) {
			tr, r, records := trackerAt(Commit{100, 7, goldenMetadata}), new(Entry), recordsAt(7, 100, 101, 102, 103, 104)
			records[0].Key = c.key
			tr.Admit(r, records)
			tr.Settle(r, 100, c.ack)
			_, early := tr.Pending(MaxMetadataBytes, false)
			assert.False(t, early)

			next, _ := tr.Pending(MaxMetadataBytes, true)
			saved, _ := decodeMetadata(next.Offset, next.Metadata)
			assert.Equal(t, c.offset, next.Offset)
			assert.Equal(t, c.expected, saved.ranges)
		})
	}
}

func TestReplayThatReachesPastTheBoundCommits(t *testing.T) {
	tr, r := trackerAt(Commit{100, 7, goldenMetadata}), new(Entry)
	tr.bound = 103
	tr.Admit(r, recordsAt(7, 100, 101, 102, 103))
	tr.Settle(r, 100, true)
	next, ok := tr.Pending(MaxMetadataBytes, false)
	saved, _ := decodeMetadata(next.Offset, next.Metadata)
	assert.True(t, ok)
	assert.EqualValues(t, 103, next.Offset)
	assert.Equal(t, savedRanges{7, []ledger.Range{{From: 104, To: 105}, {From: 106, To: 1000}}}, saved.savedRanges)
}

func TestGapsBetweenUnfinishedRecordsAreNotSaved(t *testing.T) {
	tr, r := trackerAt(Commit{}), new(Entry)
	tr.Admit(r, recordsAt(0, 0, 2, 4, 6))
	tr.Settle(r, 0, true)
	next, _ := tr.Pending(MaxMetadataBytes, false)
	assert.Equal(t, Commit{Offset: 2}, next)
}

func TestSavedRangesOfAnotherLogAreNotSkipped(t *testing.T) {
	assert.Len(t, trackerAt(Commit{100, 7, goldenMetadata}).Admit(new(Entry), recordsAt(7, 100, 101, 102)), 1)
	assert.Len(t, trackerAt(Commit{100, 7, goldenMetadata}).Admit(new(Entry), recordsAt(8, 100, 101, 102)), 3, "a new leader rewrote them")

	shorter := trackerAt(Commit{100, 7, goldenMetadata})
	shorter.Observe(103, 103)
	assert.Len(t, shorter.Admit(new(Entry), recordsAt(7, 100, 101, 102)), 3)
}

func TestAckOfATruncatedRecordDoesNotFinishItsSuccessor(t *testing.T) {
	tr, before, after := trackerAt(Commit{}), new(Entry), new(Entry)
	tr.Admit(before, recordsAt(1, 0, 1, 2, 3))
	tr.Admit(after, recordsAt(2, 2, 3))
	for offset := range int64(4) {
		tr.Settle(before, offset, true)
	}
	next, _ := tr.Pending(MaxMetadataBytes, false)
	assert.Equal(t, Commit{Offset: 2, Epoch: 2}, next)
}

func TestRecordsLeftForRedeliveryTakeBoundedMemory(t *testing.T) {
	tr := trackerAt(Commit{})
	for offset := range int64(3 * maxUnacked) {
		r := new(Entry)
		tr.Admit(r, recordsAt(0, offset))
		assert.True(t, tr.Settle(r, offset, offset%2 == 1))
	}
	assert.EqualValues(t, maxUnacked, tr.ledger.Pending())
	assert.Zero(t, tr.ledger.Head())
}

func from(log []*kgo.Record, offset int64) []*kgo.Record {
	return slices.DeleteFunc(slices.Clone(log), func(r *kgo.Record) bool { return r.Offset < offset })
}

func offsetsOf(records []*kgo.Record) (offsets []int64) {
	for _, r := range records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func TestRewindSkipsMoreRangesThanACommitHolds(t *testing.T) {
	tr, r := trackerAt(Commit{}), new(Entry)
	var log []*kgo.Record
	for offset := range int64(3 * maxRanges) {
		log = append(log, recordsAt(3, offset)...)
	}
	tr.Admit(r, slices.Clone(log))
	var unfinished []int64
	for _, record := range log {
		if tr.Settle(r, record.Offset, record.Offset%2 == 0); record.Offset%2 == 1 {
			unfinished = append(unfinished, record.Offset)
		}
	}
	require.Equal(t, kgo.EpochOffset{Offset: 1, Epoch: 3}, tr.Rewind())
	assert.Equal(t, unfinished, offsetsOf(tr.Admit(r, from(log, 1))))
}

func TestSecondRewindStillRepeatsTheNewestOfAKey(t *testing.T) {
	tr, r, log := trackerAt(Commit{}), new(Entry), recordsAt(0, 0, 1, 2, 3, 4)
	log[1].Key, log[3].Key = []byte("k"), []byte("k")
	tr.Admit(r, slices.Clone(log))
	for offset := range int64(5) {
		tr.Settle(r, offset, offset > 1)
	}
	tr.Rewind()
	tr.Admit(r, slices.Clone(log[:2]))
	tr.Settle(r, 1, true)
	tr.Rewind()
	assert.Equal(t, []int64{0, 3}, offsetsOf(tr.Admit(r, log)))
}
