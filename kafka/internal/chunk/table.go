package chunk

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/kafka/internal/record"
	"github.com/aloestream/aloe/stream/codec"
)

// These are kafka.ErrChunkMissing and kafka.ErrChunkLimit.
var (
	ErrMissing = fmt.Errorf("%w: a chunk is missing", codec.ErrMalformed)
	ErrLimit   = fmt.Errorf("%w: a chunked message is over a limit", codec.ErrMalformed)
)

// Limits is kafka.ChunkLimits, with its defaults filled in.
type Limits struct {
	MaxMessageBytes, MaxOpenBytes, MaxOpen int
	Timeout                                time.Duration
}

// chunkedID identifies a chunked message.
type chunkedID struct {
	lane    chunkLaneID
	key, id string
}

// chunked is a message whose chunks are being gathered.
type chunked struct {
	id     chunkedID
	lane   *chunkLane
	chunks []alo.Alo[*kgo.Record]
	next   int // the index that should come next
	count  int
	// err is why it cannot be joined. It still gathers its chunks, so that they fail together.
	err error
	// superseded is set if its key has begun another message since its latest chunk. Either
	// its producer has given it up, or two are writing at once; only time tells.
	superseded bool

	size, memory, expected int // of its value; of its chunks; of all the chunks that it will have

	turn          int64     // orders the messages by their latest chunks
	heard         time.Time // when that came, by its lane's clock
	cancelTimeout func()
}

// record joins the chunks.
func (m *chunked) record() *kgo.Record {
	joined := *m.chunks[0].Value()
	joined.Headers, joined.Value = withoutChunkHeaders(joined.Headers), make([]byte, 0, m.size)
	for _, chunk := range m.chunks {
		joined.Value = append(joined.Value, chunk.Value().Value...)
	}
	return &joined
}

// chunkTable has the open messages of one subscription, and the rules for joining them.
type chunkTable struct {
	limits Limits
	open   map[chunkedID]*chunked
	lanes  map[chunkLaneID]*chunkLane
	closed []*chunked
	memory int
	turns  int64

	seed      maphash.Seed
	joined    recentHashes // of the chunks of whole messages, to know their repeats
	overLimit recentHashes // of the messages that hit a limit, so that their other chunks fail alike
}

func newChunkTable(limits Limits) *chunkTable {
	return &chunkTable{limits: limits, open: map[chunkedID]*chunked{}, lanes: map[chunkLaneID]*chunkLane{}, seed: maphash.MakeSeed()}
}

// admits reports whether a chunk should be added now. A partition with nothing open can wait
// for the others to finish theirs, so that no message fails only because many partitions are busy.
func (t *chunkTable) admits(a alo.Alo[*kgo.Record], label Label) bool {
	if len(t.open) == 0 || label.last || t.lanes[chunkLaneOf(a)] != nil {
		return true
	}
	free := t.limits.MaxOpenBytes
	for _, m := range t.open {
		free -= max(m.memory, m.expected)
	}
	return len(t.open) < t.limits.MaxOpen && t.expect(a.Value(), label) <= free
}

// expect estimates the memory of a message from one chunk. Nothing is allocated on its word.
func (t *chunkTable) expect(r *kgo.Record, label Label) int {
	if label.count == 0 {
		return t.limits.MaxMessageBytes
	}
	return int(min(int64(label.count)*int64(record.Memory(r)), int64(t.limits.MaxMessageBytes)))
}

// add takes in a chunk, unless it is a repeat. It returns the chunk's message if that stays open.
func (t *chunkTable) add(a alo.Alo[*kgo.Record], label Label) (open *chunked, repeated bool) {
	r := a.Value()
	id := chunkedID{chunkLaneOf(a), string(r.Key), label.Id}
	if label.Index == 0 {
		t.restart(id)
	} else if t.repeats(id, label.Index, r.Value) {
		return nil, true
	}
	m := t.open[id]
	if m == nil {
		m = t.begin(id, r, label)
	}
	switch {
	case m.err != nil:
	case label.Index != m.next:
		m.err = fmt.Errorf("%w: chunk %d came in place of chunk %d", ErrMissing, label.Index, m.next)
	case m.count > 0 && (label.count > 0 && label.count != m.count || label.last && label.Index != m.count-1):
		m.err = fmt.Errorf("%w: chunk %d does not belong to a message of %d chunks", ErrMissing, label.Index, m.count)
	}
	t.turns++
	m.chunks, m.next, m.count = append(m.chunks, a), label.Index+1, cmp.Or(m.count, label.count)
	m.superseded, m.turn, m.heard = false, t.turns, m.lane.now()
	m.size, m.memory, t.memory = m.size+len(r.Value), m.memory+record.Memory(r), t.memory+record.Memory(r)

	if m.size > t.limits.MaxMessageBytes {
		t.evict(m, "MaxMessageBytes", t.limits.MaxMessageBytes)
	} else if label.last || m.next == m.count {
		t.complete(m)
	}
	for t.memory > t.limits.MaxOpenBytes {
		t.evict(t.messages()[0], "MaxOpenBytes", t.limits.MaxOpenBytes)
	}
	if len(t.open) > t.limits.MaxOpen {
		t.evict(t.messages()[0], "MaxOpen", t.limits.MaxOpen)
	}
	return t.open[id], false
}

