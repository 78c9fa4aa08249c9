package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/dlq/letter"
	"github.com/aloestream/aloe/internal/seeded"
)

// The letters lie on both sides of the end of a block.
func TestATableAgreesWithAMap(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		const base = blockLetters - 20
		var table Table
		want := map[Place]letter.Status{}
		for i := range rapid.SampledFrom([]int{3, 30}).Draw(t, "changes") {
			status := letter.Status{State: letter.State(rapid.IntRange(0, 2).Draw(t, "state")), Time: time.UnixMilli(int64(i)).UTC()}
			var changes Changes
			var offsets []int64
			for _, first := range rapid.SliceOfN(rapid.Int64Range(base, base+40), 1, 4).Draw(t, "firsts") {
				for n := range rapid.Int64Range(1, 9).Draw(t, "letters") {
					offsets = append(offsets, first+n)
				}
			}
			for _, offset := range offsets {
				at := Place{Offset: offset, Millis: offset % 7}
				changes.Add(status, &at)
				if status.State == letter.StateReplayed || status.State == letter.StateDismissed && want[at].State == letter.StateOpen {
					want[at] = status
				}
			}
			stored, err := Decode(changes.List[0].Encode(), true)
			require.NoError(t, err)
			table.Apply(stored, base+2, base+45)
			table.Status(Place{Offset: offsets[0]}) // What this unpacks must not go stale.
		}
		for offset := int64(base); offset < base+50; offset++ {
			at := Place{Offset: offset, Millis: offset % 7}
			if offset < base+2 || offset >= base+45 {
				delete(want, at)
			}
			require.Equal(t, want[at], table.Status(at), "offset %d", offset)
		}
		require.Zero(t, table.Status(Place{Partition: 1, Offset: blockLetters}))
	})
}

// The worst case is replays whose filters take the letters in turn, each in batches of 100.
func TestATableTakesAboutAByteALetter(t *testing.T) {
	const letters, filters, batch = 120_000, 3, 100
	var table Table
	for start := int64(0); start < letters; start += filters * batch {
		for filter := range int64(filters) {
			var changes Changes
			status := letter.Status{State: letter.StateReplayed, Time: time.UnixMilli(1772375400000 + start)}
			for i := range int64(batch) {
				changes.Add(status, &Place{Offset: start + filters*i + filter, Millis: 1772375400000})
			}
			table.Apply(changes.List[0], 0, letters)
		}
	}
	size := 0
	for _, packed := range table.blocks {
		size += cap(packed)
	}
	assert.Less(t, size, letters*3/2)
	assert.Equal(t, letter.StateReplayed, table.Status(Place{Offset: letters - 1, Millis: 1772375400000}).State)
}

func TestAnUnknownTimeStaysZero(t *testing.T) {
	var table Table
	table.Apply(&Change{Status: letter.Status{State: letter.StateReplayed}, Offsets: Offsets{{0, 0}}}, 0, 1)
	assert.Equal(t, letter.Status{State: letter.StateReplayed}, table.Status(Place{}))
}

func TestJunkIsRefused(t *testing.T) {
	for _, text := range []string{
		``, `{}`, `[1]`, `{"aloe_state":2}`, `{"aloe_state":1,"state":"all"}`, `{"aloe_state":1,"state":"lost"}`, `{"aloe_state":1,"fingerprints":"AAAA"}`,
		`{"aloe_state":1,"offsets":"5-4"}`, `{"aloe_state":1,"offsets":"-4"}`, `{"aloe_state":1,"offsets":"0-9223372036854775807"}`,
	} {
		_, err := Decode([]byte(text), true)
		assert.Error(t, err, text)
	}
}

// A change reads the same with its fingerprints and without, wherever they are.
func FuzzDecode(f *testing.F) {
	f.Add(`{"aloe_state":1,"state":"replayed","note":",\"fingerprints\":\"","offsets":"0-9,11","times":[1,2],"fingerprints":"AAAAAAAAAAAAAAAA"}`)
	f.Add(`{"aloe_state":1,"fingerprints":"AAAAAAAAAAAAAAAA","state":"dismissed","offsets":"9223372036854775807"}`)
	f.Add(`{"aloe_state":1,"other":{"a":1,"fingerprints":""}}`)
	f.Fuzz(func(t *testing.T, text string) {
		whole, err := Decode([]byte(text), true)
		if err != nil {
			return
		}
		cut, err := Decode([]byte(text), false)
		require.NoError(t, err)
		whole.Fingerprints, cut.Fingerprints = nil, nil
		require.Equal(t, whole, cut)
		var table Table
		table.Apply(whole, 0, 5000)
		table.Status(Place{Partition: whole.Partition})
	})
}
