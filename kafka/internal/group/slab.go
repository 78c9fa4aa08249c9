package group

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/aloestream/aloe/kafka/internal/fetch"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/kafka/internal/record"
)

// slab is some consecutive records of a partition, which share their memory and are released
// together.
type slab struct {
	*slabAccount
	arena record.Arena

	// These two are for an exactly-once subscription.
	inputs  int
	settled atomic.Int64
}

// slabAccount is a slab's place in its partition's tracker and in the memory budget. It does not
// keep the records alive, since it may have to wait for a transaction.
type slabAccount struct {
	partition *partition
	bytes     int
	entry     progress.Entry
}

// Release implements outbox.Message. It tells the tracker how a record has ended, and after the last one frees the budget.
func (a *slabAccount) Release(offset int64, finished bool) {
	if p := a.partition; p.tracker.Settle(&a.entry, offset, finished) {
		p.member.buffer.Release(p.queue, a.bytes)
	}
}

// shrink frees all of the slab's budget but the given bytes. It must come before the last Release.
func (a *slabAccount) shrink(bytes int) {
	a.partition.member.buffer.Release(a.partition.queue, a.bytes-bytes)
	a.bytes = bytes
}

// newSlab enters the records in the tracker, and returns copies of those to be delivered.
func (p *partition) newSlab(next fetch.Slab) []delivery {
	s := &slab{slabAccount: &slabAccount{partition: p, bytes: next.Bytes}}
	records, recycle := p.tracker.Admit(&s.entry, next.Records), p.member.recycle
	if recycle {
		defer func() {
			for _, original := range next.Records {
				original.Recycle()
			}
		}()
	}
	if len(records) == 0 {
		p.member.buffer.Release(p.queue, s.bytes)
		return nil
	}
	s.arena = record.NewArena(records, 2)
	a, deliveries := &s.arena, make([]delivery, len(records))
	for i, from := range records {
		d := &deliveries[i]
		// Plain writes come first. A new page that is read first, if only by a nil check, faults twice.
		d.start, d.keyLength, d.valueLength = int32(len(a.Bytes)), record.LengthOf(from.Key), record.LengthOf(from.Value)
		d.offset, d.timestamp = from.Offset, from.Timestamp.UnixMilli()
		a.CopyRecord(&d.record, from)
		record.MarkReceived(&d.record, p.context, !recycle)
		d.slab, d.headers = s, record.Span{Start: int32(len(a.Headers)), Length: record.LengthOf(d.record.Headers)}
		a.CopyHeaders(d.record.Headers)
	}
	// A loop of its own, since reading bytes that have only just been written stalls the processor.
	end := int32(len(a.Bytes))
	for i := len(deliveries) - 1; i >= 0; i-- {
		d := &deliveries[i]
		d.checksum, end = uint32(maphash.Bytes(checksumSeed, a.Bytes[d.start:end])), d.start
	}
	return deliveries
}
