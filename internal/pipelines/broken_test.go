package pipelines

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
)

// pushing returns the build function of an operator that does push with each element.
func pushing(push func(*use, *stream.Stage[item], alo.Alo[item])) func(items, *use) items {
	return func(s items, u *use) items {
		return stream.Operate(s, func(stage *stream.Stage[item]) stream.Operator[item] {
			return stream.OperatorFunc[item](func(a alo.Alo[item]) { push(u, stage, a) })
		})
	}
}

func TestTheCheckerFindsBrokenOperators(t *testing.T) {
	for _, c := range []struct {
		operator
		rule rule
		text string
	}{
		{rule: ruleLoss, text: "input 0 was acked before acksEarly#0 had done 0", operator: operator{
			name: "acksEarly", step: fullStep, yields: func(item) []item { return nil },
			build: pushing(func(u *use, _ *stream.Stage[item], a alo.Alo[item]) {
				a.Ack()
				u.must(a.Value())
			}),
		}},
		{rule: ruleLoss, text: "input 1 was acked before Consume#1 had done 1", operator: operator{
			name:  "dropsOne",
			build: func(s items, _ *use) items { return s.Filter(func(it item) bool { return it.input != 1 }) },
		}},
		{rule: ruleLoss, text: "input [0] was acked as moved before anything had taken it", operator: operator{
			name:  "movesNowhere",
			build: pushing(func(_ *use, _ *stream.Stage[item], a alo.Alo[item]) { a.Handle().Settle(alo.Moved, errPoison) }),
		}},
		{rule: ruleLoss, text: "inputs [0 1 2] were never acked", operator: operator{
			name:  "passesNothing",
			build: func(s items, _ *use) items { return s.RateLimit(stream.NewRate(0)) },
		}},
		{rule: ruleBlame, text: "good input [0] was given up", operator: operator{
			name:  "failsGoodInput",
			build: func(s items, _ *use) items { return s.Check(func(item) error { return errPoison }) },
		}},
		{rule: ruleOrder, text: "Consume#1 did 1 for the first time after 2", operator: operator{
			name: "reversesBatches",
			build: func(s items, _ *use) items {
				return stream.FlatMap(stream.Batch(s, 3, time.Second), func(_ context.Context, batch []item) ([]item, error) {
					slices.Reverse(batch)
					return batch, nil
				})
			},
		}},
		{rule: ruleConcurrency, text: "Consume#1 has 2 calls at once, and may have 1", operator: operator{
			name: "exceedsItsLimit", order: unordered, limit: one,
			build: func(s items, _ *use) items { return s.Concurrent(2) },
		}},
		{rule: ruleLeak, text: "input [0] was not settled when Run had returned", operator: operator{
			name:  "forgetsElements",
			build: pushing(func(*use, *stream.Stage[item], alo.Alo[item]) {}),
		}},
		{rule: ruleLeak, text: "goroutines were left behind", operator: operator{
			name:  "leavesAGoroutine",
			build: func(s items, _ *use) items { return s.Finally(func() { go func() { select {} }() }) },
		}},
		{rule: ruleStability, text: "a subscription ended with: ", operator: operator{
			name: "endsTheSubscription",
			build: func(s items, u *use) items {
				return s.Check(func(item) error {
					if u.now() == 0 {
						return errors.New("no reason")
					}
					return nil
				}).OnErrorEmit().ResubscribeOnError("broken")
			},
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := (&plan{inputs: make([]input, 3), sources: make([][]*stage, 1), stages: []*stage{
				{operator: &c.operator},
				{operator: named("Consume"), faults: faults{latency: 10 * ms}},
				{operator: named("RetryThenMove")},
			}}).numbered()
			history := runPlan(t, p)
			found := check(p, history)
			if assert.NotEmpty(t, found) {
				var reports string
				for _, v := range found {
					reports += report(p, history, v)
				}
				assert.Contains(t, reports, string(c.rule)+": "+c.text)
			}
		})
	}
}
