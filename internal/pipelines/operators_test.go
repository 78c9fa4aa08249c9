package pipelines

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/reactivex/rxgo/v2"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/rx"
)

type items = stream.Stream[item]

// operator says how to add an operator to a pipeline, and what the manual promises about it.
// Only name and build are required: the rest describes how it differs from doing nothing.
type operator struct {
	name string
	// build applies the operator. If it has a step, that must call u.do, or the like, with each item.
	build func(s items, u *use) items
	step  stepKind
	// sized is set if it uses the stage's n or wait.
	sized bool
	// weight makes it that many times as likely to be drawn.
	weight int
	// trunkOnly is set if it cannot be used in a branch.
	trunkOnly bool

	// yields returns the items that it passes on for one that it is given.
	yields func(item) []item
	// fork returns the items that a branch gets. An operator that has it is given two branches.
	fork func(it item, branch int) []item
	// order is the most that is left of the order after it.
	order order
	// limit returns how many calls at once it allows of each later step.
	limit func(n int) int
	// buffers is set if it holds items back, so that those of another branch can pass them.
	buffers bool
	// custom is set for Operate, which may pass items on from goroutines that no earlier pool counts.
	custom bool
	// pooled is set if its limit also covers what later operators do on their timers and confirmations.
	pooled bool
	// splits is set if it passes on children, whose parent is settled after the last of them.
	splits bool
	// nacks is set if it has failures of its own or of earlier steps nacked.
	nacks bool
	// cutsShort is set if it can end each subscription before a checkpoint has covered anything.
	cutsShort bool
	// retriesLate is set if later items may pass one that fails in its step.
	retriesLate bool

	// joins is set if it passes on one element for several.
	joins bool
	// keepsState is set if it needs each element to have one lane, and its sources to make checkpoints.
	keepsState bool

	// stalls is set if poison can stop its lane for good in a pipeline that has it.
	stalls bool
	// requeues is set for a policy that needs its sources to be queues.
	requeues bool
	// impatient is set for a policy that gives an item up during an outage.
	impatient bool
}

type stepKind int

const (
	noStep    stepKind = iota
	plainStep          // it has no context, and so must not be slow
	fullStep
	sendStep // its calls are a sender's verdicts, which are not limited like calls of a function
)

func one(int) int     { return 1 }
func upToN(n int) int { return n }

