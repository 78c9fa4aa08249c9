package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/seeded"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/streamtest"
)

// trial is what became of one message whose step always failed.
type trial struct {
	calls   int
	waits   []time.Duration
	outcome alo.Outcome
	err     error
}

func attempted(n string) alo.Header { return alo.Header{Key: "x-failed-attempts", Value: []byte(n)} }

func try(t *testing.T, cause error, headers []alo.Header, policies ...delegate.Policy) (r trial) {
	source, last := streamtest.NewSource[int](), time.Now()
	source.AddMessages(streamtest.Message[int]{Headers: headers})
	s := source.Stream().Consume(func(context.Context, int) error {
		if r.calls++; r.calls > 1 {
			r.waits = append(r.waits, time.Since(last))
		}
		last = time.Now()
		return cause
	})
	if len(policies) > 0 {
		s = s.OnError(policies...)
	}
	r.err = s.Run(t.Context(), quiet)
	r.outcome = source.Elements()[0].Outcome
	return r
}

// The worked examples of Silverback's guide to error policies, with their numbers.
func TestSilverbackExamples(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	bubble(t, "no policy, and Stop", func(t *testing.T) {
		for _, r := range []trial{try(t, errBoom, nil), try(t, errBoom, nil, delegate.Stop())} {
			assert.Equal(t, trial{calls: 1, outcome: alo.Failed, err: r.err}, r)
			assert.ErrorIs(t, r.err, errBoom)
		}
	})
	bubble(t, "Skip", func(t *testing.T) {
		assert.Equal(t, trial{calls: 1, outcome: alo.Skipped}, try(t, errBoom, nil, delegate.Skip()))
	})
	bubble(t, "Retry(5) is 6 attempts, and then the consumer stops", func(t *testing.T) {
		r := try(t, errBoom, nil, delegate.Retry(5))
		assert.Equal(t, trial{calls: 6, waits: make([]time.Duration, 5), outcome: alo.Failed, err: r.err}, r)
		assert.ErrorIs(t, r.err, errBoom)
	})
	bubble(t, "without a count, retries go on until success", func(t *testing.T) {
		s := fromSeq(1).Consume(func(ctx context.Context, _ int) error {
			if stream.FailedAttempts(ctx) < 10_000 {
				return errBoom
			}
			return nil
		})
		assert.NoError(t, s.OnError(delegate.RetryForever()).Run(t.Context(), quiet))
	})
	bubble(t, "intervals, then Skip, then Publish", func(t *testing.T) {
		var published []delegate.Failure
		publish := func(_ context.Context, f delegate.Failure) { published = append(published, f) }
		r := try(t, errBoom, nil, delegate.Retry(3).WithInterval(s), delegate.Skip().Publish(publish))
		assert.Equal(t, trial{calls: 4, waits: []time.Duration{s, s, s}, outcome: alo.Skipped}, r)
		require.Len(t, published, 1)
		assert.Equal(t, []any{errBoom, 4, 0, "source"}, []any{published[0].Err, published[0].Attempts, published[0].Input, published[0].Source.Topic})

		assert.Equal(t, 6, try(t, errBoom, nil, delegate.Retry(5).WithInterval(time.Minute).Publish(publish), delegate.Skip()).calls)
		assert.Len(t, published, 6)
	})
	bubble(t, "exponential delay, then a move with a transform", func(t *testing.T) {
		dlq := streamtest.NewEndpoint("my-topic-dlq")
		r := try(t, errBoom, nil, delegate.Retry(10).WithExponentialDelay(100*ms, 2, 30*s),
			delegate.MoveTo(dlq).Transform(func(m alo.Message, err error) alo.Message {
				return m.WithHeaders(alo.Header{Key: "x-error-message", Value: []byte("why: " + err.Error())})
			}))
		waits := []time.Duration{100 * ms, 200 * ms, 400 * ms, 800 * ms, 1600 * ms, 3200 * ms, 6400 * ms, 12800 * ms, 25600 * ms, 30 * s}
		assert.Equal(t, trial{calls: 11, waits: waits, outcome: alo.Moved}, r)
		assert.Equal(t, "why: boom", headerOf(dlq.Sent()[0], "x-error-message"))
	})
	bubble(t, "limits are cumulative: moved after the ninth attempt", func(t *testing.T) {
		dlq := streamtest.NewEndpoint("dead-letter")
		r := try(t, errBoom, nil, delegate.Retry(3).WithInterval(s), delegate.Retry(5).WithInterval(30*s), delegate.MoveTo(dlq))
		assert.Equal(t, trial{calls: 9, waits: []time.Duration{s, s, s, 30 * s, 30 * s, 30 * s, 30 * s, 30 * s}, outcome: alo.Moved}, r)
		assert.Equal(t, "9", headerOf(dlq.Sent()[0], "x-failed-attempts"))
	})
	bubble(t, "a move to the same topic with a limit of 10 delivers 11 times", func(t *testing.T) {
		same := streamtest.NewEndpoint(streamtest.Topic)
		var headers []alo.Header
		for delivery := 1; delivery <= 10; delivery++ {
			require.Equal(t, alo.Moved, try(t, errBoom, headers, delegate.MoveTo(same).WithMaxRetries(10), delegate.Skip()).outcome)
			headers = same.Sent()[delivery-1].Headers
		}
		assert.Equal(t, alo.Skipped, try(t, errBoom, headers, delegate.MoveTo(same).WithMaxRetries(10), delegate.Skip()).outcome)
	})
	bubble(t, "apply rules", func(t *testing.T) {
		errTimeout, errHTTP, errFatal := errors.New("timeout"), errors.New("http"), errors.New("fatal")
		chain := []delegate.Policy{
			delegate.Retry(5).ApplyTo(delegate.Is(errTimeout)).ApplyTo(delegate.Is(errHTTP)).WithIncrementalDelay(s, s, 0),
			delegate.MoveTo(streamtest.NewEndpoint("dead-letter")).Exclude(delegate.Is(errFatal)).ApplyWhen(func(f delegate.Failure) bool {
				_, pinned := f.Source.Header("x-do-not-move")
				return !pinned
			}),
			delegate.Stop(),
		}
		for _, transient := range []error{errTimeout, fmt.Errorf("calling: %w", errHTTP)} {
			assert.Equal(t, trial{calls: 6, waits: []time.Duration{s, 2 * s, 3 * s, 4 * s, 5 * s}, outcome: alo.Moved}, try(t, transient, nil, chain...))
		}
		assert.Equal(t, trial{calls: 1, outcome: alo.Moved}, try(t, errBoom, nil, chain...))
		assert.ErrorIs(t, try(t, errFatal, nil, chain...).err, stream.ErrStopped)
		assert.ErrorIs(t, try(t, errBoom, []alo.Header{{Key: "x-do-not-move"}}, chain...).err, stream.ErrStopped)
	})
	bubble(t, "a custom policy audits and skips", func(t *testing.T) {
		var audited, published int
		var refusal error
		audit := delegate.Custom(delegate.PolicyFunc(func(context.Context, delegate.Failure) (delegate.Decision, error) {
			audited++
			return delegate.Decision{Action: delegate.ActionSkip}, refusal
		})).ApplyTo(delegate.Is(errBoom)).WithMaxRetries(2).Publish(func(context.Context, delegate.Failure) { published++ })

		assert.Equal(t, alo.Skipped, try(t, errBoom, nil, audit).outcome)
		assert.Equal(t, alo.Failed, try(t, errOther, nil, audit).outcome)
		assert.Equal(t, alo.Failed, try(t, errBoom, []alo.Header{attempted("2")}, audit).outcome)
		assert.Equal(t, []int{1, 1}, []int{audited, published})

		refusal = errors.New("the audit log is down")
		r := try(t, errBoom, nil, audit, delegate.Skip())
		assert.ErrorIs(t, r.err, refusal)
		assert.ErrorIs(t, r.err, errBoom)
		assert.Equal(t, alo.Failed, r.outcome)
	})
}

