package stream_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestLineageTellsTheElementsOfAMessageApart(t *testing.T) {
	describe := func(ctx context.Context) string {
		m, _ := alo.SourceOf(ctx)
		return fmt.Sprint(m.Offset, alo.LineageOf(ctx))
	}
	doubled := func(s ints) ints {
		return stream.FlatMap(s, func(_ context.Context, n int) ([]int, error) { return []int{n, n}, nil })
	}
	s := stream.Tee(streamtest.NewSource(1, 2).Stream(), doubled, func(s ints) ints { return s.OnAck(func(int) {}) })
	got, err := stream.MapBatches(s, 6, time.Hour, func(ctx context.Context, _ []int) (members []string, _ error) {
		assert.Equal(t, "0 {[0 0] 1}", describe(ctx))
		for _, member := range alo.MembersOf(ctx) {
			assert.Nil(t, alo.MembersOf(member))
			members = append(members, describe(member))
		}
		return members, nil
	}).Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"0 {[0 0] 0}", "0 {[0 1] 0}", "0 {[1] 0}", "1 {[0 0] 0}", "1 {[0 1] 0}", "1 {[1] 0}"}, got)
}
