package stream

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/syncx"
)

// EnforceActivity ends the subscription with [ErrInactive] when no element has arrived for
// limit. It is for streams with steady traffic, where silence means that something is broken;
// follow it with [Stream.ResubscribeOnError] to reconnect. Time spent in the later steps, or
// paused, is not silence. There is no failed element, so policies are not asked.
func (s Stream[T]) EnforceActivity(limit time.Duration) Stream[T] {
	return derive(s, func(e engine.Env, next engine.Sink[T]) error {
		var (
			began = time.Now()
			last  atomic.Int64 // since began
			busy  atomic.Int64
		)
		ctx, cancel := context.WithCancel(e.Sub.Context())
		defer cancel()
		e.Sub.Go(func() {
			for wait := limit; syncx.Sleep(ctx, wait); {
				if pause := e.Sub.Pause(); busy.Load() > 0 || pause.Paused() {
					pause.Wait(ctx)
					wait = limit
				} else if wait = limit - (time.Since(began) - time.Duration(last.Load())); wait <= 0 {
					e.Sub.Fail(fmt.Errorf("%w: nothing has arrived for %v", ErrInactive, limit))
				}
			}
		})
		return s.subscribe(e, func(seq *engine.Sequence, v T, el *engine.Element) {
			busy.Add(1)
			next(seq, v, el)
			last.Store(int64(time.Since(began)))
			busy.Add(-1)
		})
	}).require(limit > 0, "EnforceActivity: the limit %v is not positive", limit)
}
