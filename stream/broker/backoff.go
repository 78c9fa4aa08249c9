package broker

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/aloestream/aloe/internal/fault"
)

// stableAfter is how long a connection must last for the backoff to start over.
const stableAfter = 10 * time.Second

// Backoff spaces out attempts to reach a broker. The zero value is ready. It is not safe for
// concurrent use.
type Backoff struct {
	// First is the first wait. The default is 100 ms.
	First time.Duration
	// Longest is the longest wait. The default of 3 s lets work resume within 10 s of an
	// outage's end, even if a hold first waits 4 s for its next probe.
	Longest time.Duration
	// Waits counts the calls of Next. Setting it to 0 starts over.
	Waits int

	connected time.Time
}

// Next returns the next wait: twice the last, less up to a fifth of jitter.
func (b *Backoff) Next() time.Duration {
	if !b.connected.IsZero() && time.Since(b.connected) >= stableAfter {
		b.Waits = 0
	}
	wait, longest := cmp.Or(b.First, 100*time.Millisecond), cmp.Or(b.Longest, 3*time.Second)
	for i := 0; i < b.Waits && wait < longest; i++ {
		wait *= 2
	}
	b.Waits, b.connected, wait = b.Waits+1, time.Time{}, min(wait, longest)
	return wait - rand.N(wait/5+1)
}

// Connected notes that an attempt has succeeded. The backoff starts over only if the connection
// then lasts 10 s, so a broker that accepts and hangs up at once is not flooded.
func (b *Backoff) Connected() { b.connected = time.Now() }

// Reconnect waits and calls connect until that succeeds, after a connection was lost with the
// given error. Meanwhile it shows the latest error with [Outlet.Report]. A source keeps one
// backoff for all its connections.
//
// It gives up when ctx ends, and at an error that matches stream.ErrConfig, unless that is
// [Denied] for something that has worked before.
func (o *Outlet[T]) Reconnect(ctx context.Context, backoff *Backoff, lost error, connect func() error) error {
	for err := lost; err != nil; err = connect() {
		err = AsOutage(err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case fault.Of(err) == fault.Config:
			return err
		}
		o.Report(err)
		if !Sleep(ctx.Done(), max(backoff.Next(), fault.RetryAfter(err))) {
			return ctx.Err()
		}
	}
	backoff.Connected()
	o.Report(nil)
	return nil
}
