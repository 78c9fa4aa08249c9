package crash

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This is stored data.
const goldenNotes = "01" + "0a0b0c0d" + "04" + "c002" + "d00f" + "a902a9020103" + "0707" + "0204"

var golden = Notes{Owner: 0x0a0b0c0d, Deaths: 4, Until: 320, Control: 2 * time.Second, Suspects: []Suspect{
	{ID: 297, Position: 297, Deaths: 1, Running: true, Decisive: true},
	{ID: 7, Position: 7, Deaths: 2, Convicted: true},
}}

func TestStoredNotesStillOpen(t *testing.T) {
	assert.Equal(t, goldenNotes, hex.EncodeToString(golden.Encode()))
	stored, _ := hex.DecodeString(goldenNotes)
	got, err := DecodeNotes(stored)
	require.NoError(t, err)
	assert.Equal(t, golden, got)

	_, err = DecodeNotes(stored[:len(stored)-1])
	assert.ErrorIs(t, err, errDamaged)
	_, err = DecodeNotes(append([]byte{2}, stored[1:]...))
	assert.ErrorContains(t, err, "unknown version 2")
	assert.Empty(t, Notes{}.Encode())
}

func TestOnlyAnotherProcessFindsADeath(t *testing.T) {
	assert.Equal(t, Notes{Deaths: 5, Until: 320, Control: 2 * time.Second, Suspects: []Suspect{
		{ID: 297, Position: 297, Deaths: 2, Convicted: true}, golden.Suspects[1],
	}}, golden.inheritedBy(1))
	assert.Equal(t, Notes{Deaths: 4, Until: 320, Control: 2 * time.Second, Suspects: []Suspect{
		{ID: 297, Position: 297, Deaths: 1}, golden.Suspects[1],
	}}, golden.inheritedBy(golden.Owner))
}

func FuzzNotes(f *testing.F) {
	f.Add(golden.Encode())
	f.Fuzz(func(t *testing.T, stored []byte) {
		n, err := DecodeNotes(stored)
		if err != nil {
			require.Zero(t, n)
			return
		}
		for _, n := range []Notes{n, n.inheritedBy(n.Owner)} {
			again, err := DecodeNotes(n.Encode())
			require.NoError(t, err)
			require.True(t, n.equal(again))
		}
	})
}
