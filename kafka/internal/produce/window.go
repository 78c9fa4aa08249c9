package produce

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/aloestream/aloe/kafka/internal/wait"
)

// A topic's window bounds the memory of a sender's unconfirmed records for it. It is by topic
// so that one which takes no writes holds up no other.
//
// Lanes fill a window faster than a client can empty it, and every record in it is touched
// again when it is written and when it is confirmed. A window that fits in the processor's
// cache makes a relay a fifth cheaper, so it is only as large as the network and the topic need.
const (
	minWindow = 4 << 20
	maxWindow = 16 << 20
	// windowPerPartition keeps batches large enough to compress well.
	windowPerPartition = 256 << 10
	// windowPerMillisecond of round trip lets a gigabyte a second be on its way.
	windowPerMillisecond = 1 << 20
	// windowParts is how many requests a full window travels in, so that filling, compressing
	// and the broker's work overlap.
	windowParts = 8
	// roundTripMemory is how long a quick round trip counts for, at most twice over.
	roundTripMemory = time.Second

	// A window must also drain well within the delivery timeout, under a quota or on a slow network.
	// So it holds no more than the topic has lately confirmed in a quarter of that time, and starts small.
	timeoutParts  = 4
	initialWindow = 256 << 10
)

// roundTrip measures the quickest recent produce request. A mean would include the time
// that requests queue for, which grows with the window that it is to set.
type roundTrip struct {
	quickest atomic.Int64

	mu            sync.Mutex
	since         time.Time
	present, last time.Duration // the quickest of this period, and of the one before
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (r *roundTrip) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if kmsg.Key(key) != kmsg.Produce || e2e.Err() != nil {
		return
	}
	took := e2e.DurationE2E()
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); now.Sub(r.since) >= roundTripMemory {
		if r.since.IsZero() {
			r.present = took
		}
		r.since, r.last, r.present = now, r.present, took
	}
	r.present = min(r.present, took)
	r.quickest.Store(int64(min(r.last, r.present)))
}

func (r *roundTrip) window(partitions int) int64 {
	forNetwork := r.quickest.Load() / int64(time.Microsecond) * windowPerMillisecond / 1000
	return min(max(minWindow, forNetwork, int64(partitions)*windowPerPartition), maxWindow)
}

// pace measures how many bytes a topic confirms in a period. The zero value is ready.
type pace struct {
	bytes  atomic.Int64
	failed atomic.Int64 // the bytes that have left the window unconfirmed

	mu       sync.Mutex
	since    time.Time // when this period began
	before   int64     // the bytes confirmed by then
	previous int64     // and those of the last period
}

// update takes the sum of all the bytes that have left the window.
func (p *pace) update(released int64, period time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	confirmed := released - p.failed.Load()
	if elapsed := time.Since(p.since); elapsed >= period {
		p.previous = int64(float64(confirmed-p.before) * float64(period) / float64(elapsed))
		p.since, p.before = time.Now(), confirmed
	}
	p.bytes.Store(max(p.previous, confirmed-p.before))
}

// window returns how much of the given window the pace allows.
func (p *pace) window(most int64) int64 { return min(most, max(p.bytes.Load(), initialWindow)) }

// awaitRoom returns once the topic can take another record.
func (s *Sender) awaitRoom(ctx context.Context, t *topic) error {
	most := s.roundTrip.window(t.description.Load().partitions)
	sent := t.inFlight.Taken()
	if t.inFlight.Below(t.pace.window(most)) && sent-t.flushedAt.Load() < most/windowParts {
		return nil
	}
	t.flushedAt.Store(sent)
	if c := s.pipelined.current.Load(); c != nil {
		_ = c.Flush(wait.Ended) // ends the lingering
	}
	t.pace.update(t.inFlight.Released(), s.DeliveryTimeout/timeoutParts)
	if window := t.pace.window(most); !t.inFlight.Below(window) {
		return t.inFlight.WaitBelow(ctx, window-window/windowParts)
	}
	return nil
}
