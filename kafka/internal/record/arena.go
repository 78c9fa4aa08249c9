package record

import (
	"github.com/twmb/franz-go/pkg/kgo"
)

// Arena is memory of their own for some records. A fetched record shares its memory with all the
// others of its fetch, and would keep them alive.
type Arena struct {
	Bytes   []byte
	Headers []kgo.RecordHeader
}

// NewArena makes room for the records, and for that many copies of their header lists.
func NewArena(records []*kgo.Record, headerCopies int) Arena {
	var bytes, headers int
	for _, r := range records {
		bytes, headers = bytes+PayloadBytes(r), headers+len(r.Headers)
	}
	return Arena{make([]byte, 0, bytes), make([]kgo.RecordHeader, 0, headers*headerCopies)}
}

// CopyRecord copies a record, and puts its key, value and headers in the arena.
func (a *Arena) CopyRecord(to, from *kgo.Record) {
	*to = *from
	to.Key, to.Value, to.Headers = a.copyBytes(from.Key), a.copyBytes(from.Value), a.CopyHeaders(from.Headers)
	for i := range to.Headers {
		h := &to.Headers[i]
		h.Value = a.copyBytes(h.Value)
	}
}

// copyBytes keeps nil distinct from empty, and clips the copy so that appending to it is safe.
func (a *Arena) copyBytes(b []byte) []byte {
	if b == nil {
		return nil
	}
	start := len(a.Bytes)
	a.Bytes = append(a.Bytes, b...)
	return a.Bytes[start:len(a.Bytes):len(a.Bytes)]
}

// Span locates part of an arena in less room than a slice, and without a pointer.
type Span struct{ Start, Length int32 }

const nilLength = -1

// LengthOf keeps nil distinct from empty.
func LengthOf[E any](s []E) int32 {
	if s == nil {
		return nilLength
	}
	return int32(len(s))
}

// Within returns the part of all that s locates.
func Within[E any](all []E, s Span) []E {
	if s.Length == nilLength {
		return nil
	}
	return all[s.Start : s.Start+s.Length : s.Start+s.Length]
}

// CopyHeaders copies a list of headers into the arena, but not their values.
func (a *Arena) CopyHeaders(headers []kgo.RecordHeader) []kgo.RecordHeader {
	if len(headers) == 0 {
		return nil
	}
	start := len(a.Headers)
	a.Headers = append(a.Headers, headers...)
	return a.Headers[start:len(a.Headers):len(a.Headers)]
}

// Detach returns copies of the records that share nothing with their fetch.
func Detach(records []*kgo.Record, recycle bool) []*kgo.Record {
	a, slab, copies := NewArena(records, 1), make([]kgo.Record, len(records)), make([]*kgo.Record, len(records))
	for i, r := range records {
		copies[i] = &slab[i]
		if a.CopyRecord(copies[i], r); recycle {
			copies[i].Context = nil // it leads to the original's memory
		}
	}
	return copies
}
