package progress

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// spareParts says that one part in so many of the metadata is kept for records that finish in order.
	// They can make the ranges a little longer, and must never have to wait.
	spareParts = 8
	// otherBytes is the most that a commit's metadata takes besides its ranges and its excluded offsets, before it is made text.
	otherBytes = 96
)

// exactState is what a tracker needs when no finished record may ever be delivered again. A record
// then counts as finished once its writes are in a transaction, whose commit must describe all of them.
type exactState struct {
	durable Commit // what the group has, or else where the partition started
	// reach is how many more records that have finished ahead are worth trying. It spares a full commit
	// most of the search for what fits, each step of which compresses all ranges.
	reach int
}

// NewExactTracker is [NewTracker] for an exactly-once subscription.
func NewExactTracker(topic Topic, from Commit, stored bool, bound int64) *Tracker {
	t := NewTracker(topic, from, stored, bound)
	t.exact = &exactState{durable: from, reach: math.MaxInt32}
	t.Restore()
	return t
}

// Restore starts again from the last commit, because a transaction has been aborted. No admitted
// record may still be unsettled.
func (t *Tracker) Restore() kgo.EpochOffset {
	t.mu.Lock()
	defer t.mu.Unlock()
	saved, _ := decodeMetadata(t.exact.durable.Offset, t.exact.durable.Metadata)
	return t.restartAt(t.exact.durable, saved.savedRanges)
}

func (t *Tracker) restartAt(c Commit, finished savedRanges) kgo.EpochOffset {
	t.start(c, finished)
	t.chunks.offsets = nil
	return kgo.EpochOffset{Offset: c.Offset, Epoch: c.Epoch}
}

// position returns the first unfinished record and all that is finished beyond it.
func (t *Tracker) position() (Commit, savedRanges) {
	c, saved := t.head(), t.finished(true)
	if t.skips == nil {
		return c, saved
	}
	if r, found := rangeOf(t.skips.ranges, c.Offset); found && c.Offset == t.next { // it is finished, and only not read yet
		c.Offset, c.Epoch = r.To, NoEpoch
		if len(saved.ranges) > 0 && saved.ranges[0].To == r.To {
			saved.ranges = saved.ranges[1:]
		}
	}
	return c, saved
}

// describe adds the metadata to c. It reports false if that leaves out a range, or splits a chunked message.
func (t *Tracker) describe(c Commit, saved savedRanges, limit int) (Commit, bool) {
	c.Metadata = t.encode(c.Offset, saved, limit)
	leavesOut := func() bool {
		held, _ := decodeMetadata(c.Offset, c.Metadata)
		return len(held.ranges) < len(saved.ranges)
	}
	if len(saved.ranges) > 0 && leavesOut() { // here the ranges come before the crash notes
		if c.Metadata = (metadata{topic: t.topic, excluded: t.excluded, savedRanges: saved}).encode(c.Offset, limit); leavesOut() {
			return c, false
		}
	}
	return c, !t.chunks.split(c.Offset, saved.ranges)
}

// pendingExactly is [Tracker.Pending], but never leaves out a finished record.
func (t *Tracker) pendingExactly(limit int) (Commit, bool) {
	c, saved := t.position()
	c, whole := t.describe(c, saved, t.exact.atLeastStored(limit))
	t.chunks.forgetWhole(c.Offset, saved.ranges)
	return c, whole && (t.notes.due(c) || c != t.committed)
}

// Current is [Tracker.Pending], but also returns a commit that says nothing new.
func (t *Tracker) Current(limit int) (Commit, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, saved := t.position()
	return t.describe(c, saved, t.exact.atLeastStored(limit))
}

// FirstUnfinished returns the least offset that the next commit can have.
func (t *Tracker) FirstUnfinished() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ledger.Head()
}

// NotesAlone is [Tracker.Pending] for the time from an abort until [Tracker.Restore], in which only the
// crash notes may be committed.
func (t *Tracker) NotesAlone(limit int) (Commit, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.exact.durable
	saved, _ := decodeMetadata(c.Offset, c.Metadata)
	c, whole := t.describe(c, saved.savedRanges, t.exact.atLeastStored(limit))
	return c, whole && t.notes.due(c)
}

// atLeastStored corrects a limit that has been guessed too low.
func (s *exactState) atLeastStored(limit int) int {
	return min(max(limit, len(s.durable.Metadata)), MaxMetadataBytes)
}

// Unfinished returns how many admitted records are not finished.
func (t *Tracker) Unfinished() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.ledger.Pending()
}

// Fit returns len(offsets) if a commit could describe the records at these ascending offsets as
// finished too. Otherwise it returns a smaller number of them that is worth trying.
func (t *Tracker) Fit(offsets []int64, limit int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	ledger, done, epochs := t.ledger, t.done, t.epochs
	defer func() { t.ledger, t.done, t.epochs = ledger, done, epochs }()
	t.ledger, t.done = ledger.Clone(), max(done, offsets[len(offsets)-1]+1)
	for _, offset := range offsets {
		t.ledger.Finish(offset)
	}
	c, saved := t.position()
	inOrder, _ := slices.BinarySearch(offsets, c.Offset)
	ahead := len(offsets) - inOrder
	if ahead == 0 {
		if _, whole := t.describe(c, saved, t.exact.atLeastStored(limit)); !whole {
			return 0
		}
		return inOrder
	}
	s, room := t.exact, metadataEncoding.DecodedLen(limit-limit/spareParts)-otherBytes-len(t.excluded.section(c.Offset))
	switch reach := s.reach; {
	case ahead > reach:
		s.reach = min(2*reach+1, math.MaxInt32)
		return inOrder + reach
	case len(saved.ranges) > maxRanges || len(saved.whole(c.Offset, room, new(deflater))) > room:
		s.reach = ahead / 2
	case !t.chunks.split(c.Offset, saved.ranges):
		return len(offsets)
	}
	return inOrder + ahead/2
}
