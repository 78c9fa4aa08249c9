package chunk

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/aloestream/aloe/stream/lane"
)

// Limits is kafka.ChunkLimits, with its defaults filled in.
type Limits struct {
	MaxMessageBytes, MaxOpenBytes, MaxOpen int
	Timeout                                time.Duration
}

// laneState is what the table has of one lane.
type laneState struct {
	lane.Lane
	stopped context.Context // ends when the lane is stopped, revoked or rewound
	serial  int64           // tells it from the other lanes, also those that have closed
	open    map[messageID]*message
	memory  int
	reached int64 // the offset of the latest record, if a message was open then
}

// oldest returns the lane's message that has waited longest for a chunk.
func (l *laneState) oldest() *message { return byTurn(l.open)[0] }

func byTurn(open map[messageID]*message) []*message {
	return slices.SortedFunc(maps.Values(open), func(a, b *message) int { return cmp.Compare(a.turn, b.turn) })
}

// table has the open messages of one subscription, and shares the room among its lanes.
//
// A lane that finds no room waits, so a message fails for a limit only if its own lane is over that
// limit. Lanes that wait with messages open could wait for each other for ever. So one lane at a time
// may overdraw: it goes on regardless of the others.
type table struct {
	limits       Limits
	lanes        map[lane.Lane]*laneState
	open, memory int
	overdrawn    *laneState
	turns        int64

	// These have left the table, and are still to be passed on or settled.
	closed  []*message
	repeats []heldChunk

	seed   maphash.Seed
	joined recentHashes // of the chunks of whole messages, to know their repeats
	// These are of failed messages, so that their other chunks fail alike and without a wait.
	overLimit, incomplete recentHashes
}

// admits reports whether a chunk may be added now.
func (t *table) admits(l *laneState, c heldChunk, label Label) bool {
	if t.open == 0 || t.overdrawn == l {
		return true
	}
	m := l.open[idOf(c.Value(), label)]
	switch {
	case label.Last && (c.index == 0 || m != nil && m.err == nil && m.next == c.index): // it takes no room
		return true
	case len(l.open) == 0:
		free := t.limits.MaxOpenBytes
		for _, other := range t.lanes {
			for _, m := range other.open {
				free -= max(m.memory, m.expected)
			}
		}
		return t.open < t.limits.MaxOpen && t.expect(c, label) <= free
	case t.memory+c.memory <= t.limits.MaxOpenBytes && (m != nil || t.open < t.limits.MaxOpen):
		return true
	case t.overdrawn == nil:
		t.overdrawn = l
	}
	return t.overdrawn == l
}

// expect estimates the memory of a message from one chunk. Nothing is allocated on its word.
func (t *table) expect(c heldChunk, label Label) int {
	if label.count == 0 {
		return t.limits.MaxMessageBytes
	}
	return int(min(int64(label.count)*int64(c.memory), int64(t.limits.MaxMessageBytes)))
}

