package kafka

import (
	"context"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"
)

// What a record and a header cost in memory besides their bytes.
const (
	recordBytes = int(unsafe.Sizeof(slot{}))
	headerBytes = 2 * int(unsafe.Sizeof(kgo.RecordHeader{}))
)

func payloadBytes(r *Record) int {
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

func memoryOf(r *Record) int { return recordBytes + len(r.Headers)*headerBytes + payloadBytes(r) }

// prefix returns how many of the records fit in limit, but at least one, and their memory.
// A negative limit is none.
func prefix(records []*Record, limit int) (n, bytes int) {
	for _, r := range records {
		size := memoryOf(r)
		if limit >= 0 && n > 0 && bytes+size > limit {
			break
		}
		n, bytes = n+1, bytes+size
	}
	return n, bytes
}

// arena is memory of their own for some records. As fetched, each record shares its memory
// with all the others of its fetch, and would keep them alive.
type arena struct {
	bytes   []byte
	headers []kgo.RecordHeader
}

// newArena makes room for the records, and for that many copies of their header lists.
func newArena(records []*Record, headerCopies int) arena {
	var bytes, headers int
	for _, r := range records {
		bytes, headers = bytes+payloadBytes(r), headers+len(r.Headers)
	}
	return arena{make([]byte, 0, bytes), make([]kgo.RecordHeader, 0, headers*headerCopies)}
}

func (a *arena) copyRecord(to, from *Record) {
	*to = *from
	to.Key, to.Value, to.Headers = a.copyBytes(from.Key), a.copyBytes(from.Value), a.copyHeaders(from.Headers)
	for i := range to.Headers {
		h := &to.Headers[i]
		h.Value = a.copyBytes(h.Value)
	}
}

// copyBytes keeps nil distinct from empty, and clips the copy so that appending to it is safe.
func (a *arena) copyBytes(b []byte) []byte {
	if b == nil {
		return nil
	}
	start := len(a.bytes)
	a.bytes = append(a.bytes, b...)
	return a.bytes[start:len(a.bytes):len(a.bytes)]
}

// span locates part of an arena in less room than a slice, and without a pointer.
type span struct{ start, length int32 }

const nilLength = -1

// lengthOf keeps nil distinct from empty.
func lengthOf[E any](s []E) int32 {
	if s == nil {
		return nilLength
	}
	return int32(len(s))
}

func within[E any](all []E, s span) []E {
	if s.length == nilLength {
		return nil
	}
	return all[s.start : s.start+s.length : s.start+s.length]
}

func (a *arena) copyHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	if len(headers) == 0 {
		return nil
	}
	start := len(a.headers)
	a.headers = append(a.headers, headers...)
	return a.headers[start:len(a.headers):len(a.headers)]
}

// detach returns copies of the records that share nothing with their fetch.
func detach(records []*Record, recycle bool) []*Record {
	a, slab, copies := newArena(records, 1), make([]Record, len(records)), make([]*Record, len(records))
	for i, r := range records {
		copies[i] = &slab[i]
		if a.copyRecord(copies[i], r); recycle {
			copies[i].Context = nil // it leads to the original's memory
		}
	}
	return copies
}

// The keys by which a record's context tells a sender about it.
type (
	receivedKey  struct{}
	partitionKey struct{}
)

var receivedContext = context.WithValue(context.Background(), receivedKey{}, true)

// markReceived keeps the values that a hook has put in the record's context.
func markReceived(r *Record, hooked bool) {
	if r.Context == nil || !hooked {
		r.Context = receivedContext
	} else {
		r.Context = context.WithValue(r.Context, receivedKey{}, true)
	}
}

// wasReceived reports whether r came from a broker, through Aloe or another client.
func wasReceived(r *Record) bool {
	return r.Offset != 0 || r.ProducerID != 0 || r.Context != nil && r.Context.Value(receivedKey{}) != nil
}

// ToPartition returns a copy of r that a [Sender] sends to the given partition. Otherwise a
// record's Partition field is ignored, so that a received record can be sent on as it is.
func ToPartition(r *Record, partition int32) *Record {
	pinned := *r
	if pinned.Context == nil {
		pinned.Context = context.Background()
	}
	pinned.Partition, pinned.Context = partition, context.WithValue(pinned.Context, partitionKey{}, true)
	return &pinned
}

func isPinned(r *Record) bool { return r.Context != nil && r.Context.Value(partitionKey{}) != nil }
