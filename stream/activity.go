package stream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// ErrInactive is the error of [Stream.EnforceActivity].
var ErrInactive = errors.New("the stream is inactive")

// EnforceActivity ends the subscription with [ErrInactive] when no element has arrived for
// limit. It is for streams with steady traffic, where silence means that something is broken;
// follow it with [Stream.ResubscribeOnError] to reconnect. Time spent in the later steps, or
// paused, is not silence. There is no failed element, so policies are not asked.
func (s Stream[T]) EnforceActivity(limit time.Duration) Stream[T] {
	return derive(s, func(e env, next sink[T]) error {
		var (
			began = time.Now()
			last  atomic.Int64 // since began
			busy  atomic.Int64
		)
		ctx, cancel := context.WithCancel(e.sub.all.stop)
		defer cancel()
		e.sub.spawn(func() {
			for wait := limit; sleep(ctx, wait); {
				if pause := e.sub.run.pause; busy.Load() > 0 || pause.paused() {
					pause.wait(ctx)
					wait = limit
				} else if wait = limit - (time.Since(began) - time.Duration(last.Load())); wait <= 0 {
					e.sub.fail(fmt.Errorf("%w: nothing has arrived for %v", ErrInactive, limit))
				}
			}
		})
		return s.subscribe(e, func(seq *sequence, v T, el *element) {
			busy.Add(1)
			next(seq, v, el)
			last.Store(int64(time.Since(began)))
			busy.Add(-1)
		})
	}).require(limit > 0, "EnforceActivity: the limit %v is not positive", limit)
}