var operators = []*operator{
	{name: "Consume", step: fullStep, build: func(s items, u *use) items { return s.Consume(u.do) }},
	{name: "Map", step: fullStep, build: func(s items, u *use) items {
		return stream.Map(s, func(ctx context.Context, it item) (item, error) { return it, u.do(ctx, it) }, stream.Timeout(time.Minute))
	}},
	{name: "PureMap", step: fullStep, build: func(s items, u *use) items {
		return stream.Map(s, func(ctx context.Context, it item) (item, error) { return it, u.do(ctx, it) }, stream.Pure())
	}},
	{name: "Filter", step: plainStep, yields: mostItems, build: func(s items, u *use) items {
		return s.Filter(func(it item) bool { return len(mostItems(u.must(it))) > 0 })
	}},
	{name: "FilterMap", step: fullStep, yields: mostItems, build: func(s items, u *use) items {
		return stream.FilterMap(s, func(ctx context.Context, it item) (item, bool, error) {
			return it, len(mostItems(it)) > 0, u.do(ctx, it)
		})
	}},
	{name: "Check", step: plainStep, build: func(s items, u *use) items {
		return s.Check(func(it item) error { return u.do(context.Background(), it) })
	}},
	{name: "FlatMap", splits: true, step: fullStep, yields: children, build: func(s items, u *use) items {
		return stream.FlatMap(s, func(ctx context.Context, it item) ([]item, error) { return children(it), u.do(ctx, it) })
	}},
	{name: "FlatMapSeq", splits: true, step: fullStep, yields: children, build: func(s items, u *use) items {
		return stream.FlatMapSeq(s, func(ctx context.Context, it item) iter.Seq2[item, error] {
			return func(yield func(item, error) bool) {
				if err := u.do(ctx, it); err != nil {
					yield(item{}, err)
					return
				}
				for _, child := range children(it) {
					if !yield(child, nil) {
						return
					}
				}
			}
		})
	}},
	{name: "rx.FlatMap", splits: true, step: fullStep, yields: children, build: func(s items, u *use) items {
		return rx.FlatMap[item](s, func(ctx context.Context, it item) rxgo.Observable {
			if err := u.do(ctx, it); err != nil {
				return rxgo.Thrown(err)
			}
			return rxgo.Just(children(it))()
		})
	}},
	{name: "Batch", joins: true, splits: true, step: fullStep, sized: true, weight: 3, buffers: true, build: func(s items, u *use) items {
		return stream.FlatMap(stream.Batch(s, u.n, u.wait), func(ctx context.Context, batch []item) ([]item, error) {
			batch = settledTogether(batch)
			return batch, u.doAll(ctx, batch)
		})
	}},
	{name: "ConsumeBatches", step: fullStep, sized: true, weight: 2, buffers: true, build: func(s items, u *use) items {
		return stream.ConsumeBatches(s, u.n, u.wait, u.doAll)
	}},
	{name: "MapBatches", step: fullStep, sized: true, buffers: true, build: func(s items, u *use) items {
		return stream.MapBatches(s, u.n, u.wait, func(ctx context.Context, batch []item) ([]item, error) { return batch, u.doAll(ctx, batch) })
	}},
	{name: "MapBatchesByMember", step: fullStep, sized: true, buffers: true, retriesLate: true, build: func(s items, u *use) items {
		return stream.MapBatches(s, u.n, u.wait, func(ctx context.Context, batch []item) ([]item, error) {
			return batch, stream.MemberErrors(u.call(ctx, batch, false))
		})
	}},
	{name: "ConsumeBatchesByMember", step: fullStep, sized: true, weight: 2, buffers: true, retriesLate: true, build: func(s items, u *use) items {
		return stream.ConsumeBatches(s, u.n, u.wait, func(ctx context.Context, batch []item) error {
			if errs := u.call(ctx, batch, false); errors.Join(errs...) != nil {
				return stream.MemberErrors(errs)
			}
			return nil
		})
	}},
	{name: "Deduplicate", joins: true, step: plainStep, sized: true, weight: 2, buffers: true, limit: one, build: func(s items, u *use) items {
		return stream.Deduplicate(s, stream.Deduplication[item, string]{
			Key:    func(it item) string { return strconv.Itoa(u.must(it).key) + "/" + it.path },
			Window: u.wait, MaxKeys: 2 * u.n,
			Reduce: func(kept, next item) item {
				kept.standsFor |= next.standsFor
				kept.settledWith |= next.settledWith
				return kept
			},
		})
	}},
	{name: "ConcurrentByKey", pooled: true, step: plainStep, sized: true, weight: 4, order: perKey, limit: upToN, buffers: true, build: func(s items, u *use) items {
		return stream.ConcurrentByKey(s, u.n, func(it item) int { return u.must(it).key })
	}},
	{name: "Concurrent", sized: true, order: unordered, limit: upToN, build: func(s items, u *use) items { return s.Concurrent(u.n) }},
	{name: "Sequential", weight: 3, limit: one, build: func(s items, _ *use) items { return s.Sequential() }},
	{name: "Route", step: plainStep, weight: 2, fork: routed, build: func(s items, u *use) items {
		return stream.Route(s, func(it item) int { return u.must(it).key % 2 }, u.branch(0), u.branch(1))
	}},
	{name: "Tee", splits: true, weight: 2, fork: copied, build: func(s items, u *use) items {
		branch := func(i int) stream.Branch[item, item] {
			return func(s items) items {
				return u.branch(i)(stream.Map(s, func(_ context.Context, it item) (item, error) { return copied(it, i)[0], nil }, stream.Pure()))
			}
		}
		return stream.Tee(s, branch(0), branch(1))
	}},
	{name: "Send", step: sendStep, weight: 4, buffers: true, retriesLate: true, build: func(s items, u *use) items {
		return stream.Send(s, u.sender(), func(it item) (item, error) { return it, nil })
	}},
	{name: "RateLimit", sized: true, build: func(s items, u *use) items { return s.RateLimit(stream.NewRate(float64(10 * u.n))) }},
	// Once the input has run out, it can end every subscription before the policies have given poison up.
	{name: "EnforceActivity", cutsShort: true, stalls: true, build: func(s items, _ *use) items { return s.EnforceActivity(3 * time.Second) }},
	{name: "WithContext", step: fullStep, build: func(s items, u *use) items {
		return s.WithContext(func(ctx context.Context, it item) context.Context { return context.WithValue(ctx, u, it) }).
			Consume(func(ctx context.Context, _ item) error { return u.do(ctx, ctx.Value(u).(item)) })
	}},
	{name: "Hooks", build: func(s items, u *use) items {
		return s.OnAck(func(it item) { u.note("OnAck of %v", it) }).
			OnNack(func(it item, _ error) { u.note("OnNack of %v", it) }).
			OnDiscard(func(it item) { u.note("OnDiscard of %v", it) })
	}},
	{name: "Operate", custom: true, splits: true, step: fullStep, yields: children, build: func(s items, u *use) items {
		return stream.Operate(s, func(stage *stream.Stage[item]) stream.Operator[item] {
			return stream.OperatorFunc[item](func(a alo.Alo[item]) {
				if stage.Try(a.Handle(), func(ctx context.Context) error { return u.do(ctx, a.Value()) }) {
					for _, child := range stream.Split(a, children(a.Value())...) {
						stage.Emit(child)
					}
				}
			})
		})
	}},
	{name: "AsyncOperate", custom: true, step: fullStep, sized: true, weight: 2, build: func(s items, u *use) items {
		return stream.Operate(s, func(stage *stream.Stage[item]) stream.Operator[item] {
			return inBackground(stage, u.n, func(a alo.Alo[item]) {
				if stage.Try(a.Handle(), func(ctx context.Context) error { return u.do(ctx, a.Value()) }) {
					stage.Emit(a)
				}
			})
		})
	}},
	{name: "Aggregate", keepsState: true, custom: true, step: fullStep, build: aggregated},
	{name: "Window", keepsState: true, custom: true, splits: true, step: fullStep, sized: true, build: besideWindows},
	{name: "AddErrorDelegation", build: func(s items, u *use) items { return s.AddErrorDelegation(delegate.Func[item](u.takePoison)) }},
	{name: "DelegatedConsume", nacks: true, step: fullStep, stalls: true, build: func(s items, u *use) items {
		return s.AddErrorDelegation(delegate.Func[item](u.takePoison)).Consume(u.do).OnErrorDelegate()
	}},
	{name: "ResubscribeOnError", trunkOnly: true, build: func(s items, u *use) items {
		return s.ResubscribeOnError(u.id, stream.Backoff(500*ms, 4*time.Second))
	}},
	{name: "Finally", build: func(s items, u *use) items { return s.Finally(func() { u.note("called") }) }},
}

// inBackground returns an operator that queues up to n elements, and works them off in order.
func inBackground(stage *stream.Stage[item], n int, work func(alo.Alo[item])) stream.OperatorFunc[item] {
	queue, turn := make(chan alo.Alo[item], n), make(chan struct{}, 1)
	return func(a alo.Alo[item]) {
		queue <- a
		stage.Go(func() {
			turn <- struct{}{}
			defer func() { <-turn }()
			work(<-queue)
		})
	}
}

func named(name string) *operator {
	all := slices.Concat(operators, policies)
	return all[slices.IndexFunc(all, func(op *operator) bool { return op.name == name })]
}
