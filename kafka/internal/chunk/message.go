package chunk

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/alo"
)

// heldChunk is a chunk that waits for the rest of its message.
type heldChunk struct {
	alo.Alo[*kgo.Record]
	index, memory int
	takeBack      *func() // points to nil unless the chunk has been set aside
}

// repeats reports whether both are the same chunk, byte for byte.
func (c heldChunk) repeats(other heldChunk) bool {
	return c.index == other.index && bytes.Equal(c.Value().Value, other.Value().Value)
}

// messageID tells the messages of one lane apart.
type messageID struct {
	topic     string
	partition int32
	key, id   string
}

func idOf(r *kgo.Record, label Label) messageID {
	return messageID{r.Topic, r.Partition, string(r.Key), label.ID}
}

// message is a message whose chunks are being gathered.
type message struct {
	id     messageID
	lane   *laneState
	chunks []heldChunk
	// earlier has the chunks that came before the producer started again from index 0, and that it
	// has not repeated yet.
	earlier []heldChunk
	next    int // the index that should come next
	count   int
	// err is why the chunks cannot be joined. The message stays open all the same, so that its
	// producer can start again, or else its chunks fail together.
	err error
	// duplicate is set if a later message with the same key and another ID has been joined, and has
	// repeated every chunk of this one. That is how it looks when a producer crashes and restarts.
	duplicate bool

	size, memory, expected int // of its value; of its chunks; of all the chunks that it will have

	turn          int64 // orders the messages by their latest chunks
	deadline      deadline
	cancelTimeout func()
}

// add takes in a chunk that is not a repeat, or is a first one.
func (m *message) add(c heldChunk, label Label) {
	switch {
	case c.index == 0:
		m.earlier, m.chunks = append(m.earlier, m.chunks...), nil
		m.next, m.count, m.size, m.err = 0, 0, 0, nil
	case m.err != nil:
	case c.index != m.next:
		m.err = fmt.Errorf("%w: chunk %d came in place of chunk %d", ErrMissing, c.index, m.next)
	case m.count > 0 && (label.count > 0 && label.count != m.count || label.Last && c.index != m.count-1):
		m.err = fmt.Errorf("%w: chunk %d does not belong to a message of %d chunks", ErrMissing, c.index, m.count)
	}
	m.chunks, m.next, m.count = append(m.chunks, c), c.index+1, cmp.Or(m.count, label.count)
	m.size, m.duplicate = m.size+len(c.Value().Value), false
}

// includes reports whether the message is sound so far, and has a repeat of c.
func (m *message) includes(c heldChunk) bool {
	return m.err == nil && c.index < len(m.chunks) && m.chunks[c.index].repeats(c)
}

func (m *message) sameKey(other *message) bool {
	id := other.id
	id.id = m.id.id
	return id == m.id
}

// repeats reports whether a whole message has repeated every chunk of an open one.
func (m *message) repeats(open *message) bool {
	return m.sameKey(open) && (open.count == 0 || open.count == len(m.chunks)) &&
		!slices.ContainsFunc(slices.Concat(open.earlier, open.chunks), func(c heldChunk) bool { return !m.includes(c) })
}

// record joins the chunks.
func (m *message) record() *kgo.Record {
	joined := *m.chunks[0].Value()
	joined.Headers, joined.Value = withoutChunkHeaders(joined.Headers), make([]byte, 0, m.size)
	for _, c := range m.chunks {
		joined.Value = append(joined.Value, c.Value().Value...)
	}
	return &joined
}
