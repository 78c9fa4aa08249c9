package progress

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream/ledger"
)

// These are stored data, for a commit of offset 100.
const (
	goldenMetadata = "aloe1:DgEEAf4GRNTNlw"
	goldenPlain    = "aloe2:AgQOBf8Giln7ZQ"
	goldenTopic    = "aloe2:ARTlxWmUAQIDAAAAAAAAAAAAAAAAAAIEDgX_Bsa9Gjw"
	goldenDeflated = "aloe2:ARTlxWmUAQIDAAAAAAAAAAAAAAAAAAMb7MAhAQAAAAKgbvD_XFfYoAEAAAAA7hYAAP__eYtQ0w"
)

var (
	goldenRanges = []ledger.Range{{From: 101, To: 105}, {From: 106, To: 1000}}
	orders       = NewTopic("cluster", [16]byte{1, 2, 3})
)

// scattered returns the finished ranges among n offsets from 100 on, the first of which is unfinished.
func scattered(n int64, unfinished func(i int64) bool) (ranges []ledger.Range) {
	for i := int64(1); i < n; i++ {
		switch last := len(ranges) - 1; {
		case unfinished(i):
		case last >= 0 && ranges[last].To == 100+i:
			ranges[last].To++
		default:
			ranges = append(ranges, ledger.Range{From: 100 + i, To: 101 + i})
		}
	}
	return ranges
}

func everyTenth(i int64) bool { return i%10 == 0 }

func TestStoredMetadataStillOpens(t *testing.T) {
	for text, want := range map[string]metadata{
		goldenMetadata: {savedRanges: savedRanges{7, goldenRanges}},
		goldenPlain:    {savedRanges: savedRanges{7, goldenRanges}},
		goldenTopic:    {topic: orders, savedRanges: savedRanges{7, goldenRanges}},
		goldenDeflated: {topic: orders, savedRanges: savedRanges{7, scattered(50_000, everyTenth)}},
	} {
		got, ok := decodeMetadata(100, text)
		assert.True(t, ok, text)
		assert.True(t, assert.ObjectsAreEqual(want, got), text)

		_, ok = decodeMetadata(101, text)
		assert.False(t, ok, "it belongs to another offset")
		for i := range len(text) {
			_, ok = decodeMetadata(100, text[:i])
			assert.False(t, ok, "cut at %d", i)
		}
	}
}

func TestMetadataFormat(t *testing.T) {
	m := metadata{savedRanges: savedRanges{7, goldenRanges}}
	assert.Equal(t, goldenPlain, m.encode(100, MaxMetadataBytes))
	m.topic = orders
	assert.Equal(t, goldenTopic, m.encode(100, MaxMetadataBytes))
	assert.Empty(t, m.encode(100, 10))
}

func TestUnknownSectionsArePassedOver(t *testing.T) {
	known, _ := unseal(MetadataPrefix, 100, goldenTopic)
	body := appendSection(append(appendSection(nil, 9, []byte("a note")), known...), 300, nil)
	got, ok := decodeMetadata(100, seal(MetadataPrefix, 100, body))
	assert.True(t, ok)
	assert.Equal(t, metadata{topic: orders, savedRanges: savedRanges{7, goldenRanges}}, got)
}

// docs/guarantees.md states these numbers.
func TestHowManyOffsetsACommitDescribes(t *testing.T) {
	reach := func(unfinished func(int64) bool) int64 {
		ranges := scattered(400_000, unfinished)
		text := metadata{topic: orders, savedRanges: savedRanges{7, ranges}}.encode(100, MaxMetadataBytes)
		got, ok := decodeMetadata(100, text)
		require.True(t, ok)
		require.True(t, slices.Equal(ranges[:len(got.ranges)], got.ranges))
		return got.ranges[len(got.ranges)-1].To - 100
	}
	assert.EqualValues(t, 10*maxRanges, reach(everyTenth))
	for share, least := range map[float64]int64{0.01: 250_000, 0.1: 50_000, 0.3: 20_000, 0.5: 20_000, 0.7: 20_000, 0.9: 20_000, 0.99: 20_000} {
		random := rand.New(rand.NewPCG(1, 2))
		got := reach(func(int64) bool { return random.Float64() < share })
		t.Logf("%v unfinished: %d offsets", share, got)
		assert.GreaterOrEqual(t, got, least, "with %v of them unfinished", share)
	}
}

func TestOnlyANewTopicOfTheSameClusterReplacesOne(t *testing.T) {
	assert.True(t, NewTopic("cluster", [16]byte{4}).Replaces(orders))
	assert.False(t, orders.Replaces(orders))
	assert.False(t, NewTopic("mirror", [16]byte{4}).Replaces(orders))
	assert.False(t, NewTopic("cluster", [16]byte{}).Replaces(orders))
	assert.False(t, orders.Replaces(Commit{100, 7, goldenMetadata}.Topic()))
}

func FuzzMetadata(f *testing.F) {
	f.Add(int64(100), goldenMetadata, []byte{14, 1, 4, 1, 0xfe, 6})
	f.Add(int64(math.MaxInt64-1), "consumer-1", []byte{0, 1, 1})
	for _, text := range []string{goldenTopic, goldenDeflated} {
		body, _ := unseal(MetadataPrefix, 100, text)
		f.Add(int64(100), text, body)
	}
	f.Fuzz(func(t *testing.T, offset int64, text string, body []byte) {
		body = slices.Clip(body)
		for _, text := range []string{
			text, seal(version1Prefix, offset, body), seal(MetadataPrefix, offset, body),
			seal(MetadataPrefix, offset, appendSection(nil, rangesTag, body)), seal(MetadataPrefix, offset, appendSection(nil, excludedTag, body)),
		} {
			m, ok := decodeMetadata(offset, text)
			if !ok {
				require.Zero(t, m)
				continue
			}
			end := offset
			for _, r := range m.ranges {
				require.True(t, end < r.From && r.From < r.To)
				end = r.To
			}
			again, _ := decodeMetadata(offset, m.encode(offset, MaxMetadataBytes))
			require.Equal(t, m.topic.ID(), again.topic.ID())
			require.True(t, slices.Equal(m.ranges[:len(again.ranges)], again.ranges))
			require.Equal(t, len(m.ranges) > 0, len(again.ranges) > 0)
		}
	})
}
