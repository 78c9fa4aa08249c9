package dlq

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/stream"
)

// pages returns the values of all the pages of a filter.
func (f *fixture) pages(filter Filter, n int) (pages [][]string) {
	for {
		page, err := f.Newest(f.t.Context(), filter, n)
		require.NoError(f.t, err)
		var values []string
		for _, l := range page.Letters {
			values = append(values, string(l.Value))
		}
		if pages = append(pages, values); page.Older == nil {
			return pages
		}
		filter.Scope.Ends, err = ParseEnds(page.Older.String())
		require.NoError(f.t, err)
	}
}

func TestPagesGoBackThroughAllPartitionsByTime(t *testing.T) {
	f := newFixture(t)
	start := time.Now().Add(-time.Hour)
	for partition, minutes := range [][]int{{1, 4, 9, 5, 6}, {2, 3, 7, 8}} { // the clock of 9 ran ahead
		for _, minute := range minutes {
			r := record(fmt.Sprint(minute))
			r.Timestamp = start.Add(time.Duration(minute) * time.Minute)
			f.put(int32(partition), r)
		}
	}
	assert.Equal(t, [][]string{{"8", "7", "6", "5"}, {"9", "4", "3", "2"}, {"1"}}, f.pages(Filter{}, 4))
	for n := 1; n <= 10; n++ {
		pages := f.pages(Filter{}, n)
		assert.Equal(t, strings.Fields("8 7 6 5 9 4 3 2 1"), slices.Concat(pages...))
		assert.Len(t, pages, (9+n-1)/n)
	}
	_, err := f.Newest(t.Context(), Filter{}, 0)
	assert.ErrorIs(t, err, stream.ErrConfig)
}

func TestAPageReadsOnlyAsFarBackAsItMust(t *testing.T) {
	inEachStore(t, func(t *testing.T, f *fixture, _ string) {
		records := make([]*kafka.Record, 1000)
		for i := range records {
			records[i] = record(fmt.Sprintf("<%d>", i))
		}
		f.put(0, records...)
		f.dismiss(Dismissal{Filter: Filter{FromOffset: 998}})
		var read int64
		f.OnProgress = func(done, _ int64) { read = max(read, done) }
		page, err := f.Newest(t.Context(), Filter{}, 2)
		require.NoError(t, err)
		assert.Equal(t, []ID{{0, 997}, {0, 996}}, idsOf(page.Letters))
		assert.Less(t, read, int64(50))

		assert.Equal(t, [][]string{{"<999>", "<998>"}}, f.pages(Filter{State: StateDismissed}, 2))
		assert.Equal(t, [][]string{{"<977>", "<877>", "<777>", "<677>"}, {"<577>", "<477>", "<377>", "<277>"}, {"<177>", "<77>"}}, f.pages(Filter{Value: "77>"}, 4))
		assert.Equal(t, [][]string{nil}, f.pages(Filter{Value: "none"}, 2))
		assert.EqualValues(t, 1000, read)
	})
}
