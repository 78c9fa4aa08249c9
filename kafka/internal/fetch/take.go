package fetch

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/chunk"
	"github.com/aloestream/aloe/kafka/internal/record"
)

// Slab is some consecutive records of a partition, which leave its queue and are released together.
type Slab struct {
	Records []*kgo.Record
	Bytes   int
	Fetched time.Time
}

// Take returns the partition's next records, or false once stop has closed. It returns no records
// if the broker has none either, as far as is known. While too much is in flight it calls flush now
// and then, since an open batch may be what holds the memory.
func (b *Buffer) Take(q *Queue, stop <-chan struct{}, flush func()) (Slab, bool) {
	var again <-chan time.Time
	for wait := laneWait; ; {
		b.mu.Lock()
		next, blocked := b.tryTake(q)
		caughtUp := !blocked && !q.stopped && q.tail >= q.end
		b.mu.Unlock()
		if next.Records != nil || caughtUp {
			return next, true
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

// Await waits until Take may have something new to return, or stop closes. It reports false in that case.
func (q *Queue) Await(stop <-chan struct{}) bool {
	select {
	case <-q.wake:
		return true
	case <-stop:
		return false
	}
}

func (b *Buffer) tryTake(q *Queue) (next Slab, blocked bool) {
	switch {
	case q.closed, q.stopped:
		return next, false
	case len(q.fetches) == 0:
		q.slow = false
		q.noteIdle()
		b.setPaused(q, false)
		return next, false
	case !b.admits(q):
		b.blocked[q] = struct{}{}
		return next, true
	}
	q.moved, q.movedAt = true, time.Now()
	first := &q.fetches[0]
	n, bytes := record.Prefix(first.records, min(b.share(), maxSlabBytes))
	// A chunk may stay in the stream for long, so it shares its slab with no other record.
	if i := slices.IndexFunc(first.records[:n], chunk.Is); i >= 0 {
		n, bytes = record.Prefix(first.records[:max(i, 1)], -1)
	}
	next = Slab{first.records[:n], bytes, first.memory.fetched}
	b.takenBytes += int64(bytes)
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
	return q.inFlight+q.exempt == 0 || q.inFlight < 4*(b.maxInFlight-q.reserved-b.inFlight)
}

// Reserve keeps a partition from using a part, from 0 to 1, of the room in flight.
func (b *Buffer) Reserve(q *Queue, part float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q.reserved = int(part * float64(b.maxInFlight))
}

// Release returns the memory of a slab whose records are all settled.
func (b *Buffer) Release(q *Queue, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !q.closed {
		b.releaseLocked(q, bytes)
	}
}

// Exempt leaves some bytes that are in flight out of the budget, or counts them again if bytes is
// negative. It is for chunks that wait for the rest of their message, which could otherwise fill the
// budget and so keep that rest from coming.
func (b *Buffer) Exempt(q *Queue, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !q.closed {
		q.exempt += bytes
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
