package state_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state"
	"github.com/aloestream/aloe/stream/streamtest"
)

func TestAWindowClosesWhenItsPartitionPassesItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, dead := streamtest.NewOpenSource(sale{"b", 0, 1}, sale{"a", 59, 2}, sale{"a", 69, 4}, sale{"a", 30, 8}), streamtest.NewEndpoint("dead")
		source.AddMessages(streamtest.Message[sale]{Value: sale{"c", 1000, 1}, Lane: 1}, streamtest.Message[sale]{Value: sale{"c", 1001, 1}, Lane: 1})
		r := start(t, sums(source.Stream(), state.Windows{Size: time.Minute, Grace: 10 * time.Second}).OnError(delegate.MoveTo(dead)))
		assert.Empty(t, r.after(time.Hour))
		streamtest.AssertAcked(t, source) // an open window does not hold the commit

		source.Add(sale{"z", 70, 1}, sale{"a", 59, 16})
		assert.Equal(t, []string{"a@0=10", "b@0=1"}, r.after(time.Second))
		streamtest.AssertOutcome(t, source, alo.Moved, sale{"a", 59, 16})
		assert.ErrorIs(t, source.Elements()[7].Err, state.ErrLate)

		source.Close()
		require.NoError(t, <-r.ended)
		assert.ElementsMatch(t, []string{"a@60=4", "z@60=1", "c@960=2"}, r.after(0))
	})
}

func TestTheValuesOfAWindowComeInTheOrderOfTheirKeys(t *testing.T) {
	got, err := sums(streamtest.NewSource(sale{"customer-2", 0, 1}, sale{"d", 0, 1}, sale{"customer-10", 0, 1}, sale{"c", 0, 1}).Stream(), minutes).Collect(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"c@0=1", "customer-10@0=1", "customer-2@0=1", "d@0=1"}, got)
}

func TestALateRecordStopsAStreamWithoutPolicies(t *testing.T) {
	err := sums(streamtest.NewSource(sale{"a", 600, 1}, sale{"a", 5, 1}).Stream(), minutes).Run(t.Context(), quiet)
	assert.ErrorIs(t, err, state.ErrLate)
	assert.ErrorIs(t, err, delegate.ErrBadData)
	assert.ErrorContains(t, err, "Window(sums)")
}

// plainSums is the rule of Kafka Streams: a window takes a record if it ends after the latest time, less the grace.
func plainSums(sales []sale, size, advance, grace int64) (sums []string, late int) {
	totals, latest := map[string]int64{}, int64(-1<<40)
	for _, s := range sales {
		latest = max(latest, s.Second)
		taken := false
		for start := s.Second - size + 1; start <= s.Second; start++ {
			if start%advance == 0 && start+size > latest-grace {
				totals[fmt.Sprintf("%s@%d", s.Shop, start)] += s.Amount
				taken = true
			}
		}
		if !taken {
			late++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		sums = append(sums, fmt.Sprintf("%s=%d", name, totals[name]))
	}
	return sums, late
}

func TestWindowsEqualAPlainComputationThroughRestarts(t *testing.T) {
	seeded.Check(t, func(rt *rapid.T) {
		size := rapid.Int64Range(1, 20).Draw(rt, "size")
		advance, grace := rapid.Int64Range(1, size).Draw(rt, "advance"), rapid.Int64Range(0, 20).Draw(rt, "grace")
		now := int64(-50)
		sales := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) sale {
			now += rapid.Int64Range(0, 8).Draw(rt, "step")
			return sale{rapid.SampledFrom([]string{"a", "b:1", ""}).Draw(rt, "shop"), now - rapid.Int64Range(0, 30).Draw(rt, "delay"), rapid.Int64Range(1, 99).Draw(rt, "amount")}
		}), 1, 40).Draw(rt, "sales")
		every := rapid.IntRange(1, 40).Draw(rt, "every")

		var got []string
		var source *streamtest.Source[sale]
		synctest.Test(t, func(t *testing.T) {
			source = streamtest.NewOpenSource[sale]()
			s := sums(source.Stream(), state.Windows{Size: time.Duration(size) * time.Second, Advance: time.Duration(advance) * time.Second, Grace: time.Duration(grace) * time.Second}).
				OnErrorEmitUnless(delegate.Is(state.ErrLate))
			for some := range slices.Chunk(sales, every) {
				source.Add(some...)
				r := start(t, s)
				r.stop()
				got = append(got, r.after(0)...)
			}
			source.Close()
			rest, err := s.Collect(t.Context(), quiet)
			require.NoError(t, err)
			got = append(got, rest...)
		})
		want, late := plainSums(sales, size, advance, grace)
		require.ElementsMatch(rt, want, got)
		require.Len(rt, slices.DeleteFunc(source.Elements(), func(e streamtest.Element[sale]) bool { return e.Outcome != alo.Skipped }), late)
	})
}

