package progress

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/broker"
)

func TestStoredExclusionsStillOpen(t *testing.T) {
	stored := Commit{Offset: 100, Metadata: seal(MetadataPrefix, 100, []byte{excludedTag, 3, 6, 0xff, 6})}
	assert.Equal(t, []int64{105, 1000}, stored.Excluded())
	assert.Equal(t, []int64{1000}, stored.Advance(orders, 105).Excluded())
}

func TestExclusionsAreBounded(t *testing.T) {
	c, ok := orders.StartOf(100), false
	for i := range int64(maxExcluded + 1) {
		c, ok = c.Exclude(orders, 1000-i)
		require.Equal(t, i < maxExcluded, ok)
	}
}

func TestAMoveKeepsTheCrashNotesThatStillApply(t *testing.T) {
	notes := broker.CrashNotes{Deaths: 4, Until: 132, Suspects: []broker.Suspect{{ID: 110, Position: 110, Deaths: 1}}}
	c := Commit{Offset: 100, Metadata: metadata{topic: orders, notes: notes.Encode()}.encode(100, MaxMetadataBytes)}
	assert.Equal(t, notes, c.Advance(orders, 110).CrashNotes())
	without, _ := c.Exclude(orders, 110)
	assert.Equal(t, broker.CrashNotes{Deaths: 4, Until: 132}, without.CrashNotes())
	assert.Zero(t, c.Advance(orders, 132).CrashNotes())
}
