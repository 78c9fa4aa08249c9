package stream_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestMaxBytes(t *testing.T) {
	limit := stream.MaxBytes(10, func(v int) int {
		if v == 99 {
			panic("unmeasurable")
		}
		return v
	})
	bubble(t, "a batch is passed on before it would exceed the limit", func(t *testing.T) {
		source := streamtest.NewSource(4, 5, 2, 8, 30, 1, 99, 0, 0, 0, 0, 3)
		batches, err := stream.Batch(source.Stream(), 4, time.Hour, limit).OnError(delegate.Skip()).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, [][]int{{4, 5}, {2, 8}, {30}, {1, 0, 0, 0}, {0, 3}}, batches)
		streamtest.AssertOutcome(t, source, alo.Skipped, 99)
	})
	bubble(t, "a late batch leaves none of its bytes to the next", func(t *testing.T) {
		source, batches := streamtest.NewOpenSource(9), new(journal[[]int])
		running := start(t, stream.ConsumeBatches(source.Stream(), 100, time.Second, batches.note, limit))
		pass(time.Second)
		source.Add(1, 2, 7)
		pass(time.Millisecond)
		assert.Equal(t, [][]int{{9}, {1, 2, 7}}, batches.all())
		_, err := running.stop()
		assert.NoError(t, err)
	})
	for want, s := range map[string]stream.Pipeline{
		"needs a func(int) int": stream.Batch(fromSeq(1), 1, time.Second, stream.MaxBytes(1, func(string) int { return 0 })),
		"is not positive":       stream.Batch(fromSeq(1), 1, time.Second, stream.MaxBytes(0, func(int) int { return 0 })),
		"only for a batch":      fromSeq(1).Consume(rejectOne, limit),
	} {
		err := s.Run(t.Context(), quiet)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
}
