package stream_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/streamtest"
)

var (
	errUnavailable = delegate.Unavailable(errDown)
	errMistyped    = fmt.Errorf("%w: no such topic", stream.ErrConfig)
)

// catchAlls returns chains that are meant for bad messages.
func catchAlls(dlq delegate.Endpoint) map[string][]delegate.Policy {
	move := delegate.MoveTo(dlq)
	skipAll := delegate.PolicyFunc(func(context.Context, delegate.Failure) (delegate.Decision, error) {
		return delegate.Decision{Action: delegate.ActionSkip}, nil
	})
	return map[string][]delegate.Policy{
		"Skip":              {delegate.Skip()},
		"MoveTo":            {move},
		"Retry":             {delegate.Retry(0)},
		"Retry, MoveTo":     {delegate.Retry(3), move},
		"Retry, Stop":       {delegate.Retry(3), delegate.Stop()},
		"an exclusion":      {move.Exclude(delegate.Is(errOther))},
		"a spent budget":    {move.WithBudget(0, time.Minute)},
		"a budget, Hold":    {move.WithBudget(20, time.Minute), delegate.Hold()},
		"a custom policy":   {skipAll},
		"a wrapped Skip":    {delegate.Custom(delegate.Skip())},
		"Production":        {delegate.Production(dlq)},
		"Production within": {delegate.Custom(delegate.Production(dlq))},
	}
}

// failingSteps returns each kind of step, failing as check says.
func failingSteps(check func(...int) error) map[string]func(ints) ints {
	one := func(_ context.Context, v int) error { return check(v) }
	return map[string]func(ints) ints{
		"Consume": func(s ints) ints { return s.Consume(one) },
		"by key":  func(s ints) ints { return stream.ConcurrentByKey(s, 4, func(v int) int { return v % 10 }).Consume(one) },
		"ConsumeBatches": func(s ints) ints {
			return stream.ConsumeBatches(s, 8, time.Second, func(_ context.Context, batch []int) error { return check(batch...) })
		},
		"member errors": func(s ints) ints {
			return stream.ConsumeBatches(s, 8, time.Second, func(_ context.Context, batch []int) error {
				return stream.MemberErrors(slices.Repeat([]error{check(batch...)}, len(batch)))
			})
		},
		"Send": func(s ints) ints {
			sender := streamtest.NewSender[int]("out")
			sender.Refuse(func(v int) error { return check(v) })
			sender.Delay(time.Millisecond)
			return stream.Send(s, sender, same)
		},
	}
}

func TestACatchAllNeverBlamesAMessageForAnotherFault(t *testing.T) {
	for chain := range catchAlls(nil) {
		for step := range failingSteps(nil) {
			run := func(t *testing.T, cause error) (*streamtest.Source[int], time.Duration, error) {
				source, dlq, began := finite(100, 2), streamtest.NewEndpoint("dlq"), time.Now()
				err := failingSteps(func(...int) error {
					if time.Since(began) < time.Hour {
						return cause
					}
					return nil
				})[step](source.Stream()).OnError(catchAlls(dlq)[chain]...).Run(t.Context(), quiet)
				assert.Empty(t, dlq.Sent())
				return source, time.Since(began), err
			}
			bubble(t, chain+"/"+step+"/outage", func(t *testing.T) {
				source, took, err := run(t, errUnavailable)
				require.NoError(t, err)
				streamtest.AssertOutcome(t, source, alo.Processed)
				assert.InDelta(t, time.Hour, took, float64(10*time.Second))
			})
			bubble(t, chain+"/"+step+"/set-up", func(t *testing.T) {
				source, _, err := run(t, errMistyped)
				require.ErrorIs(t, err, stream.ErrConfig)
				streamtest.AssertUnacked(t, source)
			})
		}
	}
}