// restart makes way for a message's first chunk.
func (t *chunkTable) restart(id chunkedID) {
	t.overLimit.remove(maphash.Comparable(t.seed, id))
	for other, m := range t.open {
		m.superseded = m.superseded || other.lane == id.lane && other.key == id.key
	}
	if m := t.open[id]; m != nil {
		t.close(m, errSuperseded)
	}
}

// repeats goes by the bytes too, or it would drop the rest of a message that lacks its start.
func (t *chunkTable) repeats(id chunkedID, index int, value []byte) bool {
	m := t.open[id]
	if m == nil {
		return t.joined.has(t.hash(id, index, value))
	}
	return m.err == nil && index < m.next && bytes.Equal(m.chunks[index].Value().Value, value)
}

func (t *chunkTable) hash(id chunkedID, index int, value []byte) uint64 {
	var h maphash.Hash
	h.SetSeed(t.seed)
	maphash.WriteComparable(&h, id)
	maphash.WriteComparable(&h, index)
	h.Write(value)
	return h.Sum64()
}

func (t *chunkTable) begin(id chunkedID, r *kgo.Record, label Label) *chunked {
	m := &chunked{id: id, lane: cmp.Or(t.lanes[id.lane], new(chunkLane)), expected: t.expect(r, label)}
	if t.overLimit.has(maphash.Comparable(t.seed, id)) {
		m.err = fmt.Errorf("%w: these are its chunks from %d on", ErrLimit, label.Index)
	}
	m.lane.open++
	t.open[id], t.lanes[id.lane] = m, m.lane
	return m
}

func (t *chunkTable) complete(m *chunked) {
	for index := 1; m.err == nil && index < len(m.chunks); index++ {
		t.joined.add(t.hash(m.id, index, m.chunks[index].Value().Value))
	}
	t.close(m, nil)
}

func (t *chunkTable) evict(m *chunked, limit string, value int) {
	t.overLimit.add(maphash.Comparable(t.seed, m.id))
	t.close(m, fmt.Errorf("%w: %s is %d", ErrLimit, limit, value))
}

// close ends a message: as whole if cause is nil and nothing else is wrong with it.
func (t *chunkTable) close(m *chunked, cause error) {
	if m.superseded {
		cause = errSuperseded
	}
	m.err = cmp.Or(m.err, cause)
	t.memory, t.closed = t.memory-m.memory, append(t.closed, m)
	delete(t.open, m.id)
	if m.lane.open--; m.lane.open == 0 {
		delete(t.lanes, m.id.lane)
	}
}

func (t *chunkTable) takeClosed() (closed []*chunked) {
	closed, t.closed = t.closed, nil
	return closed
}

// messages returns the open messages, first the one that has waited longest for a chunk.
func (t *chunkTable) messages() []*chunked {
	return slices.SortedFunc(maps.Values(t.open), func(a, b *chunked) int { return cmp.Compare(a.turn, b.turn) })
}

// recentHashes is a set that keeps the latest minRecentHashes, and up to as many again.
type recentHashes struct{ newer, older map[uint64]bool }

const minRecentHashes = 1 << 14

func (s *recentHashes) add(h uint64) {
	if s.newer == nil || len(s.newer) == minRecentHashes {
		s.newer, s.older = map[uint64]bool{}, s.newer
	}
	s.newer[h] = true
}

func (s *recentHashes) has(h uint64) bool { return s.newer[h] || s.older[h] }

func (s *recentHashes) remove(h uint64) {
	delete(s.newer, h)
	delete(s.older, h)
}
