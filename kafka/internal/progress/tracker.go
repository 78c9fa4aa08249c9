package progress

import (
	"bytes"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/stream/ledger"
	"github.com/aloestream/aloe/stream/observe"
)

const (
	// NoEpoch stands for a leader epoch that is not known.
	NoEpoch = -1
	// maxUnacked bounds a tracker's memory. Once so many records have been left for redelivery,
	// further records are not tracked, since a commit could hardly describe them.
	maxUnacked = maxRanges
)

// Commit is what a group stores for a partition.
type Commit struct {
	Offset   int64
	Epoch    int32
	Metadata string
}

// epochStart is the first offset seen of a leader epoch.
type epochStart struct {
	offset int64
	epoch  int32
}

// Tracker knows which records of one assignment are finished, and so what may be committed.
type Tracker struct {
	topic Topic
	bound int64 // the end of a bounded read

	mu          sync.Mutex
	newest      int32 // the highest leader epoch seen
	ledger      ledger.Ledger
	next        int64 // the offset after the last record admitted
	done        int64 // the offset after the last record that is finished, by this owner or an earlier one
	acked       bool  // a record has been finished since the skip list was made
	end         int64 // the broker's end, or -1
	epochs      []epochStart
	truncations []int64   // where the log has been cut back to, in turn
	unacked     int       // records settled without an ack
	settled     int       // records settled in any way
	skips       *skipList // set until the records that were finished before have been passed
	excluded    excludedOffsets
	committed   Commit
	notes       pendingNotes
	encoded     encodedRanges
	chunks      chunkedMessages
	exact       *exactState // set for an exactly-once subscription
}

// encodedRanges is the last metadata that was made, and what it was made from. Making it can take
// milliseconds, and a stuck partition would need the same for each commit.
type encodedRanges struct {
	savedRanges
	offset int64
	limit  int
	notes  []byte
	text   string
}

// Entry is what a tracker knows of some records that were admitted together. The tracker's lock
// guards it.
type Entry struct {
	truncations int // how often the log had been cut back when they were admitted
	unsettled   int
}

// NewTracker returns the tracker of a partition that starts at from, and admits nothing from bound
// on. stored says that the start need not be committed.
func NewTracker(topic Topic, from Commit, stored bool, bound int64) *Tracker {
	t := &Tracker{topic: topic, bound: bound, end: -1, newest: NoEpoch, committed: Commit{Offset: -1}}
	saved, _ := decodeMetadata(from.Offset, from.Metadata)
	t.notes.encoded, t.excluded = saved.notes, saved.excluded
	if stored { // metadata of another version or client stays as it is until there is progress
		t.committed = Commit{from.Offset, from.Epoch, t.encode(from.Offset, saved.savedRanges, MaxMetadataBytes)}
	}
	t.start(from, saved.savedRanges)
	return t
}

func (t *Tracker) start(from Commit, finished savedRanges) {
	t.next, t.ledger, t.epochs = from.Offset, ledger.Ledger{}, []epochStart{{-1, from.Epoch}}
	t.ledger.Add(ledger.Range{From: from.Offset, To: from.Offset})
	t.done, t.acked, t.unacked, t.skips, t.chunks.lastSkipped = 0, false, 0, newSkipList(finished), 0
	if t.exact != nil && t.skips != nil {
		t.skips.exact = true
	}
}

// Rewind starts again from the first unfinished record, which it returns. The records that are
// finished beyond that one will be skipped. No admitted record may still be unsettled.
func (t *Tracker) Rewind() kgo.EpochOffset {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.exact != nil {
		return t.restartAt(t.position())
	}
	head, old, unread, acked := t.head(), t.skips, t.next, t.acked
	t.start(head, t.finished(true))
	if acked && old != nil && t.skips != nil {
		t.acked = t.skips.inherit(old, unread)
	}
	return kgo.EpochOffset{Offset: head.Offset, Epoch: head.Epoch}
}

// Observe notes the end of what can be read, and of the log.
func (t *Tracker) Observe(end, logEnd int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end = end
	if t.skips != nil && t.exact == nil && logEnd >= 0 && t.skips.end > logEnd {
		t.skips = nil // the saved ranges describe some other log
	}
}

// Admit enters fetched records, and returns those that are to be delivered, moved to the front of
// the slice. The others count as finished: the markers of transactions, and the records that were
// finished before.
func (t *Tracker) Admit(r *Entry, records []*kgo.Record) []*kgo.Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	if first := records[0].Offset; first < t.next {
		t.truncate(first)
	}
	deliver, tracking := records[:0], t.unacked < maxUnacked || t.exact != nil
	for i, rec := range records {
		open := ledger.Range{From: rec.Offset, To: rec.Offset + 1}
		switch {
		case rec.Offset >= t.bound:
			open = ledger.Range{From: t.bound, To: t.bound}
		case rec.Attrs.IsControl():
			open.From = open.To
		case t.excluded != nil && t.excluded.contains(rec.Offset):
			open.From = open.To
		case t.skips != nil && t.skips.contains(rec):
			open.From, t.done = open.To, open.To
			t.chunks.noteSkipped(rec)
		default:
			records[i] = records[len(deliver)]
			deliver = append(deliver, rec)
		}
		t.next = max(t.next, open.To)
		if !tracking {
			continue
		}
		t.ledger.Add(open)
		t.newest = max(t.newest, rec.LeaderEpoch)
		if n := len(t.epochs); n == 0 || t.epochs[n-1].epoch != rec.LeaderEpoch {
			t.epochs = append(t.epochs, epochStart{open.From, rec.LeaderEpoch})
		}
	}
	if t.skips != nil && t.next >= t.skips.end {
		t.skips = nil
	}
	r.truncations, r.unsettled = len(t.truncations), len(deliver)
	return deliver
}