func TestEachStepCountsItsOwnAttemptsFromTheHeader(t *testing.T) {
	source, seen, first := streamtest.NewSource[int](), new(journal[int]), new(journal[int])
	source.AddMessages(streamtest.Message[int]{Headers: []alo.Header{attempted("2")}})
	until := func(n int) func(context.Context, int) error {
		return func(ctx context.Context, _ int) error {
			if seen.add(stream.FailedAttempts(ctx)); stream.FailedAttempts(ctx) < n {
				return errBoom
			}
			return nil
		}
	}
	s := source.Stream().Consume(first.note).Consume(until(4)).OnAck(func(int) {}).Consume(until(5))
	require.NoError(t, s.OnError(delegate.Retry(5)).Run(t.Context(), quiet))
	assert.Equal(t, []int{2, 3, 4, 2, 3, 4, 5}, seen.all())
	assert.Len(t, first.all(), 1, "earlier steps do not run again")

	dlq := streamtest.NewEndpoint("dlq")
	assert.Equal(t, 1, try(t, errBoom, []alo.Header{attempted("99999999999999999999")}, delegate.Retry(3), delegate.MoveTo(dlq)).calls)
	assert.Equal(t, strconv.Itoa(math.MaxInt), headerOf(dlq.Sent()[0], "x-failed-attempts"))
}

