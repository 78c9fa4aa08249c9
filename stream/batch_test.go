package stream_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

// poisoned returns a batch handler that records its input, and fails if it holds a bad value.
func poisoned(calls *journal[[]int], bad ...int) func(context.Context, []int) error {
	return func(_ context.Context, batch []int) error {
		calls.add(slices.Clone(batch))
		if slices.ContainsFunc(batch, func(v int) bool { return slices.Contains(bad, v) }) {
			return errBoom
		}
		return nil
	}
}

func TestBatch(t *testing.T) {
	bubble(t, "the wait is a deadline from the first element", func(t *testing.T) {
		source, calls := streamtest.NewOpenSource(0, 1, 2, 3), new(journal[[]int])
		running := start(t, stream.Batch(source.Stream(), 3, time.Second).Consume(calls.note))
		pass(999 * time.Millisecond)
		source.Add(4)
		pass(0)
		assert.Equal(t, [][]int{{0, 1, 2}}, calls.all())
		streamtest.AssertPending(t, source, 3, 4)
		pass(time.Millisecond)
		assert.Equal(t, [][]int{{0, 1, 2}, {3, 4}}, calls.all())
		_, err := running.stop()
		assert.NoError(t, err)
	})
	bubble(t, "the end of the input flushes whole batches, behind a queue too", func(t *testing.T) {
		began := time.Now()
		s := stream.ConcurrentByKey(fromSeq(7), 1, func(int) int { return 0 }).Consume(taking(time.Second))
		got, err := stream.Batch(stream.Batch(s, 2, time.Hour), 3, time.Hour).Collect(t.Context())
		require.NoError(t, err)
		assert.Equal(t, [][][]int{{{0, 1}, {2, 3}, {4, 5}}, {{6}}}, got)
		assert.Equal(t, 7*time.Second, time.Since(began))
	})
	bubble(t, "a policy covers the whole batch", func(t *testing.T) {
		dlq := streamtest.NewEndpoint("dlq")
		for want, last := range map[alo.Outcome]delegate.Policy{alo.Skipped: delegate.Skip(), alo.Moved: delegate.MoveTo(dlq), alo.Failed: delegate.Stop()} {
			source, calls := streamtest.NewSource(0), new(journal[[]int])
			source.AddMessages(streamtest.Message[int]{Value: 1, Headers: []alo.Header{attempted("1")}})
			_ = stream.Batch(source.Stream(), 2, time.Hour).Consume(poisoned(calls, 1)).OnError(delegate.Retry(2), last).Run(t.Context(), quiet)
			assert.Equal(t, [][]int{{0, 1}, {0, 1}}, calls.all())
			streamtest.AssertOutcome(t, source, want)
		}
		require.Equal(t, []string{"0", "1"}, payloads(dlq))
		for i, m := range dlq.Sent() {
			assert.Equal(t, strconv.Itoa(2+i), headerOf(m, "x-failed-attempts"), "each member keeps its own count")
			assert.Equal(t, strconv.Itoa(i), headerOf(m, "x-source-offset"))
		}
	})
	bubble(t, "an emit lets the earlier elements finish, and no later one", func(t *testing.T) {
		source := streamtest.NewSource(0, 1, 2)
		assert.ErrorIs(t, stream.Batch(source.Stream().Consume(rejectOne), 10, time.Hour).Run(t.Context()), errBoom)
		streamtest.AssertAcked(t, source, 0)

		source, sender, calls := streamtest.NewOpenSource(numbers(5)...), streamtest.NewSender[int]("out"), new(journal[[]int])
		sender.Delay(time.Second)
		s := stream.Send(stream.ConsumeBatches(source.Stream(), 3, time.Hour, calls.note), sender, same)
		assert.ErrorIs(t, s.Consume(rejectOne).Run(t.Context()), errBoom)
		assert.Equal(t, [][]int{{0, 1, 2}}, calls.all())
		streamtest.AssertUnacked(t, source, 1, 2, 3, 4)
	})
}