// truncate forgets the offsets from the given one on, because the log was cut back and other records
// now have them.
func (t *Tracker) truncate(offset int64) {
	var kept ledger.Ledger
	from := t.ledger.Head()
	for finished := range t.ledger.Finished() {
		kept.Add(ledger.Range{From: min(from, offset), To: min(finished.From, offset)})
		from = finished.To
	}
	kept.Add(ledger.Range{From: min(from, offset), To: min(t.ledger.End(), offset)})
	t.ledger, t.next, t.skips, t.truncations = kept, offset, nil, append(t.truncations, offset)
	t.excluded, t.encoded = slices.DeleteFunc(t.excluded, func(o int64) bool { return o >= offset }), encodedRanges{}
	t.done, t.chunks.offsets, t.chunks.lastSkipped = min(t.done, offset), nil, 0
	t.epochs = slices.DeleteFunc(t.epochs, func(e epochStart) bool { return e.offset >= offset || e.offset < 0 })
}

// Settle records the outcome of one record, and reports whether all records of its entry are now
// settled.
func (t *Tracker) Settle(r *Entry, offset int64, finished bool) bool {
	t.mu.Lock()
	switch {
	case !finished:
		t.unacked++
	case r.truncations == len(t.truncations) || offset < slices.Min(t.truncations[r.truncations:]):
		t.ledger.Finish(offset)
		t.done, t.acked = max(t.done, offset+1), true
	}
	t.settled++
	r.unsettled--
	last := r.unsettled == 0
	t.mu.Unlock()
	return last
}

// Settled returns how many records have been settled.
func (t *Tracker) Settled() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.settled
}

// Pending returns what to commit, or false if that would say nothing new or is not safe.
//
// While a skip list is in use, it is not yet known which of its records have to be repeated after a
// redelivered record with the same key. So once a record has been finished, nothing is committed
// until the list has been passed, unless this is the last commit or no more will be read. If chunks
// are being joined, not even that is committed, since the list may hold the end of a finished message.
func (t *Tracker) Pending(metadataLimit int, last bool) (Commit, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.exact != nil {
		return t.pendingExactly(metadataLimit)
	}
	if t.skips != nil && (t.chunks.joined.Load() || t.acked && !last && !t.notes.crowded && t.next < t.bound) {
		return t.notesAlone(metadataLimit)
	}
	// The unread part of the skip list is dropped once a redelivered record may have been finished.
	// It could hold a newer record with the same key, which must then be repeated too.
	c, saved := t.head(), t.finished(t.skips != nil && (!t.acked || len(t.skips.redelivered) == 0))
	c.Metadata = t.encode(c.Offset, saved, metadataLimit)
	t.chunks.forgetWhole(c.Offset, saved.ranges)
	// A commit that only lacks room for the topic says nothing new.
	same := c == t.committed || c.Metadata == "" && t.committed == Commit{c.Offset, c.Epoch, t.topic.StartOf(c.Offset).Metadata}
	if t.chunks.splitBy(c) {
		return t.notesAlone(metadataLimit)
	}
	return c, t.notes.due(c) || !same
}

func (t *Tracker) encode(offset int64, saved savedRanges, limit int) string {
	e, notes := &t.encoded, t.notes.encoded
	if e.offset != offset || e.limit != limit || e.epoch != saved.epoch || !slices.Equal(e.ranges, saved.ranges) || !bytes.Equal(e.notes, notes) {
		*e = encodedRanges{saved, offset, limit, notes, metadata{t.topic, t.excluded, saved, notes, t.chunks.joined.Load()}.encode(offset, limit)}
	}
	return t.encoded.text
}

// head returns the position of the first unfinished record.
func (t *Tracker) head() Commit {
	c := Commit{Offset: t.ledger.Head(), Epoch: NoEpoch}
	for len(t.epochs) > 1 && t.epochs[1].offset <= c.Offset {
		t.epochs = t.epochs[1:]
	}
	if len(t.epochs) > 0 && t.epochs[0].offset <= c.Offset {
		c.Epoch = t.epochs[0].epoch
	}
	return c
}

// finished returns the finished ranges beyond the head. unread adds the rest of the skip list.
func (t *Tracker) finished(unread bool) savedRanges {
	saved := savedRanges{epoch: t.newest}
	for r := range t.ledger.Finished() {
		// Beyond done there are only markers and gaps, which would make a skip list for nothing.
		if r.From >= t.done {
			break
		}
		saved.ranges = append(saved.ranges, ledger.Range{From: r.From, To: min(r.To, t.done)})
	}
	if t.skips == nil || !unread {
		return saved
	}
	for _, r := range t.skips.ranges {
		saved.epoch = t.skips.epoch
		r.From = max(r.From, t.next, t.ledger.Head()+1) // the format has no range at the commit itself
		switch n := len(saved.ranges); {
		case r.From >= r.To:
		case n > 0 && saved.ranges[n-1].To == r.From:
			saved.ranges[n-1].To = r.To
		default:
			saved.ranges = append(saved.ranges, r)
		}
	}
	return saved
}

// Confirm notes that the group has stored a commit.
func (t *Tracker) Confirm(c Commit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notes.confirm(c)
	if t.committed = c; t.exact != nil {
		t.exact.durable = c
	}
}

// Progress returns the first unfinished offset, and the lag.
func (t *Tracker) Progress() observe.Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := observe.Progress{Head: t.ledger.Head(), Lag: -1}
	if t.exact != nil {
		p.Head = t.exact.durable.Offset
	}
	if t.end >= 0 {
		p.Lag = max(t.end-p.Head, 0)
	}
	return p
}

// AtBound reports whether all records of a bounded read have been admitted.
func (t *Tracker) AtBound() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.next >= t.bound
}