func TestWhoStillGetsAnOutage(t *testing.T) {
	down, brief := delegate.Is(errDown), delegate.Hold().WithMaxHold(time.Minute)
	for name, c := range map[string]struct {
		cause    error
		policies []delegate.Policy
		want     alo.Outcome
		after    time.Duration
	}{
		"a rule":                       {errUnavailable, []delegate.Policy{delegate.Skip().ApplyTo(down)}, alo.Skipped, 0},
		"a rule behind a catch-all":    {errUnavailable, []delegate.Policy{delegate.Retry(3), delegate.Skip().ApplyTo(down)}, alo.Skipped, 0},
		"a rule for the set-up":        {errMistyped, []delegate.Policy{delegate.Skip().ApplyTo(delegate.Is(stream.ErrConfig))}, alo.Skipped, 0},
		"Stop":                         {errUnavailable, []delegate.Policy{delegate.Stop()}, alo.Failed, 0},
		"nobody, if it is excluded":    {errUnavailable, []delegate.Policy{delegate.Skip().Exclude(down)}, alo.Failed, 0},
		"nobody, with no policy":       {errUnavailable, nil, alo.Failed, 0},
		"the policy after a max hold":  {errUnavailable, []delegate.Policy{brief, delegate.Skip()}, alo.Skipped, time.Minute},
		"the same, behind a catch-all": {errUnavailable, []delegate.Policy{delegate.Retry(3), brief, delegate.Skip()}, alo.Skipped, time.Minute},
		"nobody after a last max hold": {errUnavailable, []delegate.Policy{delegate.Retry(3), brief}, alo.Failed, time.Minute},
		"no max hold for the set-up":   {errMistyped, []delegate.Policy{brief, delegate.Skip()}, alo.Failed, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			began := time.Now()
			assert.Equal(t, c.want, try(t, c.cause, nil, c.policies...).outcome)
			assert.Equal(t, c.after, time.Since(began))
		})
	}
	bubble(t, "not the policy after a max hold for other errors", func(t *testing.T) {
		source, db := finite(1, 1), outage(0, time.Hour)
		s := source.Stream().Consume(func(_ context.Context, v int) error { return delegate.Unavailable(db.check(v)) })
		require.NoError(t, s.OnError(brief.ApplyTo(delegate.Is(errOther)), delegate.Skip()).Run(t.Context(), quiet))
		streamtest.AssertOutcome(t, source, alo.Processed)
	})
}

func TestOnErrorDelegateEmitsWhatIsNotTheMessagesFault(t *testing.T) {
	for cause, want := range map[error]alo.Outcome{errUnavailable: alo.Failed, errMistyped: alo.Failed, errBoom: alo.Moved} {
		source := streamtest.NewSource(1)
		err := source.Stream().AddErrorDelegation(delegate.Func[int](func(context.Context, int, error) error { return nil })).
			Consume(func(context.Context, int) error { return cause }).OnErrorDelegate().Run(t.Context(), quiet)
		streamtest.AssertOutcome(t, source, want)
		assert.Equal(t, want == alo.Failed, errors.Is(err, cause))
	}
}

func TestAnOutageChargesNoAttempts(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		causes := []error{errBoom, errUnavailable, errUnavailable, errBoom, errUnavailable, errBoom}
		dlq, calls := streamtest.NewEndpoint("dlq"), 0
		s := finite(1, 1).Stream().Consume(func(context.Context, int) error { calls++; return causes[calls-1] })
		require.NoError(t, s.OnError(delegate.Retry(2), delegate.MoveTo(dlq)).Run(t.Context(), quiet))
		assert.Equal(t, len(causes), calls)
		assert.Equal(t, 3, delegate.FailedAttempts(dlq.Sent()[0]))
	})
}

func TestAMarkAroundMemberErrorsCoversEveryMember(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		source, db := finite(2, 1), outage(0, time.Minute)
		s := stream.ConsumeBatches(source.Stream(), 2, time.Second, func(_ context.Context, batch []int) error {
			return delegate.Unavailable(stream.MemberErrors{db.check(batch[0]), db.check(batch[1])})
		})
		require.NoError(t, s.OnError(delegate.Skip()).Run(t.Context(), quiet))
		streamtest.AssertOutcome(t, source, alo.Processed)
	})
}

