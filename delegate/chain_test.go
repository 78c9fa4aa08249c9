package delegate_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

var (
	errBoom  = errors.New("boom")
	errOther = errors.New("other")
)

// described is an endpoint that can only be asked about.
type described struct {
	delegate.Endpoint
	to  delegate.Destination
	err error
}

func (d described) Destination() delegate.Destination { return d.to }
func (d described) Check(context.Context) error       { return d.err }

var dlq = described{to: delegate.Destination{System: "kafka", Topic: "dlq", Delays: true}}

// decisions returns what a chain decides about n failures in a row.
func decisions(t *testing.T, n int, policies ...delegate.Policy) (all []delegate.Decision) {
	t.Helper()
	chain, err := delegate.NewChain(policies...)
	require.NoError(t, err)
	f := delegate.Failure{Err: errBoom, Source: &alo.Message{}}
	for i := range n {
		f.Attempts, f.Probes = i+1, i
		d, err := chain.Decide(t.Context(), &f)
		require.NoError(t, err)
		all = append(all, d)
	}
	return all
}

func delays(t *testing.T, n int, policies ...delegate.Policy) (all []time.Duration) {
	t.Helper()
	for _, d := range decisions(t, n, policies...) {
		all = append(all, d.Delay)
	}
	return all
}

func TestDelays(t *testing.T) {
	const s = time.Second
	forever := delegate.RetryForever()
	assert.Equal(t, []time.Duration{0, 0}, delays(t, 2, forever))
	assert.Equal(t, []time.Duration{s, s}, delays(t, 2, forever.WithInterval(s)))
	assert.Equal(t, []time.Duration{s, 3 * s, 5 * s, 6 * s}, delays(t, 4, forever.WithIncrementalDelay(s, 2*s, 6*s)))
	assert.Equal(t, []time.Duration{s, 3 * s, 9 * s, 10 * s}, delays(t, 4, forever.WithExponentialDelay(s, 3, 10*s)))
	assert.Equal(t, []time.Duration{s, 2 * s, 10 * s, 20 * s},
		delays(t, 4, delegate.Retry(2).WithExponentialDelay(s, 2, 0), forever.WithExponentialDelay(10*s, 2, 0)),
		"each policy starts from its own initial delay")
	assert.Equal(t, []time.Duration{10 * s}, delays(t, 1,
		delegate.Retry(2).Exclude(delegate.Is(errBoom)), forever.WithExponentialDelay(10*s, 2, 0)))
}

func TestDelaysDoNotOverflow(t *testing.T) {
	forever := delegate.RetryForever()
	assert.Equal(t, time.Hour, delays(t, 2000, forever.WithExponentialDelay(time.Second, 10, time.Hour))[1999])
	assert.EqualValues(t, math.MaxInt64, delays(t, 2000, forever.WithExponentialDelay(time.Second, 10, 0))[1999])
	assert.EqualValues(t, math.MaxInt64, delays(t, 3, forever.WithIncrementalDelay(1, math.MaxInt64, 0))[2])
	assert.Zero(t, delays(t, 2000, forever.WithExponentialDelay(0, 10, 0))[1999])
	for _, d := range delays(t, 2000, forever.WithExponentialDelay(time.Second, 10, 0).WithJitter(1)) {
		require.GreaterOrEqual(t, d, time.Duration(0))
	}
}

func TestJitterOnlyShortens(t *testing.T) {
	distinct := map[time.Duration]bool{}
	for _, d := range delays(t, 100, delegate.RetryForever().WithJitter(0.25).WithInterval(time.Second)) {
		assert.InDelta(t, 875*time.Millisecond, d, float64(125*time.Millisecond))
		distinct[d] = true
	}
	assert.Greater(t, len(distinct), 50)
}

func TestHoldProbesFromOneToFourSeconds(t *testing.T) {
	want := []time.Duration{1e9, 2e9, 4e9, 4e9, 4e9, 4e9, 4e9}
	assert.Equal(t, want, delays(t, 7, delegate.Hold().WithJitter(0)))
	jittered := delays(t, 7, delegate.Hold())
	assert.NotEqual(t, want, jittered)
	for i, d := range jittered {
		assert.InDelta(t, 0.9, float64(d)/float64(want[i]), 0.1)
	}
}