func TestConsumeBatches(t *testing.T) {
	bubble(t, "finds one poison record in 1,000 with about 20 calls", func(t *testing.T) {
		source, dlq, calls := streamtest.NewSource(numbers(1000)...), streamtest.NewEndpoint("dlq"), new(journal[[]int])
		got, err := stream.ConsumeBatches(source.Stream(), 1000, time.Hour, poisoned(calls, 617)).
			OnError(delegate.Retry(3), delegate.MoveTo(dlq).WithBudget(1, time.Hour)).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, slices.Delete(numbers(1000), 617, 618), got)
		assert.Len(t, calls.all(), 4+20)
		assert.Equal(t, []string{"617"}, payloads(dlq))
		assert.Equal(t, "4", headerOf(dlq.Sent()[0], "x-failed-attempts"))
		streamtest.AssertAcked(t, source)
	})
	audit := func(seen *journal[int]) delegate.Policy {
		return delegate.PolicyFunc(func(_ context.Context, f delegate.Failure) (delegate.Decision, error) {
			seen.add(f.Input.([]int)[0])
			return delegate.Decision{Action: delegate.ActionSkip}, nil
		})
	}
	for name, cover := range map[string]func(ints, *journal[int]) ints{
		"Skip":          func(s ints, _ *journal[int]) ints { return s.OnError(delegate.Skip()) },
		"EmitUnless":    func(s ints, _ *journal[int]) ints { return s.OnErrorEmitUnless(delegate.Is(errBoom)) },
		"Delegate":      func(s ints, _ *journal[int]) ints { return s.OnErrorDelegate() },
		"custom policy": func(s ints, seen *journal[int]) ints { return s.OnError(audit(seen)) },
	} {
		bubble(t, "bisects in order under "+name, func(t *testing.T) {
			source, calls, seen := streamtest.NewSource(numbers(4)...), new(journal[[]int]), new(journal[int])
			s := source.Stream().AddErrorDelegation(delegate.Func[int](func(ctx context.Context, v int, _ error) error { return seen.note(ctx, v) }))
			got, err := cover(stream.ConsumeBatches(s, 4, time.Hour, poisoned(calls, 1)), seen).Collect(t.Context(), quiet)
			require.NoError(t, err)
			assert.Equal(t, [][]int{{0, 1, 2, 3}, {0, 1}, {0}, {1}, {2, 3}}, calls.all())
			assert.Equal(t, []int{0, 2, 3}, got)
			assert.Subset(t, []int{1}, seen.all())
		})
	}
	bubble(t, "a handler that reorders its slice does not shift the blame", func(t *testing.T) {
		source, dlq := streamtest.NewSource(numbers(8)...), streamtest.NewEndpoint("dlq")
		s := stream.ConsumeBatches(source.Stream(), 8, time.Hour, func(ctx context.Context, batch []int) error {
			slices.Reverse(batch)
			return poisoned(new(journal[[]int]), 2)(ctx, batch)
		})
		require.NoError(t, s.OnError(delegate.MoveTo(dlq)).Run(t.Context(), quiet))
		assert.Equal(t, []string{"2"}, payloads(dlq))
	})
	bubble(t, "an emit acks none, and does not bisect", func(t *testing.T) {
		source, calls := streamtest.NewSource(numbers(10)...), new(journal[[]int])
		assert.ErrorIs(t, stream.ConsumeBatches(source.Stream(), 10, time.Hour, poisoned(calls, 9)).Run(t.Context()), errBoom)
		assert.Len(t, calls.all(), 1)
		streamtest.AssertUnacked(t, source)
	})

	blaming := func(calls *journal[[]int]) func(context.Context, []int) error {
		return func(_ context.Context, batch []int) error {
			calls.add(batch)
			errs := make(stream.MemberErrors, len(batch))
			for i, v := range batch {
				if v == 1 || v == 2 && len(calls.all()) == 1 {
					errs[i] = errBoom
				} else if v == 3 {
					errs[i] = errOther
				}
			}
			return errs
		}
	}
	bubble(t, "retries and moves only the members that are blamed", func(t *testing.T) {
		source, dlq, calls, began := streamtest.NewSource(numbers(5)...), streamtest.NewEndpoint("dlq"), new(journal[[]int]), time.Now()
		got, err := stream.ConsumeBatches(source.Stream(), 5, time.Hour, blaming(calls)).
			OnError(delegate.Retry(2).WithInterval(time.Second).Exclude(delegate.Is(errOther)), delegate.MoveTo(dlq)).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, [][]int{{0, 1, 2, 3, 4}, {1, 2}, {1}}, calls.all())
		assert.Equal(t, []int{0, 2, 4}, got)
		assert.Equal(t, 2*time.Second, time.Since(began))
		require.Equal(t, []string{"3", "1"}, payloads(dlq))
		assert.Equal(t, []string{"other", "3"}, []string{headerOf(dlq.Sent()[0], "x-error-message"), headerOf(dlq.Sent()[1], "x-failed-attempts")})
	})
	bubble(t, "a blamed member that emits stops only those after it", func(t *testing.T) {
		source := streamtest.NewSource(numbers(5)...)
		assert.ErrorContains(t, stream.ConsumeBatches(source.Stream(), 5, time.Hour, blaming(new(journal[[]int]))).Run(t.Context(), quiet), "offset 1: boom")
		streamtest.AssertAcked(t, source, 0)
		streamtest.AssertUnacked(t, source, 1, 2, 3, 4)
	})
	bubble(t, "member errors of the wrong length ack nothing", func(t *testing.T) {
		source := streamtest.NewSource(0, 1)
		s := stream.ConsumeBatches(source.Stream(), 2, time.Hour, func(context.Context, []int) error { return stream.MemberErrors{nil} })
		assert.ErrorContains(t, s.OnError(delegate.Skip()).Run(t.Context()), "1 entries for a batch of 2")
		streamtest.AssertUnacked(t, source)
	})
}