func TestWhatHasWorkedInThisRunIsUnavailable(t *testing.T) {
	bubble(t, "a step", func(t *testing.T) {
		worked, db := time.Now(), outage(0, time.Minute)
		s := finite(1, 1).Stream().Consume(func(_ context.Context, v int) error { return broker.Denied(db.check(v), worked) })
		require.NoError(t, s.OnError(delegate.Skip()).Run(t.Context(), quiet))

		db = outage(0, time.Minute)
		s = finite(1, 1).Stream().Consume(func(_ context.Context, v int) error { return broker.Denied(db.check(v), worked) })
		require.ErrorIs(t, s.OnError(delegate.Skip()).Run(t.Context(), quiet), stream.ErrConfig, "it worked only in an earlier Run")
	})
	bubble(t, "a source, and the checks of the next subscription", func(t *testing.T) {
		source, dlq := streamtest.NewOpenSource[int](), streamtest.NewEndpoint("dlq")
		running := start(t, source.Stream().OnError(delegate.MoveTo(dlq)).ResubscribeOnError("a"))
		denied := broker.Denied(errDown, time.Now())
		dlq.FailCheck(denied)
		source.Fail(denied)
		pass(time.Minute)
		dlq.FailCheck(nil)
		source.Add(1)
		pass(time.Minute)
		streamtest.AssertAcked(t, source)
		_, err := running.stop()
		assert.NoError(t, err)
	})
}

// plainSender gives its errors no mark, as a careless adapter would.
type plainSender struct {
	*streamtest.Sender[int]
	db *database
}

func (s plainSender) Send(_ context.Context, v int, promise broker.Promise[int]) {
	promise.Resolve(v, s.db.check(v))
}
func (s plainSender) SendAlone(_ context.Context, v int) (int, error) { return v, s.db.check(v) }

func TestAnAdaptersErrorIsUnavailableUnlessItIsMarked(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		source, db := finite(3, 1), outage(0, time.Minute, 1)
		db.rejection = delegate.BadData(errBoom)
		s := stream.Send(source.Stream(), plainSender{streamtest.NewSender[int]("out"), db}, same)
		require.NoError(t, s.OnError(delegate.Skip()).Run(t.Context(), quiet))
		streamtest.AssertOutcome(t, source, alo.Processed, 0, 2)
		streamtest.AssertOutcome(t, source, alo.Skipped, 1)
	})
}

func TestRetryAfter(t *testing.T) {
	for name, cover := range map[string]func(ints) ints{
		"a catch-all":      func(s ints) ints { return s.OnError(delegate.Skip()) },
		"a rule to retry":  func(s ints) ints { return s.OnError(delegate.Retry(1).ApplyTo(delegate.Is(errDown))) },
		"a rule to skip":   func(s ints) ints { return s.OnErrorEmitUnless(delegate.Is(errDown)) },
		"a resubscription": func(s ints) ints { return s.ResubscribeOnError("a") },
	} {
		bubble(t, name+" keeps every lane from the step until then", func(t *testing.T) {
			source, began, calls := streamtest.NewOpenSource(0), time.Now(), new(journal[time.Duration])
			running := start(t, cover(source.Stream().Consume(func(context.Context, int) error {
				if calls.add(time.Since(began)); len(calls.all()) == 1 {
					return delegate.RetryAfter(errDown, time.Minute)
				}
				return nil
			})))
			source.AddMessages(streamtest.Message[int]{Value: 1, Lane: 1})
			pass(time.Minute)
			streamtest.AssertAcked(t, source)
			assert.Equal(t, time.Minute, slices.Min(calls.all()[1:]))
			_, err := running.stop()
			assert.NoError(t, err)
		})
	}
}

