package stream

import (
	"context"

	"github.com/aloestream/aloe/internal/engine"
)

// Map replaces each value with f's result.
func Map[T, U any](s Stream[T], f func(context.Context, T) (U, error), opts ...StepOption) Stream[U] {
	s, config := newStep(s, "Map", f, opts)
	return mapping(s, config, f)
}

func mapping[T, U any](s Stream[T], config engine.StepConfig, f func(context.Context, T) (U, error)) Stream[U] {
	return derive(s, func(e engine.Env, next engine.Sink[U]) error {
		return s.subscribe(e, engine.NewCall(config, e, f).Fuse(next))
	})
}

// FilterMap replaces each value with f's result, or drops and acks the element if f returns false.
func FilterMap[T, U any](s Stream[T], f func(context.Context, T) (U, bool, error), opts ...StepOption) Stream[U] {
	s, config := newStep(s, "FilterMap", f, opts)
	return mapping(s, config, func(ctx context.Context, v T) (U, error) {
		u, keep, err := f(ctx, v)
		if err == nil && !keep {
			err = engine.ErrDrop
		}
		return u, err
	})
}

// Filter drops and acks the elements for which keep returns false.
func (s Stream[T]) Filter(keep func(T) bool, opts ...StepOption) Stream[T] {
	s, config := newPlainStep(s, "Filter", keep, pure(opts))
	return mapping(s, config, func(_ context.Context, v T) (T, error) {
		if keep(v) {
			return v, nil
		}
		return v, engine.ErrDrop
	})
}

// Consume calls f with each value, and passes the element on.
func (s Stream[T]) Consume(f func(context.Context, T) error, opts ...StepOption) Stream[T] {
	s, config := newStep(s, "Consume", f, opts)
	return mapping(s.with(engine.Facts{Effects: !config.Pure}), config, func(ctx context.Context, v T) (T, error) { return v, f(ctx, v) })
}

// Check fails the elements for which f returns an error, and passes the others on. It turns
// a value that describes a failure, such as a response with an error status, into one that
// the policies see. A retry would only look at the same value again.
func (s Stream[T]) Check(f func(T) error, opts ...StepOption) Stream[T] {
	s, config := newPlainStep(s, "Check", f, pure(opts))
	return mapping(s, config, func(_ context.Context, v T) (T, error) { return v, f(v) })
}

// WithoutValues passes each element on without its value. It lets streams that end in different
// types meet, as the branches of [Route] or [Tee], or in [Merge]. It is not a step.
func (s Stream[T]) WithoutValues() Stream[struct{}] {
	return derive(s, func(e engine.Env, next engine.Sink[struct{}]) error {
		return s.subscribe(e, func(seq *engine.Sequence, _ T, el *engine.Element) { next(seq, struct{}{}, el) })
	})
}