func TestTimeoutPerAttempt(t *testing.T) {
	bubble(t, "each attempt has a fresh deadline, and the move a live context", func(t *testing.T) {
		source, dlq, began := streamtest.NewSource(0, 1, 2), streamtest.NewEndpoint("dlq"), time.Now()
		dlq.Delay(time.Minute)
		s := source.Stream().Consume(func(ctx context.Context, v int) error {
			if v == 0 || v == 1 && stream.FailedAttempts(ctx) == 0 {
				<-ctx.Done()
				return errOther
			}
			return taking(900*time.Millisecond)(ctx, v)
		}, stream.Timeout(time.Second))
		timeouts := delegate.Is(context.DeadlineExceeded)
		require.NoError(t, s.OnError(delegate.Retry(2).ApplyTo(timeouts), delegate.MoveTo(dlq).ApplyTo(timeouts)).Run(t.Context(), quiet))
		assert.Equal(t, []string{"0"}, payloads(dlq))
		streamtest.AssertOutcome(t, source, alo.Processed, 1, 2)
		assert.Equal(t, 63*time.Second, time.Since(began))
	})
}

func TestMove(t *testing.T) {
	bubble(t, "is pipelined and ordered, and acks only once confirmed", func(t *testing.T) {
		source, dlq, published := streamtest.NewOpenSource(numbers(4)...), streamtest.NewEndpoint("dlq"), new(journal[int])
		dlq.Delay(time.Second)
		move := delegate.MoveTo(dlq).Publish(func(_ context.Context, f delegate.Failure) { published.add(f.Input.(int)) })
		running := start(t, source.Stream().Consume(failing(new(journal[int]), 0, 1, 3)).OnError(move))
		streamtest.AssertPending(t, source, 0, 1, 3)
		streamtest.AssertAcked(t, source, 2)
		assert.Empty(t, published.all())

		took, err := running.stop()
		require.NoError(t, err)
		assert.Equal(t, time.Second, took)
		assert.Equal(t, []string{"0", "1", "3"}, payloads(dlq))
		assert.Equal(t, []int{0, 1, 3}, published.all())
		streamtest.AssertAcked(t, source)
	})
	bubble(t, "that is refused emits, and does not fall through", func(t *testing.T) {
		for _, delay := range []time.Duration{0, time.Second} {
			dlq := streamtest.NewEndpoint("dlq")
			dlq.Delay(delay)
			dlq.Refuse(func(alo.Message) error { return errOther })
			r := try(t, errBoom, nil, delegate.MoveTo(dlq).WithMaxRetries(1), delegate.Skip())
			assert.Equal(t, alo.Failed, r.outcome)
			assert.ErrorIs(t, r.err, errBoom)
			assert.ErrorIs(t, r.err, errOther)
		}
	})
	bubble(t, "keeps its order if an outage is first reported late, and then at once", func(t *testing.T) {
		source, dlq := streamtest.NewOpenSource(0), streamtest.NewEndpoint("dlq")
		dlq.Refuse(func(alo.Message) error { return delegate.Unavailable(errOther) })
		dlq.Delay(time.Millisecond)
		running := start(t, source.Stream().Consume(func(_ context.Context, n int) error {
			if n == 1 {
				time.Sleep(10 * time.Millisecond)
				dlq.Delay(0)
			}
			return errBoom
		}).OnError(delegate.MoveTo(dlq)))
		source.Add(1, 2, 3)
		time.Sleep(500 * time.Millisecond)
		dlq.Refuse(nil)
		time.Sleep(time.Minute)
		_, err := running.stop()
		require.NoError(t, err)
		assert.Equal(t, []string{"0", "1", "2", "3"}, payloads(dlq))
	})
	bubble(t, "waits for the letters that an outage has failed", func(t *testing.T) {
		source, dlq := streamtest.NewOpenSource(0, 1, 2), streamtest.NewEndpoint("dlq")
		dlq.Refuse(func(alo.Message) error { return delegate.Unavailable(errOther) })
		dlq.Delay(time.Millisecond)
		running := start(t, source.Stream().Consume(func(_ context.Context, n int) error {
			if n == 1 {
				time.Sleep(10 * time.Millisecond)
				dlq.Refuse(nil)
			}
			return errBoom
		}).OnError(delegate.MoveTo(dlq)))
		time.Sleep(time.Minute)
		_, err := running.stop()
		require.NoError(t, err)
		assert.Equal(t, []string{"0", "1", "2"}, payloads(dlq))
	})
	bubble(t, "keeps its order if earlier letters fail after a later one has begun to wait", func(t *testing.T) {
		source, dlq := streamtest.NewOpenSource(0, 1, 2), streamtest.NewEndpoint("dlq")
		dlq.Refuse(func(alo.Message) error { return delegate.Unavailable(errOther) })
		dlq.Delay(10 * time.Millisecond)
		running := start(t, source.Stream().Consume(func(context.Context, int) error {
			time.Sleep(6 * time.Millisecond)
			return errBoom
		}).OnError(delegate.MoveTo(dlq)))
		time.Sleep(500 * time.Millisecond)
		dlq.Refuse(nil)
		time.Sleep(time.Minute)
		_, err := running.stop()
		require.NoError(t, err)
		assert.Equal(t, []string{"0", "1", "2"}, payloads(dlq))
	})
	bubble(t, "is passed over without a source message", func(t *testing.T) {
		dlq := streamtest.NewEndpoint("dlq")
		s := fromSeq(3).Consume(rejectOne).OnError(delegate.MoveTo(dlq))
		assert.ErrorIs(t, s.Run(t.Context()), errBoom)
		assert.NoError(t, s.OnError(delegate.Skip()).Run(t.Context(), quiet))
		assert.Empty(t, dlq.Sent())
	})
	bubble(t, "happens once for a fan-out", func(t *testing.T) {
		source, dlq := streamtest.NewSource(7), streamtest.NewEndpoint("dlq")
		dlq.Delay(time.Second)
		s := stream.FlatMap(source.Stream(), func(context.Context, int) ([]int, error) { return []int{1, 0, 1}, nil })
		running := start(t, s.Consume(rejectOne).OnError(delegate.MoveTo(dlq)))
		streamtest.AssertPending(t, source)
		require.NoError(t, <-running.result)
		assert.Equal(t, []string{"7"}, payloads(dlq))
		streamtest.AssertOutcome(t, source, alo.Moved)
	})
}