// add takes in a chunk. It returns the chunk's message if that stays open and holds the chunk.
func (t *table) add(l *laneState, c heldChunk, label Label) *message {
	id := idOf(c.Value(), label)
	m, hash := l.open[id], t.hash(l, id, nil)
	switch {
	case c.index == 0:
		if m != nil && m.chunks[0].index == 0 && !m.chunks[0].repeats(c) {
			t.giveUp(m, errRestarted)
			m = nil
		}
		t.overLimit.remove(hash)
		t.incomplete.remove(hash)
	case m == nil && t.joined.has(t.hash(l, id, &c)), m != nil && m.includes(c):
		t.repeats = append(t.repeats, c)
		return nil
	}
	if m == nil {
		m = &message{id: id, lane: l, expected: t.expect(c, label)}
		l.open[id], t.open = m, t.open+1
		if t.overLimit.has(hash) {
			m.err = fmt.Errorf("%w: these are its chunks from %d on", ErrLimit, c.index)
		}
	}
	m.add(c, label)
	t.count(m, c.memory)
	t.dropRepeats(m)
	t.turns++
	m.turn, m.deadline = t.turns, newDeadline(l)

	switch last := label.Last || m.next == m.count; {
	case m.size > t.limits.MaxMessageBytes:
		t.evict(m, "MaxMessageBytes", t.limits.MaxMessageBytes)
	case last && m.err == nil:
		t.complete(m)
	case last && m.err != nil && (t.overLimit.has(hash) || t.incomplete.has(hash)):
		t.close(m)
	}
	for l.memory > t.limits.MaxOpenBytes {
		if old := l.oldest(); old != m && l.open[id] == m && m.sameKey(old) && m.includes(old.chunks[0]) {
			t.merge(old, m)
		} else {
			t.evict(old, "MaxOpenBytes", t.limits.MaxOpenBytes)
		}
	}
	if len(l.open) > t.limits.MaxOpen {
		t.evict(l.oldest(), "MaxOpen", t.limits.MaxOpen)
	}
	if t.memory <= t.limits.MaxOpenBytes && t.open <= t.limits.MaxOpen {
		t.overdrawn = nil
	}
	return l.open[id]
}

func (t *table) count(m *message, bytes int) {
	m.memory, m.lane.memory, t.memory = m.memory+bytes, m.lane.memory+bytes, t.memory+bytes
}

// dropRepeats takes out those of a message's earlier chunks that have come again.
func (t *table) dropRepeats(m *message) {
	m.earlier = slices.DeleteFunc(m.earlier, func(c heldChunk) bool {
		repeated := m.includes(c)
		if repeated {
			t.repeats = append(t.repeats, c)
			t.count(m, -c.memory)
		}
		return repeated
	})
}

// merge takes old for an earlier attempt at m, when there is no room to wait and see whether it is.
func (t *table) merge(old, m *message) {
	m.earlier = slices.Concat(old.earlier, old.chunks, m.earlier)
	t.count(m, old.memory)
	old.earlier, old.chunks = nil, nil
	t.close(old)
	t.dropRepeats(m)
}

// hash identifies a message, or one of its chunks. The chunk's bytes count too, or the end of a
// message that lacks its start would be taken for a repeat of the message before it.
func (t *table) hash(l *laneState, id messageID, c *heldChunk) uint64 {
	var h maphash.Hash
	h.SetSeed(t.seed)
	maphash.WriteComparable(&h, l.serial)
	maphash.WriteComparable(&h, id)
	if c != nil {
		maphash.WriteComparable(&h, c.index)
		h.Write(c.Value().Value)
	}
	return h.Sum64()
}

// complete closes a message that is whole.
func (t *table) complete(m *message) {
	t.close(m)
	for _, c := range m.chunks[1:] {
		t.joined.add(t.hash(m.lane, m.id, &c))
	}
	for _, open := range m.lane.open {
		open.duplicate = open.duplicate || m.repeats(open)
	}
}

// evict closes a message that is over a limit.
func (t *table) evict(m *message, limit string, value int) {
	t.overLimit.add(t.hash(m.lane, m.id, nil))
	m.err = cmp.Or(m.err, fmt.Errorf("%w: %s is %d", ErrLimit, limit, value))
	t.close(m)
}

// giveUp closes a message whose other chunks have not come.
func (t *table) giveUp(m *message, cause error) {
	t.incomplete.add(t.hash(m.lane, m.id, nil))
	m.err = cmp.Or(m.err, cause)
	t.close(m)
}

func (t *table) close(m *message) {
	l := m.lane
	delete(l.open, m.id)
	l.memory, t.memory, t.open, t.closed = l.memory-m.memory, t.memory-m.memory, t.open-1, append(t.closed, m)
	if t.overdrawn == l && len(l.open) == 0 {
		t.overdrawn = nil
	}
}
