package counter

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

var quiet = stream.WithLogger(slog.New(slog.DiscardHandler))

func TestCountsStayExactAcrossARevocationAndAnAbort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, store := streamtest.NewOpenSource("tea", "tea").WithCheckpoints(), new(Store)
		ended := make(chan error)
		go func() { ended <- Count(source.Stream(), store).Run(t.Context()) }()
		synctest.Wait()
		require.NoError(t, source.Checkpoint(t.Context()))

		source.Add("tea", "coffee")
		synctest.Wait()
		source.Revoke(0, time.Second)
		source.Assign(0)
		synctest.Wait()
		require.NoError(t, source.AbortCheckpoint(t.Context()))
		assert.Equal(t, map[string]int{"tea": 2}, store.Counts(0))

		source.Close()
		require.NoError(t, <-ended)
		assert.Equal(t, map[string]int{"tea": 3, "coffee": 1}, store.Counts(0))
		assert.Equal(t, 3, source.Elements()[3].Deliveries)
	})
}

func TestANewOwnerResolvesWhatWasLeftPrepared(t *testing.T) {
	for name, saved := range map[string]bool{"the position was saved": true, "it was not": false} {
		t.Run(name, func(t *testing.T) {
			source := streamtest.NewSource("tea", "tea").WithCheckpoints()
			if saved {
				require.NoError(t, source.Stream().Run(t.Context()))
			}
			store := &Store{prepared: map[int32]state{0: {map[string]int{"tea": 2}, 2}}, committed: map[int32]state{}}
			source.Add("tea")
			require.NoError(t, Count(source.Stream(), store).Run(t.Context()))
			assert.Equal(t, map[string]int{"tea": 3}, store.Counts(0))
		})
	}
}

const partitions = 3

// action is something that happens to a running counter. Actions do not wait for each other.
type action struct {
	Kind      string
	After     time.Duration // since the one before
	Partition int32
	Key       string
	Timeout   time.Duration
}

var actions = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) action {
	durations := rapid.SampledFrom([]time.Duration{0, 5 * time.Millisecond, 10 * time.Millisecond, time.Second})
	kinds := []string{"add", "checkpoint", "add", "abort", "add", "revoke", "rewind", "stop", "fail"}
	return action{
		Kind:      rapid.SampledFrom(kinds).Draw(t, "kind"),
		After:     durations.Draw(t, "after"),
		Partition: rapid.Int32Range(0, partitions-1).Draw(t, "partition"),
		Key:       rapid.SampledFrom([]string{"tea", "coffee", "milk"}).Draw(t, "key"),
		Timeout:   durations.Draw(t, "timeout"),
	}
}), 20, 80)

func TestCountsStayExactThroughRandomDisruptions(t *testing.T) {
	seeded.Check(t, func(rt *rapid.T) {
		script, grace := actions.Draw(rt, "actions"), rapid.SampledFrom([]time.Duration{0, time.Second}).Draw(rt, "grace")
		rapid.SyncTest(rt, func(rt *rapid.T) {
			source, store := streamtest.NewOpenSource[string]().WithCheckpoints(), new(Store)
			counting := Count(source.Stream(), store).Consume(func(context.Context, Total) error {
				time.Sleep(5 * time.Millisecond)
				return nil
			})
			play(script, source, func(ctx context.Context) { _ = counting.Run(ctx, quiet, stream.WithGrace(grace)) })

			source.Close()
			require.NoError(rt, counting.Run(context.Background(), quiet))
			streamtest.AssertAcked(rt, source)
			want := [partitions]map[string]int{{}, {}, {}}
			for _, e := range source.Elements() {
				want[e.Lane][e.Value]++
			}
			for partition, counts := range want {
				assert.Equal(rt, counts, store.Counts(int32(partition)), "partition %d", partition)
			}
		})
	})
}

// play calls run again whenever it returns, until the script has been played.
func play(script []action, source *streamtest.Source[string], run func(context.Context)) {
	var running, acting sync.WaitGroup
	all, stopAll := context.WithCancel(context.Background())
	stops := make(chan struct{}, 1)
	running.Go(func() {
		for all.Err() == nil {
			ctx, stop := context.WithCancel(all)
			running.Go(func() {
				select {
				case <-stops:
					stop()
				case <-ctx.Done():
				}
			})
			run(ctx)
			stop()
		}
	})
	for _, a := range script {
		time.Sleep(a.After)
		acting.Go(func() { a.do(source, stops) })
	}
	acting.Wait()
	stopAll()
	running.Wait()
}

func (a action) do(source *streamtest.Source[string], stops chan<- struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), a.Timeout+time.Millisecond)
	defer cancel()
	switch a.Kind {
	case "add":
		source.AddMessages(streamtest.Message[string]{Value: a.Key, Lane: a.Partition}, streamtest.Message[string]{Value: "tea", Lane: a.Partition})
	case "checkpoint":
		_ = source.Checkpoint(ctx) // Another action may abort it.
	case "abort":
		_ = source.AbortCheckpoint(ctx, a.Partition)
	case "revoke":
		source.Revoke(a.Partition, a.Timeout)
		source.Assign(a.Partition)
	case "rewind":
		source.Rewind(a.Partition)
	case "stop":
		stops <- struct{}{}
	case "fail":
		source.Fail(errors.New("the connection is lost"))
	}
}
