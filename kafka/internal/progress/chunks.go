package progress

import (
	"slices"
	"sort"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/chunk"
	"github.com/aloestream/aloe/stream/ledger"
)

// chunkedMessages keeps a commit from splitting a chunked message. If the commit said that its first
// chunk is finished but not that all the others are, the next owner would get only those others, and
// fail them. That could happen while the chunks are being settled, or when the metadata is full.
type chunkedMessages struct {
	joined      atomic.Bool // the stream joins this partition's chunks
	offsets     [][]int64   // of the chunks of each message that a commit could still split
	lastSkipped int64       // the offset of the last chunk that was on a skip list, or 0
}

// ExpectChunks says that the stream joins this partition's chunks. It is cheap to repeat.
func (t *Tracker) ExpectChunks() {
	if !t.chunks.joined.Load() {
		t.chunks.joined.Store(true)
	}
}

// KeepWhole says that the records at these ascending offsets are the chunks of one message.
func (t *Tracker) KeepWhole(offsets []int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.chunks.offsets = append(t.chunks.offsets, offsets)
}

func (m *chunkedMessages) noteSkipped(r *kgo.Record) {
	if chunk.Is(r) {
		m.lastSkipped = r.Offset
	}
}

// forgetWhole forgets the messages that lie before head or within one finished range, since a
// commit holds a range whole or not at all.
func (m *chunkedMessages) forgetWhole(head int64, finished []ledger.Range) {
	m.offsets = slices.DeleteFunc(m.offsets, func(chunks []int64) bool {
		last := chunks[len(chunks)-1]
		r, found := rangeOf(finished, last)
		return last < head || found && r.From <= chunks[0]
	})
}

// splitBy reports whether c would split a message.
func (m *chunkedMessages) splitBy(c Commit) bool {
	if !m.joined.Load() {
		return false
	}
	saved, _ := decodeMetadata(c.Offset, c.Metadata)
	return m.split(c.Offset, saved.ranges)
}

// split reports whether a commit of head and the finished ranges would split a message.
func (m *chunkedMessages) split(head int64, finished []ledger.Range) bool {
	redelivered := func(offset int64) bool {
		_, found := rangeOf(finished, offset)
		return offset >= head && !found
	}
	return m.lastSkipped > 0 && redelivered(m.lastSkipped) || slices.ContainsFunc(m.offsets, func(chunks []int64) bool {
		return !redelivered(chunks[0]) && slices.ContainsFunc(chunks, redelivered)
	})
}

// rangeOf returns the one of the ascending ranges that holds the offset.
func rangeOf(ranges []ledger.Range, offset int64) (ledger.Range, bool) {
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].To > offset })
	if i == len(ranges) || offset < ranges[i].From {
		return ledger.Range{}, false
	}
	return ranges[i], true
}
