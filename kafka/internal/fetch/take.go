package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/record"
)

// Slab is some consecutive records of a partition, which leave its queue and are released together.
type Slab struct {
	Records []*kgo.Record
	Bytes   int
	Fetched time.Time
}

// Take returns the partition's next records, or false once stop has closed or the buffer has
// finished. While too much is in flight it calls flush now and then, since an open batch may
// be what holds the memory.
func (b *Buffer) Take(q *Queue, stop <-chan struct{}, flush func()) (Slab, bool) {
	var again <-chan time.Time
	for wait := laneWait; ; {
		b.mu.Lock()
		next, blocked := b.tryTake(q)
		finished := b.finished
		b.mu.Unlock()
		if next.Records != nil || finished {
			return next, next.Records != nil
		}
		if blocked && again == nil {
			flush()
			again, wait = time.After(wait), min(2*wait, time.Minute)
		}
		select {
		case <-q.wake:
		case <-again:
			again = nil
		case <-stop:
			return Slab{}, false
		}
	}
}

func (b *Buffer) tryTake(q *Queue) (next Slab, blocked bool) {
	switch {
	case q.closed:
		return next, false
	case len(q.fetches) == 0:
		q.slow = false
		b.setPaused(q, false)
		return next, false
	case !b.admits(q):
		b.blocked[q] = struct{}{}
		return next, true
	}
	q.moved = true
	first := &q.fetches[0]
	n, bytes := record.Prefix(first.records, min(b.share(), maxSlabBytes))
	next = Slab{first.records[:n], bytes, first.memory.fetched}
	q.bytes, q.inFlight, b.inFlight = q.bytes-bytes, q.inFlight+bytes, b.inFlight+bytes
	if first.records = first.records[n:]; len(first.records) == 0 {
		b.pop(q)
	}
	if q.bytes <= b.share()/2 {
		b.setPaused(q, false)
	}
	return next, false
}

// admits reports whether a partition may take another slab. It may have up to four times what is
// free in flight, so the more a partition holds, the sooner it has to wait.
func (b *Buffer) admits(q *Queue) bool {
	return q.inFlight == 0 || q.inFlight < 4*(b.maxInFlight-b.inFlight)
}

// Release returns the memory of a slab whose records are all settled.
func (b *Buffer) Release(q *Queue, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !q.closed {
		b.releaseLocked(q, bytes)
	}
}

func (b *Buffer) releaseLocked(q *Queue, bytes int) {
	q.inFlight, b.inFlight = q.inFlight-bytes, b.inFlight-bytes
	for waiting := range b.blocked {
		if b.admits(waiting) {
			delete(b.blocked, waiting)
			waiting.wake.Raise()
		}
	}
}
