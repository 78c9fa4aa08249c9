package progress

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/stream/broker"
)

var someNotes = broker.CrashNotes{Owner: 7, Deaths: 3, Until: 132, Suspects: []broker.Suspect{{ID: 100, Position: 100, Running: true}}}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestNotesAreStoredOnlyByACommitThatHasThem(t *testing.T) {
	tracker := NewTracker(orders, orders.StartOf(100), true, math.MaxInt64)
	stored := tracker.SetCrashNotes(someNotes)
	tracker.Confirm(orders.StartOf(100))
	assert.False(t, isClosed(stored))

	c, ok := tracker.Pending(MaxMetadataBytes, false)
	require.True(t, ok)
	assert.Equal(t, someNotes, c.CrashNotes())
	tracker.Confirm(c)
	assert.True(t, isClosed(stored))
	_, ok = NewTracker(orders, c, true, math.MaxInt64).Pending(MaxMetadataBytes, false)
	assert.False(t, ok, "the next owner's commits keep them")
}

func TestANoteWhoseCommitWasNotAnsweredIsWithdrawn(t *testing.T) {
	tracker := NewTracker(orders, orders.StartOf(100), true, math.MaxInt64)
	tracker.SetCrashNotes(someNotes)
	tracker.Pending(MaxMetadataBytes, false)
	assert.False(t, isClosed(tracker.SetCrashNotes(broker.CrashNotes{})))
	c, ok := tracker.Pending(MaxMetadataBytes, false)
	assert.True(t, ok)
	assert.Equal(t, orders.StartOf(100), c)
}

func TestNotesJoinAFullCommitWhileNoProgressMayBeCommitted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ranges := savedRanges{7, scattered(100_000, func(int64) bool { return random.IntN(2) == 0 })}
	full := Commit{100, 7, metadata{topic: orders, savedRanges: ranges, chunks: true}.encode(100, MaxMetadataBytes)}
	tracker, entry := NewTracker(orders, full, true, math.MaxInt64), new(Entry)
	tracker.Admit(entry, []*kgo.Record{{Offset: 100, LeaderEpoch: 7}})
	tracker.ExpectChunks()
	tracker.Settle(entry, 100, true)
	_, ok := tracker.Pending(MaxMetadataBytes, false)
	require.False(t, ok)

	tracker.SetCrashNotes(someNotes)
	c, ok := tracker.Pending(MaxMetadataBytes, false)
	require.True(t, ok)
	before, _ := decodeMetadata(100, full.Metadata)
	after, _ := decodeMetadata(100, c.Metadata)
	assert.Equal(t, before.ranges, after.ranges)
	assert.Equal(t, someNotes, c.CrashNotes())
}

func TestManySuspectsHaveProgressCommittedWithinASkipList(t *testing.T) {
	tracker, entry := NewTracker(orders, Commit{100, 7, goldenTopic}, true, math.MaxInt64), new(Entry)
	tracker.Admit(entry, []*kgo.Record{{Offset: 100, LeaderEpoch: 7}})
	tracker.Settle(entry, 100, true)
	for _, c := range []struct{ suspects, offset int64 }{{1, 100}, {16, 101}} {
		tracker.SetCrashNotes(broker.CrashNotes{Suspects: make([]broker.Suspect, c.suspects)})
		commit, ok := tracker.Pending(MaxMetadataBytes, false)
		assert.True(t, ok)
		assert.Equal(t, c.offset, commit.Offset)
	}
}

func TestNobodyWaitsForNotesThatDoNotFit(t *testing.T) {
	tracker := NewTracker(orders, orders.StartOf(100), true, math.MaxInt64)
	stored := tracker.SetCrashNotes(someNotes)
	tracker.Pending(8, false)
	assert.True(t, isClosed(stored))
}
