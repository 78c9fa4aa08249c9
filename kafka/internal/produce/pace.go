package produce

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A window must drain well within the delivery timeout, under a quota or on a slow network. So it
// starts small, and holds no more than the topic has lately confirmed in a quarter of that time.
const (
	timeoutParts  = 4
	initialWindow = 256 << 10
)

// pace measures how many bytes a topic confirms in a period. The zero value is ready.
type pace struct {
	bytes  atomic.Int64
	failed atomic.Int64 // the bytes that have left the window unconfirmed

	mu       sync.Mutex
	since    time.Time // when this period began
	before   int64     // the bytes confirmed by then
	previous int64     // and those of the last period
}

// update takes the sum of all the bytes that have left the window. until is now, or the end of the
// brokers' pauses if that is later.
func (p *pace) update(released int64, period time.Duration, until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	confirmed := released - p.failed.Load()
	if elapsed := until.Sub(p.since); elapsed >= period {
		p.previous = int64(float64(confirmed-p.before) * float64(period) / float64(elapsed))
		p.since, p.before = until, confirmed
	}
	p.bytes.Store(max(p.previous, confirmed-p.before))
}

// window returns how much of the given window the pace allows.
func (p *pace) window(most int64) int64 { return min(most, max(p.bytes.Load(), initialWindow)) }

// throttle follows the pauses that brokers ask for. A broker confirms a request that is over its
// quota at once, so the pause that follows is part of the time that the request has taken.
type throttle struct {
	mu    sync.Mutex
	until time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle. franz-go calls it before the promises of that response.
func (t *throttle) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, afterResponse bool) {
	if afterResponse {
		t.extend(pause)
	}
}

// end returns when the pauses are over, which is now at the earliest.
func (t *throttle) end() time.Time { return t.extend(0) }

func (t *throttle) extend(pause time.Duration) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if until := time.Now().Add(pause); until.After(t.until) {
		t.until = until
	}
	return t.until
}
