package state_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
	"github.com/aloestream/aloe/stream/streamtest"
)

func words(text string) stream.Stream[string] {
	return stream.FromSeq(slices.Values(strings.Fields(text)))
}

func TestAggregateEmitsEachNewValue(t *testing.T) {
	s := counts(words("a b a"))
	for range 2 { // the source starts anew, and so does the state
		got, err := s.Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []string{"a=1", "b=1", "a=2"}, got)
	}
}

func TestStateBelongsToAPartitionAndOutlastsARun(t *testing.T) {
	source := streamtest.NewSource("a", "a")
	source.AddMessages(streamtest.Message[string]{Value: "a", Lane: 1})
	got, err := counts(source.Stream()).Collect(t.Context())
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"a=1", "a=2", "a=1"}, got)

	source.Add("a")
	got, err = counts(source.Stream()).Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"a=3"}, got)
	streamtest.AssertAcked(t, source)
}

func TestAFoldThatFailsLeavesNoTrace(t *testing.T) {
	failures := map[string]int{"flaky": 2, "bad": math.MaxInt, "panic": math.MaxInt}
	seen := state.Aggregate(words("a flaky bad panic b"), "seen", func(string) string { return "" },
		func(_ context.Context, seen map[string]int, word string) (map[string]int, error) {
			if seen == nil {
				seen = map[string]int{}
			}
			seen[word]++
			if failures[word]--; failures[word] < 0 {
				return seen, nil
			}
			if word == "panic" {
				panic(errBoom)
			}
			return seen, errBoom
		})
	got, err := seen.OnError(delegate.Retry(2), delegate.Skip()).Collect(t.Context(), quiet)
	require.NoError(t, err)
	require.Len(t, got, 3)
	assert.Equal(t, map[string]int{"a": 1}, got[0].Value, "an emitted value is not changed later")
	assert.Equal(t, map[string]int{"a": 1, "flaky": 1, "b": 1}, got[2].Value)
}

func TestALaterStepCannotChangeTheState(t *testing.T) {
	lists := state.Aggregate(words("a a"), "lists", itself, func(_ context.Context, list []int, _ string) ([]int, error) { return append(list, 1), nil })
	got, err := lists.Consume(func(_ context.Context, k state.Keyed[[]int]) error { k.Value[0]++; return nil }).Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []int{2, 1}, got[1].Value)
}

func TestWhatNoCheckpointCoveredIsFoldedOnce(t *testing.T) {
	for name, upset := range map[string]func(*testing.T, *streamtest.Source[string]){
		"abort":  func(t *testing.T, s *streamtest.Source[string]) { require.NoError(t, s.AbortCheckpoint(t.Context())) },
		"revoke": func(_ *testing.T, s *streamtest.Source[string]) { s.Revoke(0, time.Second); s.Assign(0) },
		"rewind": func(_ *testing.T, s *streamtest.Source[string]) { s.Rewind(0) },
		"fail":   func(_ *testing.T, s *streamtest.Source[string]) { s.Fail(errBoom) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				source := streamtest.NewOpenSource("a").WithCheckpoints()
				r := start(t, counts(source.Stream()).ResubscribeOnError("counts"))
				require.NoError(t, source.Checkpoint(t.Context()))
				source.Add("a", "b")
				assert.Equal(t, []string{"a=1", "a=2", "b=1"}, r.after(0))
				upset(t, source)
				assert.Equal(t, []string{"a=2", "b=1"}, r.after(time.Minute))
				r.stop()
			})
		})
	}
}

func TestAnEvictedFoldLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, release, last := streamtest.NewOpenSource("a", "stuck", "b"), make(chan struct{}), ""
		joined := state.Aggregate(source.Stream(), "joined", func(string) string { return "" }, func(_ context.Context, all, word string) (string, error) {
			if word == "stuck" {
				<-release
			}
			return all + word, nil
		}).Consume(func(_ context.Context, k state.Keyed[string]) error { last = k.Value; return nil }).OnError(delegate.Skip())
		supervisor, err := stream.NewSupervisor(stream.Define("joined", 0, func(context.Context, int, *stream.Setup) (stream.Pipeline, error) { return joined, nil }))
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- supervisor.Run(ctx, quiet) }()
		synctest.Wait()
		require.NoError(t, supervisor.Evict(ctx, "joined", alo.Position{Topic: streamtest.Topic, Offset: 1}))
		close(release)
		time.Sleep(time.Minute)
		stop()
		require.NoError(t, <-ended)
		assert.Equal(t, "ab", last)
	})
}

