package progress

import (
	"bytes"

	"github.com/aloestream/aloe/stream/broker"
)

// notesReserve is how many bytes of the metadata the ranges leave for crash notes, if chunks are
// joined. The next owner can then add its notes to a full commit without dropping a range, which could
// hold the end of a chunked message. Otherwise a dropped range costs only duplicates.
const notesReserve = 96

// CrashNotes returns the commit's crash notes, which are zero if it has none that can be read.
func (c Commit) CrashNotes() broker.CrashNotes {
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	notes, _ := broker.DecodeCrashNotes(m.notes)
	return notes
}

// pendingNotes are the crash notes that a tracker's commits carry.
type pendingNotes struct {
	encoded []byte
	stored  chan struct{} // set until the group has them
	// crowded is set if the notes name so many suspects that they could soon lose one. Progress must then
	// be committed even at the cost of duplicates, or a culprit could come back without its conviction.
	crowded bool
}

// SetCrashNotes has every commit from now on carry the notes. The channel closes once the group has
// stored one of those, or if the broker allows so little metadata that the notes do not fit.
func (t *Tracker) SetCrashNotes(notes broker.CrashNotes) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	stored, encoded := t.notes.stored, notes.Encode()
	if stored == nil {
		stored = make(chan struct{})
		if bytes.Equal(encoded, t.notes.encoded) {
			close(stored)
			return stored
		}
	}
	t.notes = pendingNotes{encoded, stored, notes.Crowded()}
	return stored
}

// heldBy reports whether c has the notes.
func (n *pendingNotes) heldBy(c Commit) bool {
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	return bytes.Equal(m.notes, n.encoded)
}

func (n *pendingNotes) endWait() {
	close(n.stored)
	n.stored = nil
}

// confirm notes that the group has stored c.
func (n *pendingNotes) confirm(c Commit) {
	if n.stored != nil && n.heldBy(c) {
		n.endWait()
	}
}

// due reports whether c has to be committed for the sake of its notes. It has to even if it is the
// same as the last commit that was confirmed, since another may have been stored without an answer.
func (n *pendingNotes) due(c Commit) bool {
	if n.stored != nil && !n.heldBy(c) {
		n.endWait()
	}
	return n.stored != nil
}

// notesAlone returns the last commit with the new crash notes, for a time in which no progress may be committed.
func (t *Tracker) notesAlone(limit int) (Commit, bool) {
	c := t.committed
	if t.notes.stored == nil || c.Offset < 0 {
		return Commit{}, false
	}
	old, _ := decodeMetadata(c.Offset, c.Metadata)
	c.Metadata = t.encode(c.Offset, old.savedRanges, limit)
	if kept, _ := decodeMetadata(c.Offset, c.Metadata); t.chunks.joined.Load() && len(kept.ranges) < len(old.ranges) {
		c = t.committed // the notes have outgrown their reserve
	}
	return c, t.notes.due(c)
}

// Committed returns the offset that the group is known to have, or -1.
func (t *Tracker) Committed() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.committed.Offset
}
