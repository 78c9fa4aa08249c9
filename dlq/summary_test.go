package dlq

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/internal/seeded"
)

func TestErrorsThatDifferInIDsGroup(t *testing.T) {
	kinds := [][]string{
		{"order 1 has no price", "order -98.5 has no price", "order ORD-77 has no price", "order deadbeefcafe has no price",
			"order 6ba7b810-9dad-11d1-80b4-00c04fd430c8 has no price", "order abcdefab-abcd-abcd-abcd-abcdefabcdef has no price"},
		{"order 1 has no customer"},
		{"dial tcp 10.0.0.1:5432: timeout after 1.5s", "dial tcp 192.168.10.21:80: timeout after 900µs"},
		{"rows [1, 2, 3] at 2026-03-01T14:30:00Z", "rows [7] at 2026-03-02T01:00:00.123+02:00"},
		{`unknown field "a"`}, {`unknown field "b"`}, {""},
	}
	patterns := map[string]bool{}
	for _, kind := range kinds {
		patterns[string(appendPattern(nil, kind[0]))] = true
		for _, text := range kind {
			assert.Equal(t, appendPattern(nil, kind[0]), appendPattern(nil, text), text)
		}
	}
	assert.Len(t, patterns, len(kinds))
}

func TestSummary(t *testing.T) {
	f := newFixture(t)
	start := time.Now().Truncate(time.Hour).Add(-3 * time.Hour).UTC()
	for i, minutes := range []time.Duration{50, 0, 100, 1} {
		r := deadIn([]string{"a", "b"}[i/3], 0, "v", "x-failure-reason", "E", "x-error-message", fmt.Sprint("order ", i))
		r.Timestamp = start.Add(minutes * time.Minute)
		f.put(int32(i/2), r)
	}
	s, err := f.Summarize(t.Context(), Filter{})
	require.NoError(t, err)
	require.Len(t, s.Groups, 2)
	assert.Equal(t, []Group{
		{ID: s.Groups[0].ID, Reason: "E", System: "kafka", Source: "a", Letters: 3, Sample: "order 0", First: start, Last: start.Add(100 * time.Minute)},
		{ID: s.Groups[1].ID, Reason: "E", System: "kafka", Source: "b", Letters: 1, Sample: "order 3", First: start.Add(time.Minute), Last: start.Add(time.Minute)},
	}, s.Groups)
	require.Len(t, s.Histogram, 21)
	assert.Equal(t, Bucket{start, start.Add(5 * time.Minute), 2}, s.Histogram[0])
}

func TestGroupsAreBounded(t *testing.T) {
	s := summarizer{groups: map[string]*Group{}}
	word := func(i int) string { return strings.Map(func(r rune) rune { return r - '0' + 'k' }, fmt.Sprint(i)) }
	for i := range 5000 {
		_ = s.add(&Letter{Reason: "E", Error: word(i) + strings.Repeat("!", 5000)})
	}
	for i := range 5000 {
		_ = s.add(&Letter{Source: alo.Position{Topic: word(i)}})
	}
	summary := s.finish()
	require.Len(t, summary.Groups, 2*maxGroups)
	largest := summary.Groups[0]
	assert.Equal(t, []any{"E", true, int64(4000), maxSampleBytes}, []any{largest.Reason, largest.Mixed, largest.Letters, len(largest.Sample)})
	assert.EqualValues(t, 10000, summary.Letters)
	assert.EqualValues(t, 4001, summary.Ungrouped)
}

func TestEachBucketCountsItsOwnTimes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var h histogram
		seconds := rapid.SliceOfN(rapid.Int64Range(0, 1<<rapid.IntRange(1, 37).Draw(t, "bits")), 1, 50).Draw(t, "seconds")
		for _, s := range seconds {
			h.add(time.Unix(s, 0))
		}
		var total int64
		for _, b := range h.buckets() {
			var want int64
			for _, s := range seconds {
				if s >= b.Start.Unix() && s < b.End.Unix() {
					want++
				}
			}
			require.Equal(t, want, b.Letters)
			total += want
		}
		require.EqualValues(t, len(seconds), total)
	})
}