func TestARecordIsInAllOfItsWindowsOrNone(t *testing.T) {
	calls := 0
	s := state.Window(stream.FromSeq(slices.Values([]sale{{"a", 70, 1}, {"a", 500, 100}, {"a", 80, 2}})), "sums", state.Windows{Size: 2 * time.Minute, Advance: time.Minute},
		shopOf, timeOf, func(_ context.Context, total int64, s sale) (int64, error) {
			if calls++; calls == 4 {
				return 0, errBoom
			}
			return total + s.Amount, nil
		})
	got, err := s.OnErrorEmitUnless(delegate.Is(errBoom)).Collect(t.Context(), quiet)
	require.NoError(t, err)
	at := func(second int64) time.Time { return time.Unix(second, 0).UTC() }
	assert.Equal(t, []state.Windowed[int64]{{"a", at(0), at(120), 3}, {"a", at(60), at(180), 3}}, got, "nor has the record moved the time on")
}

func TestOneAbsurdTimeMakesNoOtherRecordLate(t *testing.T) {
	const year = 365 * 24 * 3600
	for name, c := range map[string]struct {
		place   int
		age, by int64
		fails   error
	}{
		"ahead of the clock":       {place: 2, by: 7200, fails: state.ErrFuture},
		"beyond all calendars":     {place: 2, by: 1 << 50, fails: state.ErrFuture},
		"not set":                  {place: 0, by: -1 << 36, fails: state.ErrLate},
		"among old records":        {place: 2, age: 2 * year, by: year},
		"the first of old records": {place: 0, age: 2 * year, by: year},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := setClock() - c.age
				absurd := sale{"x", base + c.by, 1}
				source := streamtest.NewOpenSource(slices.Insert([]sale{{"a", base, 1}, {"a", base + 1, 2}, {"a", base + 2, 4}, {"a", base + 60, 8}}, c.place, absurd)...)
				r := start(t, sums(source.Stream(), state.Windows{Size: time.Minute, Idle: time.Hour}).OnError(delegate.Skip()))
				assert.Equal(t, []string{fmt.Sprintf("a@%d=7", base)}, r.after(time.Second))
				assert.ErrorIs(t, source.Elements()[c.place].Err, c.fails)
				assert.Equal(t, []string{fmt.Sprintf("a@%d=8", base+60)}, r.after(2*time.Hour))
				r.stop()
			})
		})
	}
}

func TestAnOrdinaryGapClosesWindowsOnItsOwn(t *testing.T) {
	for _, gap := range []int64{130, 3600, 24 * 3600} {
		synctest.Test(t, func(t *testing.T) {
			source := streamtest.NewOpenSource(sale{"a", 0, 1}, sale{"a", gap, 2})
			r := start(t, sums(source.Stream(), minutes))
			assert.Equal(t, []string{"a@0=1"}, r.after(0))
			r.stop()
		})
	}
}

func TestThePartsOfOneRecordDoNotBearOutItsLeap(t *testing.T) {
	const month = 30 * 24 * 3600
	source := streamtest.NewSource(sale{"a", 0, 1}, sale{"a", 1, 2}, sale{"x", month, 1}, sale{"a", 2, 4})
	parts := stream.FlatMap(source.Stream(), func(_ context.Context, s sale) ([]sale, error) { return []sale{s, s}, nil })
	got, err := sums(parts, minutes).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, []string{"a@0=14", fmt.Sprintf("x@%d=2", month)}, got)
}

func TestARecordThatALeapHasOvertakenDoesNotRefuteIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const month = 30 * 24 * 3600
		source := streamtest.NewOpenSource(sale{"slow", 1, 1}, sale{"fast", month, 0}, sale{"fast", month + 1, 2})
		work := stream.ConcurrentByKey(source.Stream(), 4, shopOf).Consume(func(_ context.Context, s sale) error {
			time.Sleep(time.Duration(s.Amount) * time.Millisecond)
			return nil
		})
		r := start(t, sums(work, minutes))
		assert.Equal(t, []string{"slow@0=1"}, r.after(time.Second))
		r.stop()
	})
}