func TestLimitsSaturate(t *testing.T) {
	chain, err := delegate.NewChain(delegate.Retry(math.MaxInt).Exclude(delegate.Is(errBoom)), delegate.Retry(math.MaxInt))
	require.NoError(t, err)
	d, err := chain.Decide(t.Context(), &delegate.Failure{Err: errBoom, Attempts: 5})
	require.NoError(t, err)
	assert.Equal(t, delegate.ActionRetry, d.Action)
}

func TestPoliciesAreImmutable(t *testing.T) {
	never := delegate.Is(errOther)
	base := delegate.Skip().ApplyTo(never).ApplyTo(never).ApplyTo(never)
	hit, miss := base.ApplyTo(delegate.Is(errBoom)), base.ApplyTo(never)
	assert.Equal(t, delegate.ActionSkip, decisions(t, 1, hit)[0].Action)
	assert.Equal(t, delegate.ActionPass, decisions(t, 1, miss)[0].Action)
	assert.Equal(t, delegate.ActionPass, decisions(t, 1, base)[0].Action)
}

func TestBudgetHoldsInAnyPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		skip := delegate.Skip().WithBudget(3, time.Minute)
		skipped := func(n int) (count int) {
			for _, d := range decisions(t, n, skip) {
				if d.Action == delegate.ActionSkip {
					count++
				} else {
					assert.Equal(t, "Skip", d.OverBudget)
				}
			}
			return count
		}
		assert.Equal(t, 1, skipped(1))
		time.Sleep(59 * time.Second)
		assert.Equal(t, 2, skipped(9))
		time.Sleep(time.Second)
		assert.Equal(t, 1, skipped(9), "only the first use has left the period")
		time.Sleep(59 * time.Second)
		assert.Equal(t, 2, skipped(9))
	})
}

type embedding struct{ delegate.SkipPolicy }

func TestMistakesInAChain(t *testing.T) {
	move := delegate.MoveTo(dlq)
	for want, policies := range map[string][]delegate.Policy{
		"at least one policy":                 {},
		"policy 2, <nil>: the policy is nil":  {delegate.Retry(1), nil},
		"Retry(-1): the count -1 is negative": {delegate.Retry(-1)},
		"the delay -1s is negative":           {delegate.Retry(1).WithInterval(-time.Second)},
		"the delay -2s is negative":           {delegate.Hold().WithIncrementalDelay(0, -2*time.Second, 0)},
		"the delay -3s is negative":           {move.WithDelay(-3 * time.Second)},
		"factor NaN":                          {delegate.Retry(1).WithExponentialDelay(1, math.NaN(), 0)},
		"jitter 2":                            {delegate.Retry(1).WithJitter(2)},
		"the count -2":                        {move.WithMaxRetries(-2)},
		"budget -1":                           {move.WithBudget(-1, time.Second)},
		"period 0s":                           {delegate.Skip().WithBudget(1, 0)},
		"longest hold 0s":                     {delegate.Hold().WithMaxHold(0)},
		"endpoint is nil":                     {delegate.MoveTo(nil)},
		"nil matcher":                         {delegate.Stop().ApplyTo(nil)},
		"zero delegate.RetryPolicy":           {delegate.RetryPolicy{}},
		`Retry(3), is unreachable behind MoveTo("dlq")`: {move, delegate.Retry(3)},
		"Skip, is unreachable behind RetryForever":      {delegate.RetryForever(), delegate.Stop(), delegate.Skip()},
		"unreachable behind Hold":                       {delegate.Hold(), move},
		"unreachable behind Stop":                       {delegate.Stop(), move},
	} {
		_, err := delegate.NewChain(policies...)
		assert.ErrorIs(t, err, delegate.ErrConfig, want)
		assert.ErrorContains(t, err, want)
	}
	for _, first := range []delegate.Policy{
		delegate.Retry(0), move.WithMaxRetries(1), move.WithBudget(1, time.Second), move.Exclude(delegate.Is(errBoom)),
		delegate.Hold().WithMaxHold(time.Second), embedding{delegate.Skip()},
	} {
		_, err := delegate.NewChain(first, delegate.Skip(), delegate.Stop())
		assert.NoError(t, err)
	}
}

