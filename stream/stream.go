package stream

import "github.com/aloestream/aloe/internal/engine"

// Stream describes a pipeline that yields values of type T. It is immutable and safe to
// share. A mistake made in building it is reported by [Stream.Run], before anything is consumed.
type Stream[T any] struct {
	// connect pushes elements into the sink, and returns once all of them are settled.
	connect func(engine.Env, engine.Sink[T]) error
	facts   engine.Facts
}

func (s Stream[T]) subscribe(e engine.Env, next engine.Sink[T]) error {
	if s.connect == nil {
		return engine.ConfigError("the zero Stream has no source")
	}
	return s.connect(e, next)
}

// derive returns the stream that an operator makes of s.
func derive[T, U any](s Stream[T], connect func(engine.Env, engine.Sink[U]) error) Stream[U] {
	return Stream[U]{connect: connect, facts: s.facts}
}

// require records a mistake unless ok holds.
func (s Stream[T]) require(ok bool, format string, args ...any) Stream[T] {
	if !ok && s.facts.Err == nil {
		s.facts.Err = engine.ConfigError(format, args...)
	}
	return s
}

// with returns s with more facts.
func (s Stream[T]) with(more engine.Facts) Stream[T] {
	s.facts = s.facts.Merge(more)
	return s
}
