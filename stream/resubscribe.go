package stream

import (
	"time"

	"github.com/aloestream/aloe/internal/engine"
)

// ResubscribeOption configures [Stream.ResubscribeOnError].
type ResubscribeOption func(*resubscription)

// Backoff sets the first and the longest wait before a resubscription.
// The defaults are 1 s and 30 s.
func Backoff(initial, longest time.Duration) ResubscribeOption {
	return func(r *resubscription) { r.initial, r.longest = initial, longest }
}

type resubscription struct{ initial, longest time.Duration }

// ResubscribeOnError subscribes again to the steps before it when they end with an error,
// once the old subscription has fully ended. A broker then delivers what was unfinished.
// The name appears in logs.
//
// The wait doubles after each failure, less up to a fifth of jitter, and starts over after
// a subscription has lasted as long as the longest wait. It is never shorter than a
// delegate.RetryAfter asks for. Errors that match [ErrStopped] or [ErrConfig] are not retried.
func (s Stream[T]) ResubscribeOnError(name string, opts ...ResubscribeOption) Stream[T] {
	config := resubscription{initial: time.Second, longest: 30 * time.Second}
	for _, opt := range opts {
		opt(&config)
	}
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		return engine.Resubscribe(e, name, config.initial, config.longest, func(e engine.Env) error { return s.subscribe(e, next) })
	}).require(config.initial > 0 && config.longest >= config.initial,
		"ResubscribeOnError %q: the backoff from %v to %v must be positive and not shrink", name, config.initial, config.longest)
}
