package wait

import (
	"cmp"
	"context"
	"time"
)

// RetryPause is the first wait before a request is made again.
const RetryPause = 100 * time.Millisecond

// Ended is a context that has ended, for calls that are wanted only for how they begin.
var Ended = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Persist repeats f until it succeeds, fails in a way that again rejects, or ctx ends.
// It returns the last error that was not merely the end of ctx.
func Persist(ctx context.Context, again func(error) bool, f func() error) error {
	var last error
	for pause := RetryPause; ; pause = min(2*pause, time.Second) {
		err := f()
		if err != nil && ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last = err; err == nil || !again(err) || !Sleep(ctx.Done(), pause) {
			return err
		}
	}
}

// Sleep reports whether d passed before stop closed.
func Sleep(stop <-chan struct{}, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-stop:
		return false
	}
}
