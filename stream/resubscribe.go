package stream

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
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
		outer, r := e.Sub, e.Sub.Run
		stop := outer.All.Stop
		for wait := config.initial; ; wait += min(wait, config.longest-wait) {
			began := time.Now()
			err := r.Subscribe(stop, outer, func(inner *engine.Subscription) error {
				e := e
				e.Sub = inner
				return s.subscribe(e, next)
			})
			if err == nil || engine.IsFinal(err) || stop.Err() != nil && (errors.Is(err, ErrGraceExpired) || outer.Finite.Load()) {
				return err
			}
			if time.Since(began) >= config.longest {
				wait = config.initial
			}
			jittered := max(wait-rand.N(wait/5+1), fault.RetryAfter(err))
			r.Log.Log(r.Values, slog.LevelError, "the subscription failed", func() []slog.Attr {
				return []slog.Attr{slog.String("name", name), slog.Duration("resubscribing_in", jittered), slog.Any("error", err)}
			})
			r.Monitor.Restarting(err, config.longest)
			waited := syncx.Sleep(stop, jittered)
			r.Monitor.Restarted()
			switch {
			case waited:
			case outer.Finite.Load() && !outer.Failed():
				return errors.Join(engine.Interruption(stop), err)
			default:
				return nil
			}
		}
	}).require(config.initial > 0 && config.longest >= config.initial,
		"ResubscribeOnError %q: the backoff from %v to %v must be positive and not shrink", name, config.initial, config.longest)
}
