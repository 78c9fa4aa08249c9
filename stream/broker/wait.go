package broker

import (
	"time"

	"github.com/aloestream/aloe/internal/syncx"
)

// Signal is a channel that wakes one goroutine, now or when it next receives. Its one method,
//
//	Raise()
//
// does not block.
type Signal = syncx.Signal

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return syncx.NewSignal() }

// Sleep reports whether d passed before stop closed. stop is the Done of a context or a [Lane].
func Sleep(stop <-chan struct{}, d time.Duration) bool { return syncx.SleepUnless(stop, d) }