// rule is a policy as the model sees it. Errors are numbered, and sets of them are bit masks.
type rule struct {
	Kind             string
	Max              int // -1 for none
	ApplyTo, Exclude int
}

// model applies the rules of a chain, as the docs state them, to a sequence of errors.
func model(chain []rule, f int, errs []int) (calls, attempts int, outcome alo.Outcome) {
next:
	for i, e := range errs {
		f++
		sum := 0
		for _, r := range chain {
			sum += max(r.Max, 0)
			if r.Max >= 0 && f > sum || r.Exclude&(1<<e) != 0 || r.ApplyTo != 0 && r.ApplyTo&(1<<e) == 0 {
				continue
			}
			if r.Kind == "retry" {
				continue next
			}
			return i + 1, f, map[string]alo.Outcome{"skip": alo.Skipped, "move": alo.Moved, "stop": alo.Failed}[r.Kind]
		}
		return i + 1, f, alo.Failed
	}
	return len(errs) + 1, f, alo.Processed
}

var numberedErrors = []error{errors.New("e0"), errors.New("e1"), errors.New("e2")}

type ruled[P any] interface {
	delegate.Policy
	ApplyTo(func(error) bool) P
	Exclude(func(error) bool) P
}

func withRules[P ruled[P]](p P, r rule) delegate.Policy {
	for e, err := range numberedErrors {
		if r.ApplyTo&(1<<e) != 0 {
			p = p.ApplyTo(delegate.Is(err))
		}
		if r.Exclude&(1<<e) != 0 {
			p = p.Exclude(delegate.Is(err))
		}
	}
	return p
}

