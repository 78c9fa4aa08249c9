package stream

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/aloestream/aloe/internal/fault"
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
	return derive(s, func(e env, next sink[T]) error {
		outer, r := e.sub, e.sub.run
		stop := outer.all.stop
		for wait := config.initial; ; wait += min(wait, config.longest-wait) {
			began := time.Now()
			err := r.subscribe(stop, outer, func(inner *subscription) error {
				e := e
				e.sub = inner
				return s.subscribe(e, next)
			})
			if err == nil || isFinal(err) || stop.Err() != nil && (errors.Is(err, ErrGraceExpired) || outer.finite.Load()) {
				return err
			}
			if time.Since(began) >= config.longest {
				wait = config.initial
			}
			jittered := max(wait-rand.N(wait/5+1), fault.RetryAfter(err))
			r.log.log(r.values, slog.LevelError, "the subscription failed", func() []slog.Attr {
				return []slog.Attr{slog.String("name", name), slog.Duration("resubscribing_in", jittered), slog.Any("error", err)}
			})
			r.monitor.restarting(err, config.longest)
			waited := sleep(stop, jittered)
			r.monitor.restarted()
			switch {
			case waited:
			case outer.finite.Load() && !outer.failed():
				return errors.Join(interruption(stop), err)
			default:
				return nil
			}
		}
	}).require(config.initial > 0 && config.longest >= config.initial,
		"ResubscribeOnError %q: the backoff from %v to %v must be positive and not shrink", name, config.initial, config.longest)
}
