package delegate_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
)

func TestRequeueGoesByTheBrokersCount(t *testing.T) {
	const s = time.Second
	soon, late := delegate.Requeue().WithIncrementalDelay(s, s, 0), delegate.Requeue().WithIncrementalDelay(10*s, s, 0)
	tiers := []delegate.Policy{soon.WithMaxRetries(2), late.WithMaxRetries(2), delegate.Skip()}
	retried := []delegate.Policy{delegate.Retry(3), soon.WithMaxRetries(2), delegate.Skip()}
	wrapped := []delegate.Policy{delegate.Custom(soon).WithMaxRetries(2), delegate.Skip()}
	for name, c := range map[string]struct {
		policies []delegate.Policy
		failure  delegate.Failure
		action   delegate.Action
		delay    time.Duration
	}{
		"the first wait":                   {tiers, delegate.Failure{Attempts: 1}, delegate.ActionRequeue, s},
		"the second wait":                  {tiers, delegate.Failure{Attempts: 2, Redeliveries: 1}, delegate.ActionRequeue, 2 * s},
		"a later policy starts afresh":     {tiers, delegate.Failure{Attempts: 3, Redeliveries: 2}, delegate.ActionRequeue, 10 * s},
		"all are used up":                  {tiers, delegate.Failure{Attempts: 5, Redeliveries: 4}, delegate.ActionSkip, 0},
		"after the retries":                {retried, delegate.Failure{Attempts: 4, Redeliveries: 1}, delegate.ActionRequeue, 2 * s},
		"retries do not raise the limit":   {retried, delegate.Failure{Attempts: 4, Redeliveries: 2}, delegate.ActionSkip, 0},
		"in a custom policy":               {wrapped, delegate.Failure{Attempts: 2, Redeliveries: 1}, delegate.ActionRequeue, 2 * s},
		"the default delay":                {[]delegate.Policy{delegate.Requeue().WithJitter(0)}, delegate.Failure{Attempts: 9, Redeliveries: 8}, delegate.ActionRequeue, 30 * s},
		"the last delivery goes on":        {tiers, delegate.Failure{Attempts: 1, LastDelivery: true}, delegate.ActionSkip, 0},
		"or else is retried in place":      {[]delegate.Policy{soon}, delegate.Failure{Attempts: 5, Redeliveries: 4, LastDelivery: true}, delegate.ActionRetry, 5 * s},
		"a batch is split first":           {tiers, delegate.Failure{Attempts: 1, Divisible: true}, delegate.ActionSplit, 0},
		"a fatal message is not run again": {tiers, delegate.Failure{Attempts: 1, Err: fault.ErrCrashed}, delegate.ActionSkip, 0},
	} {
		t.Run(name, func(t *testing.T) {
			chain, err := delegate.NewChain(c.policies...)
			require.NoError(t, err)
			if c.failure.Source = new(alo.Message); c.failure.Err == nil {
				c.failure.Err = errBoom
			}
			d, err := chain.Decide(t.Context(), &c.failure)
			require.NoError(t, err)
			assert.Equal(t, c.action, d.Action)
			assert.Equal(t, c.delay, d.Delay)
		})
	}
}