func (r rule) policy(dlq delegate.Endpoint) delegate.Policy {
	switch {
	case r.Kind == "retry" && r.Max < 0:
		return withRules(delegate.RetryForever(), r)
	case r.Kind == "retry":
		return withRules(delegate.Retry(r.Max), r)
	case r.Kind == "move" && r.Max < 0:
		return withRules(delegate.MoveTo(dlq), r)
	case r.Kind == "move":
		return withRules(delegate.MoveTo(dlq).WithMaxRetries(r.Max), r)
	case r.Kind == "skip":
		return withRules(delegate.Skip(), r)
	}
	return withRules(delegate.Stop(), r)
}

func TestChainsAgreeWithTheModel(t *testing.T) {
	mask := rapid.SampledFrom([]int{0, 0, 0, 1, 2, 3, 4, 6})
	rules := rapid.Custom(func(t *rapid.T) rule {
		r := rule{Kind: rapid.SampledFrom([]string{"retry", "retry", "move", "skip", "stop"}).Draw(t, "kind"), Max: -1}
		if r.Kind == "retry" || r.Kind == "move" {
			r.Max = rapid.IntRange(-1, 4).Draw(t, "max")
		}
		r.ApplyTo, r.Exclude = mask.Draw(t, "applyTo"), mask.Draw(t, "exclude")
		return r
	})
	seeded.Check(t, func(t *rapid.T) {
		chain, header := rapid.SliceOfN(rules, 1, 5).Draw(t, "chain"), rapid.IntRange(-1, 4).Draw(t, "header")
		dlq := streamtest.NewEndpoint("dlq")
		var policies []delegate.Policy
		unreachable, catchAll := false, false
		for _, r := range chain {
			policies = append(policies, r.policy(dlq))
			unreachable = unreachable || catchAll && r.Kind != "stop"
			catchAll = catchAll || r == rule{Kind: r.Kind, Max: -1}
		}
		for _, errs := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 2), 0, 12), 10, 10).Draw(t, "errors") {
			source, calls := streamtest.NewSource[int](), 0
			source.AddMessages(streamtest.Message[int]{Headers: []alo.Header{attempted(strconv.Itoa(header))}})
			err := source.Stream().Consume(func(context.Context, int) error {
				if calls++; calls > len(errs) {
					return nil
				}
				return numberedErrors[errs[calls-1]]
			}).OnError(policies...).Run(context.Background(), quiet)
			if unreachable {
				require.ErrorIs(t, err, stream.ErrConfig)
				return
			}
			wantCalls, attempts, outcome := model(chain, max(header, 0), errs)
			require.Equal(t, []any{wantCalls, outcome, outcome == alo.Failed}, []any{calls, source.Elements()[0].Outcome, err != nil})
			if sent := dlq.Sent(); outcome == alo.Moved {
				require.Equal(t, strconv.Itoa(attempts), headerOf(sent[len(sent)-1], "x-failed-attempts"))
			}
		}
	})
}
