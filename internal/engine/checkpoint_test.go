package engine_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

func saveIn(d time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(d); return nil }
}

func TestACommitIsNotCutShortByTheSourcesDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		committed := false
		err := scripted(func(ctx context.Context, out outlet) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.NoError(t, out.Checkpoint(ctx, saveIn(900*time.Millisecond), open(out, 1)))
		}).OnLaneEvent(func(ctx context.Context, event lane.Event) error {
			if _, ok := event.(lane.Commit); ok {
				time.Sleep(time.Second)
				committed = ctx.Err() == nil
			}
			return nil
		}).Run(t.Context(), quiet)
		require.NoError(t, err)
		assert.True(t, committed)
	})
}

func TestALaneDoesNotEndInTheMiddleOfACheckpoint(t *testing.T) {
	for name, end := range map[string]func(outlet, *broker.Lane[int]){
		"rewind": func(_ outlet, l *broker.Lane[int]) { l.Rewind() },
		"revoke": func(out outlet, l *broker.Lane[int]) { out.Revoke(time.Minute, l) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var events []string
				err := scripted(func(ctx context.Context, out outlet) {
					l := open(out, 1)
					time.AfterFunc(time.Second, func() { end(out, l) })
					assert.NoError(t, out.Checkpoint(ctx, saveIn(2*time.Second), l))
					synctest.Wait()
				}).OnLaneEvent(func(_ context.Context, event lane.Event) error {
					events = append(events, fmt.Sprintf("%T", event))
					return nil
				}).Run(t.Context(), quiet)
				require.NoError(t, err)
				assert.Equal(t, []string{"lane.Opened", "lane.Prepare", "lane.Commit", "lane.Flush", "lane.Closed"}, events[:5])
			})
		})
	}
}

func TestNoCheckpointFollowsOneThatAStopHasAborted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		err := scripted(func(ctx context.Context, out outlet) {
			l := open(out, 1, 2)
			assert.ErrorIs(t, out.Checkpoint(ctx, func(ctx context.Context) error { stop(); return ctx.Err() }, l), context.Canceled)
			assert.ErrorContains(t, out.Checkpoint(context.WithoutCancel(ctx), saveIn(0), l), "aborted")
		}).Run(ctx, quiet)
		assert.NoError(t, err)
	})
}

func TestACheckpointDoesNotWaitForAnotherLanesKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scripted(func(ctx context.Context, out outlet) {
			first, _, began := open(out, 1), open(out, 2), time.Now()
			assert.NoError(t, out.Checkpoint(ctx, saveIn(0), first))
			assert.Zero(t, time.Since(began))
		})
		s = stream.ConcurrentByKey(s, 4, itself).Consume(func(_ context.Context, v int) error {
			time.Sleep(time.Duration(v-1) * time.Minute)
			return nil
		})
		assert.NoError(t, stream.Batch(s, 100, time.Hour).Run(t.Context(), quiet))
	})
}