func TestMapBatches(t *testing.T) {
	tenfold := func(batch []int) (results []int) {
		for _, v := range batch {
			results = append(results, 10*v)
		}
		return results
	}
	bubble(t, "passes on the results of the halves that succeed", func(t *testing.T) {
		source, dlq, calls := streamtest.NewSource(numbers(4)...), streamtest.NewEndpoint("dlq"), new(journal[[]int])
		got, err := stream.MapBatches(source.Stream(), 4, time.Hour, func(ctx context.Context, batch []int) ([]int, error) {
			return tenfold(batch), poisoned(calls, 1)(ctx, batch)
		}).OnError(delegate.MoveTo(dlq)).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, [][]int{{0, 1, 2, 3}, {0, 1}, {0}, {1}, {2, 3}}, calls.all())
		assert.Equal(t, []int{0, 20, 30}, got)
		assert.Equal(t, []string{"1"}, payloads(dlq))
	})
	bubble(t, "keeps each result with its member through retries of the blamed", func(t *testing.T) {
		calls := 0
		got, err := stream.MapBatches(finite(4, 1).Stream(), 4, time.Hour, func(_ context.Context, batch []int) ([]int, error) {
			switch calls++; calls {
			case 1:
				return []int{0, -1, 20, -1}, stream.MemberErrors{nil, errBoom, nil, errBoom}
			case 2:
				return nil, stream.MemberErrors{errBoom, errBoom}
			}
			return tenfold(batch), nil
		}).OnError(delegate.Retry(2)).Collect(t.Context(), quiet)
		require.NoError(t, err)
		assert.Equal(t, []int{0, 10, 20, 30}, got)
	})
	for name, err := range map[string]error{"success": nil, "member errors": stream.MemberErrors{nil, errBoom}} {
		bubble(t, "too few results ack nothing, with "+name, func(t *testing.T) {
			source := streamtest.NewSource(0, 1)
			s := stream.MapBatches(source.Stream(), 2, time.Hour, func(context.Context, []int) ([]int, error) { return []int{0}, err })
			assert.ErrorContains(t, s.OnError(delegate.Skip()).Run(t.Context()), "1 results for a batch of 2")
			streamtest.AssertUnacked(t, source)
		})
	}
}
