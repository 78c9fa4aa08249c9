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
	t.pace.update(t.inFlight.Released(), s.DeliveryTimeout/timeoutParts, s.throttle.end())
	if window := t.pace.window(most); !t.inFlight.Below(window) {
		return t.inFlight.WaitBelow(ctx, window-window/windowParts)
	}
	return nil
}