func TestOneRecordAheadOfTheClockMakesNoOtherLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := setClock()
		source := streamtest.NewOpenSource(sale{"a", now, 1}, sale{"a", now, 2}, sale{"x", now + 3540, 1}, sale{"a", now, 4})
		r := start(t, sums(source.Stream(), state.Windows{Size: time.Minute, Idle: time.Minute}))
		assert.Equal(t, []string{fmt.Sprintf("a@%d=7", now)}, r.after(59*time.Minute))
		assert.Equal(t, []string{fmt.Sprintf("x@%d=1", now+3540)}, r.after(2*time.Minute))

		now = time.Now().Unix()
		source.Add(sale{"a", now + 600, 1}, sale{"a", now + 1200, 1}, sale{"a", now + 1201, 1})
		assert.Equal(t, []string{fmt.Sprintf("a@%d=1", now+600)}, r.after(0), "records that are all ahead bear each other out")
		r.stop()
	})
}

func TestTimeGoesOnAfterALongGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const month = 30 * 24 * 3600
		source := streamtest.NewOpenSource(sale{"a", 0, 1}, sale{"a", 1, 1}, sale{"a", month, 1})
		r := start(t, sums(source.Stream(), minutes))
		assert.Empty(t, r.after(time.Second))
		source.Add(sale{"a", month + 1, 1})
		assert.Equal(t, []string{"a@0=2"}, r.after(0))
		r.stop()
	})
}

func TestAnIdlePartitionClosesItsWindowsByTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := setClock()
		source := streamtest.NewOpenSource(sale{"a", now - 60, 1})
		s := sums(source.Stream(), state.Windows{Size: time.Hour, Idle: 10 * time.Second})
		r := start(t, s)
		assert.Empty(t, r.after(9*time.Second))
		assert.Equal(t, []string{fmt.Sprintf("a@%d=1", now-3600)}, r.after(4*time.Second))

		source.Add(sale{"a", now + 13, 1})
		assert.Empty(t, r.after(30*time.Minute), "the hour is not over")
		source.Add(sale{"a", now + 1800, 1})
		r.after(time.Second)
		r.stop()

		r = start(t, s)
		assert.Equal(t, []string{fmt.Sprintf("a@%d=2", now)}, r.after(30*time.Minute), "with no record since the restart")
		r.stop()
		r = start(t, s)
		assert.Empty(t, r.after(time.Hour))
		r.stop()
	})
}

func TestAPartitionIsNotIdleWhileItsRecordsWaitInTheStream(t *testing.T) {
	delay := func(s sale) { time.Sleep(time.Duration(s.Amount) * time.Minute) }
	slow := func(ctx context.Context, s sale) error { delay(s); return ctx.Err() }
	for name, before := range map[string]func(stream.Stream[sale]) stream.Stream[sale]{
		"a step": func(s stream.Stream[sale]) stream.Stream[sale] { return s.Consume(slow) },
		"a key": func(s stream.Stream[sale]) stream.Stream[sale] {
			return stream.ConcurrentByKey(s, 2, shopOf).Consume(slow)
		},
		"a batch": func(s stream.Stream[sale]) stream.Stream[sale] {
			return stream.ConsumeBatches(s, 10, time.Millisecond, func(_ context.Context, batch []sale) error { delay(batch[0]); return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				source := streamtest.NewOpenSource(sale{"a", 0, 0})
				r := start(t, sums(before(source.Stream()), state.Windows{Size: time.Minute, Idle: 5 * time.Second}))
				r.after(time.Second)
				source.Add(sale{"a", 1, 10})
				assert.Equal(t, []string{"a@0=10"}, r.after(time.Hour))
				r.stop()
			})
		})
	}
}

func TestARecordThatWaitsInTheStreamEndsIdleness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := setClock()
		source := streamtest.NewOpenSource(sale{"a", now, 0})
		slow := source.Stream().Consume(func(_ context.Context, s sale) error { time.Sleep(time.Duration(s.Amount) * time.Second); return nil })
		r := start(t, sums(slow, state.Windows{Size: time.Minute, Idle: 5 * time.Second}))
		assert.Empty(t, r.after(50*time.Second), "the partition is idle, and its minute is not over")
		source.Add(sale{"a", now + 50, 30})
		assert.Equal(t, []string{fmt.Sprintf("a@%d=30", now)}, r.after(time.Hour))
		r.stop()
	})
}

func TestASlowKeyIsNotLateAfterConcurrentByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource(sale{"slow", 1, 1}, sale{"slow", 2, 2}, sale{"fast", 3, 4}, sale{"fast", 600, 8}, sale{"fast", 601, 16})
		work := stream.ConcurrentByKey(source.Stream(), 4, shopOf).Consume(func(_ context.Context, s sale) error {
			if s.Shop == "slow" {
				time.Sleep(time.Minute)
			}
			return nil
		})
		r := start(t, sums(work, minutes))
		assert.Equal(t, []string{"fast@0=4", "slow@0=3"}, r.after(3*time.Minute))
		source.Add(sale{"slow", 5, 1})
		assert.ErrorIs(t, <-r.ended, state.ErrLate)
	})
}

