package engine

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/internal/syncx"
)

// Resubscribe calls subscribe with one inner subscription after another, for as long as they end
// with an error that a new one may cure. It waits from initial to longest in between.
func Resubscribe(e Env, name string, initial, longest time.Duration, subscribe func(Env) error) error {
	outer, r := e.Sub, e.Sub.run
	stop := outer.all.stop
	for wait := initial; ; wait += min(wait, longest-wait) {
		began := time.Now()
		err := r.subscribe(stop, outer, func(inner *Subscription) error {
			e.Sub = inner
			return subscribe(e)
		})
		if err == nil || RulesOutRestart(err) || stop.Err() != nil && (errors.Is(err, ErrGraceExpired) || outer.finite.Load()) {
			return err
		}
		if time.Since(began) >= longest || errors.Is(err, ErrStepStuck) {
			wait = initial
		}
		jittered := max(wait-rand.N(wait/5+1), fault.RetryAfter(err))
		r.log.Log(r.values, slog.LevelError, "the subscription failed", func() []slog.Attr {
			return []slog.Attr{slog.String("name", name), slog.Duration("resubscribing_in", jittered), slog.Any("error", err)}
		})
		r.monitor.restarting(err, longest)
		waited := syncx.Sleep(stop, jittered)
		r.monitor.restarted()
		switch {
		case waited:
		case outer.finite.Load() && !outer.Failed():
			return errors.Join(interruption(stop), err)
		default:
			return nil
		}
	}
}