func TestAnUnavailableEndpointHoldsItsLane(t *testing.T) {
	for _, latency := range []time.Duration{0, 10 * time.Millisecond} {
		setUp := func(t *testing.T) (*streamtest.Source[int], *streamtest.Endpoint, started) {
			source, dlq := streamtest.NewOpenSource(slices.Repeat([]int{1}, 500)...), streamtest.NewEndpoint("dlq")
			dlq.Delay(latency)
			dlq.Refuse(func(alo.Message) error { return errUnavailable })
			running := start(t, source.Stream().Consume(rejectOne).OnError(delegate.MoveTo(dlq)))
			pass(time.Second)
			source.AddMessages(streamtest.Message[int]{Value: 2}, streamtest.Message[int]{Value: 3, Lane: 1})
			pass(time.Hour)
			streamtest.AssertUnacked(t, source, 1, 2)
			streamtest.AssertAcked(t, source, 3)
			return source, dlq, running
		}
		bubble(t, fmt.Sprint("until it is back/", latency), func(t *testing.T) {
			source, dlq, running := setUp(t)
			dlq.Refuse(nil)
			pass(5 * time.Second)
			streamtest.AssertAcked(t, source)
			require.Len(t, dlq.Sent(), 500)
			assert.True(t, slices.IsSortedFunc(dlq.Sent(), func(a, b alo.Message) int { return int(a.Offset - b.Offset) }))
			_, err := running.stop()
			assert.NoError(t, err)
		})
		bubble(t, fmt.Sprint("until it refuses the letter itself/", latency), func(t *testing.T) {
			source, dlq, running := setUp(t)
			dlq.Refuse(func(alo.Message) error { return delegate.BadData(errOther) })
			assert.ErrorIs(t, <-running.result, errOther)
			streamtest.AssertUnacked(t, source, 1)
		})
		bubble(t, fmt.Sprint("until a stop/", latency), func(t *testing.T) {
			source, _, running := setUp(t)
			took, err := running.stop()
			assert.NoError(t, err)
			assert.LessOrEqual(t, took, latency)
			streamtest.AssertUnacked(t, source, 1)
		})
	}
}

func TestProduction(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	bubble(t, "moves bad data at once, and anything else after three retries", func(t *testing.T) {
		var published atomic.Int64
		p := delegate.Production(streamtest.NewEndpoint("dlq")).Publish(func(context.Context, delegate.Failure) { published.Add(1) })
		assert.Equal(t, trial{calls: 1, outcome: alo.Moved}, try(t, delegate.BadData(refused), nil, p))
		r := try(t, errBoom, nil, p)
		assert.Equal(t, trial{calls: 4, waits: r.waits, outcome: alo.Moved}, r)
		assert.InDeltaSlice(t, []time.Duration{90e6, 180e6, 360e6}, r.waits, 40e6)
		assert.EqualValues(t, 2, published.Load())
	})
	bubble(t, "waits out a connection error, for as long as it is told", func(t *testing.T) {
		p := delegate.Production(streamtest.NewEndpoint("dlq")).WithMaxHold(time.Hour).WithProbeDelay(time.Hour/2, time.Hour).WithRetries(0)
		began := time.Now()
		r := try(t, fmt.Errorf("saving: %w", refused), nil, p)
		assert.Equal(t, trial{calls: 2, waits: r.waits, outcome: alo.Moved}, r)
		assert.Equal(t, time.Hour, time.Since(began))
	})
	bubble(t, "moves no more than its budget, which bad data does not spend", func(t *testing.T) {
		p := delegate.Production(streamtest.NewEndpoint("dlq")).WithBudget(1, time.Hour).WithRetryDelay(0, 0)
		began := time.Now()
		for _, cause := range []error{delegate.BadData(errBoom), errBoom, delegate.BadData(errBoom)} {
			assert.Equal(t, alo.Moved, try(t, cause, nil, p).outcome)
		}
		assert.Zero(t, time.Since(began))
		assert.Equal(t, alo.Moved, try(t, errBoom, nil, p).outcome)
		assert.InDelta(t, time.Hour, time.Since(began), float64(4*time.Second))
	})
	bubble(t, "follows other policies, and none may follow it", func(t *testing.T) {
		p := delegate.Production(streamtest.NewEndpoint("dlq"))
		assert.Equal(t, alo.Skipped, try(t, errOther, nil, delegate.Skip().ApplyTo(delegate.Is(errDown, errOther)), p).outcome)
		assert.Equal(t, 6, try(t, errBoom, nil, delegate.Retry(2), p).calls)
		assert.ErrorContains(t, try(t, errBoom, nil, p, delegate.Skip()).err, "unreachable behind Production")
		assert.ErrorContains(t, try(t, errBoom, nil, delegate.Production(nil)).err, "Production: the endpoint is nil")
	})
	bubble(t, "checks its endpoint, and emits what it cannot move", func(t *testing.T) {
		dlq := streamtest.NewEndpoint("dlq")
		assert.ErrorIs(t, fromSeq(2).Consume(rejectOne).OnError(delegate.Production(dlq)).Run(t.Context(), quiet), errBoom)
		dlq.FailCheck(errMistyped)
		assert.Zero(t, try(t, errBoom, nil, delegate.Production(dlq)).calls)
	})
}
