package record

import (
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/stream/broker"
)

// What a record and a header cost in memory besides their bytes.
const (
	Overhead       = int(unsafe.Sizeof(broker.Delivery{})+unsafe.Sizeof(kgo.Record{})) + 48
	HeaderOverhead = 2 * int(unsafe.Sizeof(kgo.RecordHeader{}))
)

// BatchHeaderBytes is the size of the header of a record batch on the wire.
const BatchHeaderBytes = 61

// PayloadBytes returns the size of a record's key, value and headers.
func PayloadBytes(r *kgo.Record) int {
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// Memory returns what a record costs while it is in the stream.
func Memory(r *kgo.Record) int { return Overhead + len(r.Headers)*HeaderOverhead + PayloadBytes(r) }

// Prefix returns how many of the records fit in limit, but at least one, and their memory.
// A negative limit is none.
func Prefix(records []*kgo.Record, limit int) (n, bytes int) {
	for _, r := range records {
		size := Memory(r)
		if limit >= 0 && n > 0 && bytes+size > limit {
			break
		}
		n, bytes = n+1, bytes+size
	}
	return n, bytes
}
