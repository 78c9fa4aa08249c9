package streamtest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/streamtest"
)

func deliveries[T any](src *streamtest.Source[T]) (counts []int) {
	for _, e := range src.Elements() {
		counts = append(counts, e.Deliveries)
	}
	return counts
}

func TestMessagesSinceTheLastCheckpointComeAgain(t *testing.T) {
	type source = *streamtest.Source[string]
	for name, disrupt := range map[string]func(*testing.T, source){
		"abort":      func(t *testing.T, src source) { require.NoError(t, src.AbortCheckpoint(t.Context())) },
		"rewind":     func(_ *testing.T, src source) { src.Rewind(0) },
		"revocation": func(_ *testing.T, src source) { src.Revoke(0, time.Second); src.Assign(0) },
		"failure":    func(_ *testing.T, src source) { src.Fail(errBad) },
		"stop":       nil,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				src := streamtest.NewOpenSource("a").WithCheckpoints()
				pipeline := src.Stream().ResubscribeOnError("test")
				stop := start(t, pipeline)
				require.NoError(t, src.Checkpoint(t.Context()))
				src.Add("b")
				synctest.Wait()
				streamtest.AssertAcked(t, src, "a")
				assert.Equal(t, "element b (lane 0, offset 1) was processed, without a checkpoint", src.Elements()[1].String())

				if disrupt != nil {
					disrupt(t, src)
				} else {
					require.NoError(t, stop())
					stop = start(t, pipeline)
				}
				time.Sleep(time.Minute)
				assert.Equal(t, []int{1, 2}, deliveries(src))
				streamtest.AssertUnacked(t, src, "b")
				require.NoError(t, src.Checkpoint(t.Context()))
				streamtest.AssertAcked(t, src)
				require.NoError(t, stop())
			})
		})
	}
}

func TestCheckpointCoversOnlyTheGivenLanes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewOpenSource("a").WithCheckpoints()
		src.AddMessages(streamtest.Message[string]{Value: "b", Lane: 1})
		stop := start(t, src.Stream())
		require.EqualError(t, src.Checkpoint(t.Context(), 0, 7), "lane 7 is not assigned")
		require.NoError(t, src.Checkpoint(t.Context(), 1, 1))
		src.Revoke(1, time.Second)
		require.EqualError(t, src.AbortCheckpoint(t.Context(), 1), "lane 1 is not assigned")
		streamtest.AssertUnacked(t, src, "a")
		streamtest.AssertAcked(t, src, "b")
		require.NoError(t, stop())
	})
}

func TestCheckpointWaitsForALaneToOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewOpenSource("a").WithCheckpoints()
		sender := &unprepared{streamtest.NewSender[string]("out"), 2}
		sender.Delay(time.Minute)
		stop := start(t, stream.Send(src.Stream(), sender, func(v string) (string, error) { return v, nil }))

		src.Rewind(0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, src.Checkpoint(ctx), context.DeadlineExceeded, "the lane's send is still unconfirmed")
		require.ErrorIs(t, src.AbortCheckpoint(t.Context()), errBad, "the listener is asked to prepare")

		src.Assign(1)
		require.ErrorIs(t, src.Checkpoint(t.Context(), 1), errBad)
		time.Sleep(time.Hour)
		require.NoError(t, stop())
	})
}

func TestCheckpointNeedsARunningSourceThatMakesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		src := streamtest.NewOpenSource("a")
		require.ErrorContains(t, src.Checkpoint(t.Context()), "no stream is reading")
		stop := start(t, src.Stream())
		require.ErrorIs(t, src.AbortCheckpoint(t.Context()), stream.ErrConfig)
		require.NoError(t, stop())
	})
}

// unprepared is a sender that fails its first Prepare events.
type unprepared struct {
	*streamtest.Sender[string]
	failures int
}

func (s *unprepared) HandleLaneEvent(_ context.Context, event lane.Event) error {
	if _, ok := event.(lane.Prepare); ok && s.failures > 0 {
		s.failures--
		return errBad
	}
	return nil
}

func TestFiniteSourceEndsWithACheckpoint(t *testing.T) {
	run := func(failures int) (*streamtest.Source[string], error) {
		src, sender := streamtest.NewSource("a", "b").WithCheckpoints(), &unprepared{streamtest.NewSender[string]("out"), failures}
		return src, stream.Send(src.Stream(), sender, func(v string) (string, error) { return v, nil }).Run(t.Context(), quiet)
	}
	for failures := range 3 {
		src, err := run(failures)
		require.NoError(t, err)
		streamtest.AssertAcked(t, src)
		assert.Equal(t, []int{failures + 1, failures + 1}, deliveries(src))
	}
	src, err := run(1000)
	require.ErrorIs(t, err, errBad)
	streamtest.AssertUnacked(t, src)
}
