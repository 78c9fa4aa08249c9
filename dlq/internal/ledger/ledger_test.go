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

// Enough changes fall on one block that its entries must be reused.
func TestATableAgreesWithAMap(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var table Table
		want := map[Place]letter.Status{}
		for i := range rapid.SampledFrom([]int{3, 30, 700}).Draw(t, "changes") {
			status := letter.Status{State: letter.State(rapid.IntRange(0, 2).Draw(t, "state")), Time: time.UnixMilli(int64(i)).UTC()}
			var changes Changes
			for _, offset := range rapid.SliceOfN(rapid.Int64Range(0, 300), 1, 4).Draw(t, "offsets") {
				at := Place{Offset: offset, Millis: offset % 7}
				changes.Add(status, &at)
				if status.State == letter.StateReplayed || status.State == letter.StateDismissed && want[at].State == letter.StateOpen {
					want[at] = status
				}
			}
			stored, err := Decode(changes.List[0].Encode(), true)
			require.NoError(t, err)
			table.Apply(stored, 0, 290)
		}
		for offset := range int64(301) {
			at := Place{Offset: offset, Millis: offset % 7}
			if offset >= 290 {
				delete(want, at)
			}
			require.Equal(t, want[at], table.Status(at), "offset %d", offset)
			require.Zero(t, table.Status(Place{Partition: 1, Offset: offset}))
		}
	})
}

func TestEachLetterOfABlockCanHaveItsOwnStatus(t *testing.T) {
	var table Table
	for i := range int64(3 * blockLetters) {
		status := letter.Status{State: letter.StateReplayed, Time: time.UnixMilli(i)}
		table.Apply(&Change{Status: status, Offsets: Offsets{{i % blockLetters, i % blockLetters}}}, 0, blockLetters)
	}
	for offset := range int64(blockLetters) {
		require.Equal(t, 2*blockLetters+offset, table.Status(Place{Offset: offset}).Time.UnixMilli())
	}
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
		new(Table).Apply(whole, 0, 1000)
	})
}
