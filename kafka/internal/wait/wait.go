package wait

import (
	"cmp"
	"context"
	"time"

	"github.com/aloestream/aloe/stream/broker"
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
	for backoff := (broker.Backoff{First: RetryPause, Longest: time.Second}); ; {
		err := f()
		if err != nil && ctx.Err() != nil {
			return cmp.Or(last, err)
		}
		if last = err; err == nil || !again(err) || !broker.Sleep(ctx.Done(), backoff.Next()) {
			return err
		}
	}
}
