package kafka

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

// maxGuessBytes bounds what a wrong guess at a batch's decompressed size can waste.
const maxGuessBytes = 1 << 20

// fetchPool lends franz-go the memory that it decodes fetches into. Steps never see that
// memory: they get copies, and the originals are recycled as soon as those are made.
type fetchPool struct {
	records   classes[Record]
	bytes     classes[byte]
	expansion atomic.Int64 // of the last batch decompressed, in 256ths
}

// GetRecords implements kgo.PoolRecords.
func (p *fetchPool) GetRecords(n int) []Record { return p.records.get(n) }

// PutRecords implements kgo.PoolRecords.
func (p *fetchPool) PutRecords(records []Record) { p.records.put(records) }

// GetDecompressBytes implements kgo.PoolDecompressBytes. franz-go grows one that is too small.
func (p *fetchPool) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return p.bytes.get(int(min(int64(len(compressed))*p.expansion.Load()/256, maxGuessBytes)))
}

// PutDecompressBytes implements kgo.PoolDecompressBytes.
func (p *fetchPool) PutDecompressBytes(b []byte) { p.bytes.put(b) }

// classes pools slices by the power of two that their capacity reaches.
type classes[E any] [bits.UintSize]sync.Pool

func (c *classes[E]) get(n int) []E {
	class := bits.Len(uint(max(n, 1) - 1))
	if s, ok := c[class].Get().(*[]E); ok {
		return *s
	}
	return make([]E, 1<<class)
}

func (c *classes[E]) put(s []E) {
	if cap(s) > 0 {
		c[bits.Len(uint(cap(s)))-1].Put(&s)
	}
}

// seesRecords reports whether a hook of the client is given the originals, and may keep them.
func seesRecords(client *kgo.Client) bool {
	return hasHook[kgo.HookFetchRecordBuffered](client) || hasHook[kgo.HookFetchRecordUnbuffered](client)
}
