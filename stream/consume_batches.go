package stream

import (
	"context"
	"time"

	"github.com/aloestream/aloe/internal/engine"
)

// ConsumeBatches calls f with batches gathered as by [Batch], and passes on, in order, the
// elements that it has handled. Unlike a policy after Batch, it finds the members at fault.
//
// If f returns [MemberErrors], only the members that failed are retried, skipped or moved.
// If it returns any other error, the whole batch is retried or held as the policies say.
// When they would give it up, it is halved instead, again and again and in order, and only
// the members that fail alone are given up. Halves are not retried afresh, so one bad member
// in 1,000 costs about 20 more calls.
//
// A member may so be handed to f several times: f must be atomic or idempotent.
func ConsumeBatches[T any](s Stream[T], size int, wait time.Duration, f func(context.Context, []T) error, opts ...StepOption) Stream[T] {
	s, config := newBatchStep(s, "ConsumeBatches", f, opts)
	return batching(s.with(engine.Facts{Effects: !config.Pure, Reordered: true}), config, size, wait, func(e engine.Env, next engine.Sink[T]) func(*engine.Sequence, engine.Members[T]) {
		c := engine.NewCall(config, e, func(ctx context.Context, values []T) (struct{}, error) { return struct{}{}, f(ctx, values) })
		return func(seq *engine.Sequence, batch engine.Members[T]) { engine.ConsumeBatch(c, seq, batch, next) }
	})
}

// MapBatches is [ConsumeBatches] for a bulk call whose results go on. f returns one result for
// each member, in the order given, and each is passed on in place of its member. Beside
// [MemberErrors], the results of the members that failed are ignored.
func MapBatches[T, U any](s Stream[T], size int, wait time.Duration, f func(context.Context, []T) ([]U, error), opts ...StepOption) Stream[U] {
	s, config := newBatchStep(s, "MapBatches", f, opts)
	return batching(s.with(engine.Facts{Effects: !config.Pure, Reordered: true}), config, size, wait, func(e engine.Env, next engine.Sink[U]) func(*engine.Sequence, engine.Members[T]) {
		c := engine.NewCall(config, e, f)
		return func(seq *engine.Sequence, batch engine.Members[T]) { engine.MapBatch(c, seq, batch, next) }
	})
}