func TestAWindowThatFailsLaterIsMovedInPlaceOfItsRecords(t *testing.T) {
	source, dead := streamtest.NewSource(sale{"a", 0, 5}, sale{"b", 1, 1}, sale{"b", 60, 1}), streamtest.NewEndpoint("dead")
	got, err := sums(source.Stream(), minutes).Check(func(w string) error { return map[string]error{"a@0=5": errBoom}[w] }).
		OnError(delegate.MoveTo(dead)).Collect(t.Context(), quiet)
	require.NoError(t, err)
	assert.Equal(t, []string{"b@0=1", "b@60=1"}, got)
	streamtest.AssertOutcome(t, source, alo.Processed)
	require.Len(t, dead.Sent(), 1)
	assert.Equal(t, "a", string(dead.Sent()[0].Key))
	assert.JSONEq(t, `{"Start":"1970-01-01T00:00:00Z","End":"1970-01-01T00:01:00Z","Value":5}`, string(dead.Sent()[0].Value))
}

func TestACheckpointCanComeBetweenTheValuesOfAWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := streamtest.NewOpenSource(sale{"a", 0, 1}, sale{"b", 0, 1}, sale{"c", 0, 1}, sale{"z", 60, 1})
		broken := true
		r := start(t, sums(source.Stream(), minutes).Consume(func(_ context.Context, w string) error {
			if time.Sleep(time.Second); w == "c@0=1" && broken {
				broken = false
				return errBoom
			}
			return nil
		}).ResubscribeOnError("sums"))
		assert.Equal(t, []string{"a@0=1", "b@0=1", "c@0=1"}, r.after(time.Minute))
		assert.Equal(t, 2, source.Subscriptions())
		r.stop()
	})
}

func TestASlowOutputHoldsTheInputBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sales := func(yield func(sale) bool) {
			for i := int64(0); i < 1000 && yield(sale{"a", 60 * i, 1}); i++ { //nolint:revive // all is in the header
			}
		}
		got, err := sums(stream.FromSeq(sales), minutes, state.MaxBytes(1000)).
			Consume(func(context.Context, string) error { time.Sleep(time.Second); return nil }).Collect(t.Context())
		require.NoError(t, err)
		assert.Len(t, got, 1000)
	})
}

func TestWindowsOfWindowsAreCompleteAtTheEndOfTheInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := state.Window(stream.FromSeq(slices.Values([]sale{{"a", 0, 1}, {"b", 60, 2}, {"a", 3599, 4}, {"a", 3600, 8}})), "first", minutes, shopOf, timeOf, sum)
		again := stream.MapBatches(first, 100, time.Hour, func(_ context.Context, batch []state.Windowed[int64]) (sales []sale, _ error) {
			for _, w := range batch {
				sales = append(sales, sale{"all", w.Start.Unix(), w.Value})
			}
			return sales, nil
		})
		began := time.Now()
		got, err := stream.Batch(sums(again, state.Windows{Size: time.Hour}), 100, time.Hour).Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []string{"all@0=7", "all@3600=8"}, slices.Concat(got...))
		assert.Less(t, time.Since(began), time.Second)
	})
}

func TestAFiniteStreamThatIsStoppedBeforeItsLastWindowSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := sums(stream.FromSeq(slices.Values([]sale{{"a", 0, 1}, {"b", 0, 1}})), minutes).
		Consume(func(context.Context, string) error { cancel(); return nil }).Run(ctx)
	assert.ErrorIs(t, err, stream.ErrInterrupted)
}

func TestWindowKeepsTheLaws(t *testing.T) {
	streamtest.CheckLaws(t, func(s stream.Stream[int]) stream.Stream[state.Windowed[[]int]] {
		return state.Window(s, "inputs", state.Windows{Size: 10 * time.Second, Advance: 5 * time.Second},
			func(n int) string { return fmt.Sprint(n % 3) }, func(n int) time.Time { return time.Unix(int64(n), 0) },
			func(ctx context.Context, seen []int, n int) ([]int, error) {
				if slices.Contains(seen, n) {
					t.Errorf("input %d is folded a second time", n)
				}
				return append(seen, n), streamtest.Fault(ctx)
			})
	}, streamtest.Laws[int, state.Windowed[[]int]]{Input: func(n int) int { return n }})
}
