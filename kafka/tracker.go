package kafka

import (
	"slices"
	"sync"

	"github.com/aloestream/aloe/stream/ledger"
	"github.com/aloestream/aloe/stream/observe"
)

const (
	noEpoch = -1
	// maxLeft is more unfinished records than a commit's metadata can describe. Once so many
	// have been left for redelivery, tracking further records could not change the commit.
	maxLeft = maxMetadataBytes / 2
)

// commit is what a group stores for a partition.
type commit struct {
	offset   int64
	epoch    int32
	metadata string
}

// epochStart is the first offset seen of a leader epoch.
type epochStart struct {
	offset int64
	epoch  int32
}

// tracker knows which records of one assignment are finished, and so what may be committed.
type tracker struct {
	mu        sync.Mutex
	begun     bool
	admitted  bool
	newest    int32 // the highest leader epoch seen
	ledger    ledger.Ledger
	next      int64 // the offset after the last record admitted
	done      int64 // the offset after the last record that is finished, by this owner or an earlier one
	acked     bool  // this owner has finished a record
	end       int64 // the broker's end, or -1
	bound     int64 // the end of a bounded read
	pushed    bool  // every record before bound has entered the stream
	epochs    []epochStart
	cuts      []int64 // where the log has been cut back to, in turn
	left      int     // records settled without an ack
	replay    *replay // set until the ranges saved in the first commit have been passed
	committed commit
}

// begin sets where the partition starts. stored says that there is no need to commit that.
func (t *tracker) begin(from commit, stored bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.admitted {
		return
	}
	t.begun, t.next, t.ledger = true, from.offset, ledger.Ledger{}
	t.ledger.Add(ledger.Range{From: from.offset, To: from.offset})
	t.epochs, t.newest = []epochStart{{-1, from.epoch}}, noEpoch
	t.pushed = from.offset >= t.bound
	t.committed, t.replay = commit{offset: -1}, nil
	if stored {
		t.committed = commit{offset: from.offset, epoch: from.epoch}
	}
	if saved, ok := decodeMetadata(from.offset, from.metadata); ok {
		t.committed.metadata, t.replay = from.metadata, newReplay(saved)
	}
}

// observe notes the end of what can be read, and of the log.
func (t *tracker) observe(end, logEnd int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end = end
	if t.replay != nil && logEnd >= 0 && t.replay.end > logEnd {
		t.replay = nil // the saved ranges describe some other log
	}
}

// admit enters fetched records, and returns those that are to be delivered, moved to
// the front of the slice.
// The others count as finished: markers of transactions, and what an earlier owner finished.
func (t *tracker) admit(r *run, records []*Record) []*Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	if first := records[0].Offset; first < t.next {
		t.cut(first)
	}
	t.begun, t.admitted = true, true
	deliver, tracking := records[:0], t.left < maxLeft
	for i, record := range records {
		open := ledger.Range{From: record.Offset, To: record.Offset + 1}
		switch {
		case record.Offset >= t.bound:
			open = ledger.Range{From: t.bound, To: t.bound}
		case record.Attrs.IsControl():
			open.From = open.To
		case t.replay != nil && t.replay.skips(record):
			open.From, t.done = open.To, open.To
		default:
			records[i] = records[len(deliver)]
			deliver = append(deliver, record)
		}
		t.next = max(t.next, open.To)
		if !tracking {
			continue
		}
		t.ledger.Add(open)
		t.newest = max(t.newest, record.LeaderEpoch)
		if n := len(t.epochs); n == 0 || t.epochs[n-1].epoch != record.LeaderEpoch {
			t.epochs = append(t.epochs, epochStart{open.From, record.LeaderEpoch})
		}
	}
	if t.replay != nil && t.next >= t.replay.end {
		t.replay = nil
	}
	r.era, r.unsettled = len(t.cuts), len(deliver)
	return deliver
}

// cut forgets the offsets from the given one on, because other records now have them.
func (t *tracker) cut(offset int64) {
	var kept ledger.Ledger
	from := t.ledger.Head()
	for finished := range t.ledger.Finished() {
		kept.Add(ledger.Range{From: min(from, offset), To: min(finished.From, offset)})
		from = finished.To
	}
	kept.Add(ledger.Range{From: min(from, offset), To: min(t.ledger.End(), offset)})
	t.ledger, t.next, t.replay, t.cuts = kept, offset, nil, append(t.cuts, offset)
	t.done = min(t.done, offset)
	t.epochs = slices.DeleteFunc(t.epochs, func(e epochStart) bool { return e.offset >= offset || e.offset < 0 })
}

// settle records the outcome of one record, and reports whether it was the last of its run.
func (t *tracker) settle(r *run, offset int64, finished bool) bool {
	t.mu.Lock()
	switch {
	case !finished:
		t.left++
	case r.era == len(t.cuts) || offset < slices.Min(t.cuts[r.era:]):
		t.ledger.Finish(offset)
		t.done, t.acked = max(t.done, offset+1), true
	}
	r.unsettled--
	last := r.unsettled == 0
	t.mu.Unlock()
	return last
}

// pending returns what to commit, or false if that would say nothing new.
//
// During a replay it is not yet known which of the saved records must follow a redelivered one
// with the same key. So nothing is committed, unless this is the last commit or no more will be
// read. Nor is it then if that could part a finished message's chunks from their first.
func (t *tracker) pending(metadataLimit int, last bool) (commit, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.begun || t.replay != nil && (t.replay.chunked || !last && t.next < t.bound) {
		return commit{}, false
	}
	c := commit{offset: t.ledger.Head(), epoch: noEpoch}
	for len(t.epochs) > 1 && t.epochs[1].offset <= c.offset {
		t.epochs = t.epochs[1:]
	}
	if len(t.epochs) > 0 && t.epochs[0].offset <= c.offset {
		c.epoch = t.epochs[0].epoch
	}
	saved := t.toSave()
	c.metadata = encodeMetadata(c.offset, saved.epoch, slices.Values(saved.ranges), metadataLimit)
	return c, c != t.committed
}

// toSave returns the finished ranges that the next owner should skip.
func (t *tracker) toSave() savedRanges {
	saved := savedRanges{epoch: t.newest}
	for r := range t.ledger.Finished() {
		// Beyond done there are only markers and gaps, which would start a replay for nothing.
		if r.From >= t.done || len(saved.ranges) == maxLeft {
			break
		}
		saved.ranges = append(saved.ranges, ledger.Range{From: r.From, To: min(r.To, t.done)})
	}
	// The ranges not yet read may hold a newer record for a key that has just been written.
	if t.replay == nil || t.acked && len(t.replay.redelivered) > 0 {
		return saved
	}
	for _, r := range t.replay.ranges {
		saved.epoch = t.replay.epoch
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

func (t *tracker) confirm(c commit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.committed = c
}

func (t *tracker) progress() observe.Progress {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := observe.Progress{Head: t.ledger.Head(), Lag: -1}
	if t.begun && t.end >= 0 {
		p.Lag = max(t.end-p.Head, 0)
	}
	return p
}

// position returns the next offset to admit, or false before that is known.
func (t *tracker) position() (int64, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.next, t.begun
}

func (t *tracker) atBound() bool {
	next, _ := t.position()
	return next >= t.bound
}

func (t *tracker) markPushed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pushed = true
}

func (t *tracker) allPushed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pushed
}
