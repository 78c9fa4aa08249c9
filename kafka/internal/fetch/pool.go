package fetch

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
)

// maxGuessBytes bounds what a wrong guess at a batch's decompressed size can waste.
const maxGuessBytes = 1 << 20

// Pool lends franz-go the memory that it decodes fetches into. Steps never see that
// memory: they get copies, and the originals are recycled as soon as those are made.
type Pool struct {
	records   sizeClasses[kgo.Record]
	bytes     sizeClasses[byte]
	expansion atomic.Int64 // of the last batch decompressed, in 256ths
}

// GetRecords implements kgo.PoolRecords.
func (p *Pool) GetRecords(n int) []kgo.Record { return p.records.get(n) }

// PutRecords implements kgo.PoolRecords.
func (p *Pool) PutRecords(records []kgo.Record) { p.records.put(records) }

// GetDecompressBytes implements kgo.PoolDecompressBytes. franz-go grows one that is too small.
func (p *Pool) GetDecompressBytes(compressed []byte, _ kgo.CompressionCodecType) []byte {
	return p.bytes.get(int(min(int64(len(compressed))*p.expansion.Load()/256, maxGuessBytes)))
}

// PutDecompressBytes implements kgo.PoolDecompressBytes.
func (p *Pool) PutDecompressBytes(b []byte) { p.bytes.put(b) }

// sizeClasses pools slices by the power of two that their capacity reaches.
type sizeClasses[E any] [bits.UintSize]sync.Pool

func (c *sizeClasses[E]) get(n int) []E {
	class := bits.Len(uint(max(n, 1) - 1))
	if s, ok := c[class].Get().(*[]E); ok {
		return *s
	}
	return make([]E, 1<<class)
}

func (c *sizeClasses[E]) put(s []E) {
	if cap(s) > 0 {
		c[bits.Len(uint(cap(s)))-1].Put(&s)
	}
}

// SeesRecords reports whether a hook of the client is given the originals, and may keep them.
func SeesRecords(client *kgo.Client) bool {
	return cluster.HasHook[kgo.HookFetchRecordBuffered](client) || cluster.HasHook[kgo.HookFetchRecordUnbuffered](client)
}
