package stream

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// Rate is a limit on elements per second that can be changed while streams run. Streams
// that share one share the limit. Make it with [NewRate].
type Rate struct {
	limiter *rate.Limiter
	turn    syncx.Turn // one waiter at a time holds a reservation, so that a change can cancel it
	changed syncx.Signal
	paused  atomic.Bool
}

// NewRate returns a limit of perSecond, which may be fractional. See [Rate.Set].
func NewRate(perSecond float64) *Rate {
	r := &Rate{limiter: rate.NewLimiter(1, 1), turn: syncx.NewTurn(), changed: syncx.NewSignal()}
	r.Set(perSecond)
	return r
}

// Set changes the limit at once, also for the elements that are waiting. Zero or less
// pauses, and math.Inf(1) lifts the limit. Bursts are at most a hundredth of a second's worth.
func (r *Rate) Set(perSecond float64) {
	if perSecond > 0 {
		r.limiter.SetLimit(rate.Limit(min(perSecond, float64(rate.Inf))))
		r.limiter.SetBurst(int(min(max(perSecond/100, 1), math.MaxInt32)))
	}
	r.paused.Store(!(perSecond > 0))
	r.changed.Raise()
}

// wait reports whether the element's turn came before ctx ended, or stop did during a pause.
func (r *Rate) wait(ctx, stop context.Context) bool {
	if r.paused.Load() && stop.Err() != nil || !r.turn.Take(ctx) {
		return false
	}
	defer r.turn.Release()
	for {
		if r.paused.Load() {
			select {
			case <-r.changed:
				continue
			case <-stop.Done():
				return false
			}
		}
		reservation := r.limiter.Reserve()
		select {
		case <-time.After(reservation.Delay()):
			return true
		case <-r.changed:
			if reservation.Delay() == 0 && !r.paused.Load() {
				return true
			}
			reservation.Cancel()
		case <-ctx.Done():
			reservation.Cancel()
			return false
		}
	}
}

// RateLimit lets elements pass no faster than r allows, across all lanes, by blocking their
// lanes in turn.
func (s Stream[T]) RateLimit(r *Rate) Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			if !r.paused.Load() && r.limiter.Allow() || el.AwaitStart(s.facts, r.wait) {
				next(seq, v, el)
			} else {
				seq.Abandon(el)
			}
		})
	}).require(r != nil && r.limiter != nil, "RateLimit needs a Rate from NewRate")
}
