package main

import (
	"context"
	"iter"

	"github.com/destel/rill"
	"github.com/reactivex/rxgo/v2"
	"github.com/samber/ro"
)

// The four steps are triple, keep, shift and a sink that adds up. Their values are too large
// for the runtime's cache of boxed integers, as real ones are.
func triple(v int) int { return 3*v + 1000 }
func keep(v int) bool  { return v%8 != 0 }
func shift(v int) int  { return v + 7 }

// rxBuffer is the capacity of the channels between RxGo's operators.
const rxBuffer = 1024

// local is a pipeline over the numbers below n, which adds its output to a tally.
type local func(ctx context.Context, n int, out *tally) error

// yielding returns the contender whose output must be what expect says.
func (l local) yielding(expect func(n int) tally, name string, n int) contender {
	return contender{
		name: name, n: n,
		stage: func(ctx context.Context, _ *session, j job) (sample, error) { return spawnFor(ctx, j, expect(j.N)) },
		run: func(ctx context.Context, j job, m *meter) error {
			m.start()
			defer m.stop()
			return l(ctx, j.N, &m.Output)
		},
	}
}

func fourSteps(name string, n int, l local) contender {
	return l.yielding(func(n int) (want tally) {
		for v := range n {
			if v = triple(v); keep(v) {
				want.add(uint64(shift(v)))
			}
		}
		return want
	}, name, n)
}

func upTo(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for v := range n {
			if !yield(v) {
				return
			}
		}
	}
}

func rxNumbers(n int) rxgo.Observable {
	items := make(chan rxgo.Item, rxBuffer)
	go func() {
		defer close(items)
		for v := range n {
			items <- rxgo.Of(v)
		}
	}()
	return rxgo.FromChannel(items)
}

func rxgoSteps(_ context.Context, n int, out *tally) error { return observeSteps(n, out) }

// rxgoCancellable can be stopped, as a pipeline on rx.Observable must be.
func rxgoCancellable(ctx context.Context, n int, out *tally) error {
	return observeSteps(n, out, rxgo.WithContext(ctx))
}

func observeSteps(n int, out *tally, opts ...rxgo.Option) error {
	buffered := rxgo.WithBufferedChannel(rxBuffer)
	for item := range rxNumbers(n).
		Map(func(_ context.Context, v any) (any, error) { return triple(v.(int)), nil }, buffered).
		Filter(func(v any) bool { return keep(v.(int)) }, buffered).
		Map(func(_ context.Context, v any) (any, error) { return shift(v.(int)), nil }, buffered).
		Observe(opts...) {
		if item.E != nil {
			return item.E
		}
		out.add(uint64(item.V.(int)))
	}
	return nil
}

// rxStepsOf returns the first three steps as an Observable for one element.
func rxStepsOf(_ context.Context, v int) rxgo.Observable {
	return rxgo.Just(v)().
		Map(func(_ context.Context, v any) (any, error) { return triple(v.(int)), nil }).
		Filter(func(v any) bool { return keep(v.(int)) }).
		Map(func(_ context.Context, v any) (any, error) { return shift(v.(int)), nil })
}

// rxForEach observes those Observables in a plain loop.
func rxForEach(ctx context.Context, n int, out *tally) error {
	cancellable := rxgo.WithContext(ctx)
	for v := range n {
		for item := range rxStepsOf(ctx, v).Observe(cancellable) {
			if item.E != nil {
				return item.E
			}
			out.add(uint64(item.V.(int)))
		}
	}
	return ctx.Err()
}

func rillSteps(_ context.Context, n int, out *tally) error {
	tripled := rill.Map(rill.FromSeq(upTo(n), nil), 1, func(v int) (int, error) { return triple(v), nil })
	kept := rill.Filter(tripled, 1, func(v int) (bool, error) { return keep(v), nil })
	shifted := rill.Map(kept, 1, func(v int) (int, error) { return shift(v), nil })
	return rill.ForEach(shifted, 1, func(v int) error { out.add(uint64(v)); return nil })
}

// roSteps runs on the subscriber's goroutine, from a source that takes no locks.
func roSteps(_ context.Context, n int, out *tally) (err error) {
	ro.Pipe3(ro.Range(0, int64(n)), ro.Map(func(v int64) int { return triple(int(v)) }), ro.Filter(keep), ro.Map(shift)).
		Subscribe(ro.NewObserver(func(v int) { out.add(uint64(v)) }, func(e error) { err = e }, func() {})).Wait()
	return err
}