func TestAFoldCanDeleteItsKeyOrLeaveIt(t *testing.T) {
	source := streamtest.NewSource[string]()
	s := state.Aggregate(source.Stream(), "cart", func(string) string { return "cart" }, func(_ context.Context, n int, word string) (int, error) {
		return n + 1, map[string]error{"pay": state.ErrDelete, "look": state.ErrUnchanged}[word]
	})
	var all []state.Keyed[int]
	for _, run := range []string{"add look add", "pay", "add pay add", "add"} {
		source.Add(strings.Fields(run)...)
		got, err := s.Collect(t.Context())
		require.NoError(t, err)
		all = append(all, got...)
	}
	assert.Equal(t, []state.Keyed[int]{
		{"cart", 1, false}, {"cart", 2, false}, {"cart", 3, true}, {"cart", 1, false}, {"cart", 2, true}, {"cart", 1, false}, {"cart", 2, false},
	}, all)
	streamtest.AssertAcked(t, source)
}

func TestKeysExpireThroughRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("a", "b")
		s := counts(source.Stream(), state.ExpireAfter(time.Hour))
		r := start(t, s)
		r.after(40 * time.Minute)
		source.Add("a")
		r.after(0)
		r.stop()

		r = start(t, s)
		r.after(40 * time.Minute)
		source.Add("a", "b")
		assert.Equal(t, []string{"a=3", "b=1"}, r.after(0))
		r.stop()
	})
}

func TestExpiredKeysFreeTheirMemoryAndTheirRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource[string]()
		r := start(t, counts(source.Stream(), state.ExpireAfter(time.Minute), state.MaxBytes(2000)))
		for i := range 100 { // each lane is idle from then on
			source.AddMessages(streamtest.Message[string]{Value: strconv.Itoa(i), Lane: int32(i / 10)})
			require.Len(t, r.after(10*time.Second), 1)
		}
		r.stop()
	})
}

func TestDeduplicateDropsRepeatsWithinItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("a", "b", "a")
		r := start(t, state.Deduplicate(source.Stream(), "ids", itself, 6*time.Hour))
		assert.Equal(t, []string{"a", "b"}, r.after(5*time.Hour))
		source.Add("a")
		assert.Empty(t, r.after(2*time.Hour))
		source.Add("a", "a")
		assert.Equal(t, []string{"a"}, r.after(time.Second))
		streamtest.AssertAcked(t, source)
		r.stop()
	})
}

func TestDeduplicateTakesNoEmptyIDForARepeat(t *testing.T) {
	source, dead := streamtest.NewSource("", "a", ""), streamtest.NewEndpoint("dead")
	got, err := state.Deduplicate(source.Stream(), "ids", itself, time.Hour).
		OnError(delegate.MoveTo(dead).ApplyTo(delegate.Is(delegate.ErrBadData))).
		Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, got)
	assert.Len(t, dead.Sent(), 2)
}

func TestAFullStoreStopsTheStreamAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dead := streamtest.NewOpenSource("0", "0"), streamtest.NewEndpoint("dead")
		r := start(t, counts(source.Stream(), state.MaxBytes(1000)).OnError(delegate.Production(dead)).ResubscribeOnError("counts"))
		r.after(time.Second)
		for i := range 50 {
			source.Add(strconv.Itoa(i))
		}
		err := <-r.ended
		require.ErrorIs(t, err, state.ErrFull)
		assert.ErrorContains(t, err, "more than 1000 bytes")
		assert.Empty(t, dead.Sent())

		source.Close()
		_, err = counts(source.Stream(), state.MaxBytes(10)).Collect(t.Context())
		require.ErrorIs(t, err, state.ErrFull, "while it loads")
		assert.ErrorContains(t, err, `starting to read partition 0 of "`+streamtest.Topic+`": `)
		got, err := counts(source.Stream()).Collect(t.Context())
		require.NoError(t, err)
		assert.Len(t, got, 50)
		assert.Equal(t, "0=3", got[0])
	})
}

func TestAValueThatCannotBeStoredFailsItsRecord(t *testing.T) {
	var failures []error
	note := delegate.Skip().ApplyTo(delegate.Is(delegate.ErrBadData)).Publish(func(_ context.Context, f delegate.Failure) { failures = append(failures, f.Err) })
	texts := streamtest.NewSource("a", "\xff", "\ufffd", `\ufffd`, strings.Repeat("x", 1<<20))
	joined, err := state.Aggregate(texts.Stream(), "joined", func(string) string { return "" },
		func(_ context.Context, all, text string) (string, error) { return all + text, nil }).OnError(note).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, "a\ufffd\\ufffd", joined[len(joined)-1].Value)
	require.Len(t, failures, 2)
	assert.ErrorContains(t, failures[0], "not UTF-8")
	assert.ErrorIs(t, failures[1], state.ErrTooLarge)

	totals, err := state.Aggregate(streamtest.NewSource(1, math.NaN(), 2).Stream(), "totals", func(float64) string { return "\xff" },
		func(_ context.Context, total, n float64) (float64, error) { return total + n, nil }).OnError(note).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, state.Keyed[float64]{Key: "\xff", Value: 3}, totals[1])
}

func TestTheFoldsOfOneKeyNeverOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, failed := streamtest.NewSource(slices.Repeat([]string{"a", "b"}, 50)...), false
		slow := state.Aggregate(source.Stream().Concurrent(8), "counts", itself, func(_ context.Context, n int, word string) (int, error) {
			if time.Sleep(time.Millisecond); word == "a" && n == 3 && !failed {
				failed = true
				return 0, errBoom
			}
			return n + 1, nil
		}, state.Step(stream.Timeout(2*time.Millisecond)))
		got, err := slow.OnError(delegate.Retry(1).WithInterval(time.Second).ApplyTo(delegate.Is(errBoom))).Collect(t.Context(), quiet)
		require.NoError(t, err)
		last := map[string]int{}
		for _, k := range got {
			require.Equal(t, last[k.Key]+1, k.Value)
			last[k.Key] = k.Value
		}
		assert.Equal(t, map[string]int{"a": 50, "b": 50}, last)
	})
}

func TestMistakesAreRefusedBeforeAnythingIsConsumed(t *testing.T) {
	source := streamtest.NewSource("a")
	in, sales := source.Stream(), streamtest.NewSource(sale{}).Stream()
	for want, s := range map[string]stream.Stream[string]{
		"nowhere to keep store":  counts(stream.FromChannel(make(chan string))),
		"two operators use":      counts(counts(in)),
		"a name has":             state.Deduplicate(in, "my.store", itself, time.Hour),
		"nil function":           state.Deduplicate(in, "ids", nil, time.Hour),
		"keys expire, 0s":        state.Deduplicate(in, "ids", itself, 0),
		"MaxBytes, 0":            counts(in, state.MaxBytes(0)),
		"Size, 0s":               sums(sales, state.Windows{}),
		"negative":               sums(sales, state.Windows{Size: 1, Grace: -1}),
		"at most 25 years":       sums(sales, state.Windows{Size: math.MaxInt64}),
		"in no window":           sums(sales, state.Windows{Size: 1, Advance: 2}),
		"in 3600000 windows":     sums(sales, state.Windows{Size: time.Hour, Advance: time.Millisecond}),
		"ExpireAfter is not for": sums(sales, minutes, state.ExpireAfter(time.Hour)),
	} {
		err := s.Run(t.Context())
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, want)
	}
	assert.Zero(t, source.Elements()[0].Deliveries)
}

func TestAnElementOfSeveralPartitionsIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource("a")
		source.AddMessages(streamtest.Message[string]{Value: "b", Lane: 1})
		batches := stream.Batch(source.Stream().Sequential(), 2, time.Second)
		err := state.Aggregate(batches, "counts", func(b []string) string { return b[0] }, count[[]string]).OnError(delegate.Skip()).Run(t.Context(), quiet)
		assert.ErrorIs(t, err, stream.ErrConfig)
		assert.ErrorContains(t, err, "several partitions")
	})
}

func TestStoredStateOfAnotherKindIsRefused(t *testing.T) {
	source := streamtest.NewSource(sale{"a", 0, 1})
	require.NoError(t, sums(source.Stream(), minutes).Run(t.Context()))
	require.NoError(t, sums(source.Stream(), state.Windows{Size: time.Minute, Grace: time.Hour}).Run(t.Context()))
	assert.ErrorContains(t, sums(source.Stream(), state.Windows{Size: time.Hour}).Run(t.Context()), "holds windows of 1m0s that begin every 1m0s")

	source.Add(sale{"a", 0, 1})
	require.NoError(t, state.Aggregate(source.Stream(), "totals", shopOf, sum).Run(t.Context()))
	source.Add(sale{"a", 0, 1})
	err := state.Aggregate(source.Stream(), "totals", shopOf, func(context.Context, []string, sale) ([]string, error) { return nil, nil }).
		OnError(delegate.Skip()).Run(t.Context())
	assert.ErrorIs(t, err, stream.ErrConfig)
	assert.NotErrorIs(t, err, delegate.ErrBadData)
}

func TestAggregateKeepsTheLaws(t *testing.T) {
	key := func(n int) string { return fmt.Sprint(n % 3) }
	streamtest.CheckLaws(t, func(s stream.Stream[int]) stream.Stream[state.Keyed[[]int]] {
		return state.Aggregate(s, "inputs", key, func(ctx context.Context, seen []int, n int) ([]int, error) {
			if slices.Contains(seen, n) {
				t.Errorf("input %d is folded a second time", n)
			}
			return append(seen, n), streamtest.Fault(ctx)
		})
	}, streamtest.Laws[int, state.Keyed[[]int]]{Input: func(n int) int { return n }})
}
