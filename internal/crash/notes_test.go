package crash

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This is stored data.
const goldenNotes = "01" + "0a0b0c0d" + "04" + "c002" + "d00f" + "01" + "09080706" + "a902a902010b" + "07070234"

var golden = Notes{
	Owner: 0x0a0b0c0d, Deaths: 4, Until: 320, Control: 2 * time.Second, Convictions: 1, dead: [maxDead]uint32{9, 8, 7, 6},
	Suspects: []Suspect{
		{ID: 297, Position: 297, Deaths: 1, Running: true, Decisive: true, diedWith: [maxDead]bool{0: true}},
		{ID: 7, Position: 7, Deaths: 2, Convicted: true, diedWith: [maxDead]bool{1: true, 2: true}},
	},
}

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

func TestALivingProcessIsNotCountedAsDead(t *testing.T) {
	for name, test := range map[string]struct {
		process             uint32
		deaths, convictions int
		suspectDeaths       [2]int
		convicted           [2]bool
	}{
		"a new one":                       {1, 5, 2, [2]int{2, 2}, [2]bool{true, true}},
		"the last owner":                  {golden.Owner, 4, 1, [2]int{1, 2}, [2]bool{false, true}},
		"one that ran the first suspect":  {9, 4, 1, [2]int{1, 2}, [2]bool{false, true}},
		"one that ran the second suspect": {8, 4, 1, [2]int{2, 1}, [2]bool{true, false}},
	} {
		n := golden.inheritedBy(test.process)
		assert.Equal(t, n, n.inheritedBy(test.process), "%s takes a death back once", name)
		assert.Equal(t, test.deaths, n.Deaths, name)
		assert.Equal(t, test.convictions, n.Convictions, name)
		for i, s := range n.Suspects {
			assert.Equal(t, test.suspectDeaths[i], s.Deaths, name)
			assert.Equal(t, test.convicted[i], s.Convicted, name)
			assert.False(t, s.Running || s.Decisive, name)
		}
	}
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