func TestMistakesInAMove(t *testing.T) {
	yes := func(delegate.Destination) bool { return true }
	move, mqtt := delegate.MoveTo(dlq), delegate.MoveTo(described{to: delegate.Destination{System: "mqtt", NoHeaders: true}})
	for _, c := range []struct {
		policy delegate.Policy
		from   delegate.Subscription
		want   string
	}{
		{move, delegate.Subscription{}, ""},
		{move.WithMaxRetries(1), delegate.Subscription{Reads: yes}, ""},
		{move.WithMaxRetries(1).WithDelay(1), delegate.Subscription{Reads: yes, Waits: yes}, ""},
		{delegate.Retry(1), delegate.Subscription{NoHeaders: true}, ""},
		{move, delegate.Subscription{Reads: yes}, "own subscription"},
		{&move, delegate.Subscription{Reads: yes}, "own subscription"},
		{delegate.Custom(move), delegate.Subscription{Reads: yes}, "own subscription"},
		{delegate.Custom(move).WithMaxRetries(1), delegate.Subscription{Reads: yes}, ""},
		{move.WithMaxRetries(1).WithDelay(1), delegate.Subscription{Reads: yes}, "retry topics"},
		{move.WithMaxRetries(1), delegate.Subscription{NoHeaders: true}, "travels in a header"},
		{mqtt.WithMaxRetries(1), delegate.Subscription{}, "travels in a header"},
		{mqtt.WithDelay(1), delegate.Subscription{}, "on mqtt cannot wait"},
		{delegate.MoveTo(described{to: dlq.to, err: errBoom}), delegate.Subscription{}, `MoveTo("dlq"): boom`},
	} {
		chain, err := delegate.NewChain(c.policy)
		require.NoError(t, err)
		if err := chain.Check(t.Context(), c.from); c.want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
	}
}

func TestSending(t *testing.T) {
	var events []string
	refusal := error(nil)
	d := delegate.Sending(
		func(_ context.Context, s string) error { events = append(events, "send "+s); return refusal },
		func(v string, err error) string { return v + "/" + err.Error() },
	).ErrorMustMatch(delegate.Is(errBoom)).
		BeforeSend(func(_ context.Context, s string, _ error) { events = append(events, "before "+s) })

	require.NoError(t, d.Delegate(t.Context(), "a", errBoom))
	assert.ErrorIs(t, d.Delegate(t.Context(), "b", errOther), errOther)
	assert.Equal(t, []string{"before a/boom", "send a/boom"}, events)
	refusal = errors.New("refused")
	assert.ErrorIs(t, d.Delegate(t.Context(), "c", errBoom), refusal)
}

func TestAListOfPoliciesCountsAsItsMembers(t *testing.T) {
	const s = time.Second
	tier := func(d time.Duration) delegate.Policy { return delegate.MoveTo(dlq).WithDelay(d).WithMaxRetries(1) }
	tiers := delegate.Policies{tier(2 * s), delegate.Policies{tier(3 * s)}}
	assert.Equal(t, []time.Duration{s, 2 * s, 3 * s, 4 * s, 0},
		delays(t, 5, delegate.Retry(1).WithInterval(s), tiers, delegate.Policies{}, delegate.Retry(1).WithInterval(4*s), delegate.MoveTo(dlq)))
	assert.Equal(t, []time.Duration{2 * s, 3 * s, 0}, delays(t, 3, delegate.Custom(tiers).ApplyTo(delegate.Is(errBoom)), delegate.MoveTo(dlq)))

	_, err := delegate.NewChain(delegate.Policies{delegate.Skip()}, tiers)
	assert.ErrorContains(t, err, "unreachable")
	missing := delegate.Policies{delegate.MoveTo(described{err: errOther})}
	for _, policy := range []delegate.Policy{missing, delegate.Custom(missing)} {
		chain, err := delegate.NewChain(policy)
		require.NoError(t, err)
		assert.ErrorIs(t, chain.Check(t.Context(), delegate.Subscription{}), errOther)
	}
}
