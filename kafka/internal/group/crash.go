package group

import (
	"context"
	"fmt"
	"hash/fnv"
	"math"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/chunk"
	"github.com/aloestream/aloe/kafka/internal/progress"
	"github.com/aloestream/aloe/stream/broker"
)

// notesRetry is the wait before a commit is asked for again, if crash notes are still not stored.
const notesRetry = 200 * time.Millisecond

// guarded is what a partition keeps for its crash guard.
type guarded struct {
	guard    *broker.CrashGuard[*kgo.Record]
	firstEnd atomic.Int64 // the end that was observed first; no earlier owner has read beyond it
	// firstChunks has, by key, where the open chunked messages without an ID begin. Only feed uses it.
	firstChunks map[string]int64
}

// guardCrashes gives the partition its crash guard, whose notes travel in its commits.
func (p *partition) guardCrashes(start progress.Commit) {
	p.firstEnd.Store(math.MaxInt64)
	p.firstChunks = map[string]int64{}
	store := broker.CrashStore{Save: p.saveNotes, Committed: p.tracker.Committed, FirstNew: p.firstEnd.Load}
	if p.member.standalone != nil { // no later process gets its commits
		store.Save = nil
	}
	p.guard = p.lane.GuardCrashes(start.CrashNotes(), store)
}

// saveNotes has the commit loop commit now, and waits until a commit has stored the notes.
func (p *partition) saveNotes(ctx context.Context, notes broker.CrashNotes) error {
	stored := p.tracker.SetCrashNotes(notes)
	for {
		select {
		case <-stored:
			return nil
		default:
			p.member.commits.soon.Raise()
		}
		select {
		case <-stored:
			return nil
		case <-ctx.Done():
			return fmt.Errorf("kafka: commit %v: %w", p.id, ctx.Err())
		case <-time.After(notesRetry):
		}
	}
}

// releaseGuards has the partitions' last commits say that this process has not died in them.
func releaseGuards(partitions []*partition) {
	for _, p := range partitions {
		p.tracker.SetCrashNotes(p.guard.Release())
	}
}

// enter pushes one record, through the crash guard if guarded is set.
func (p *partition) enter(d *delivery, origin broker.Origin, guarded bool) bool {
	if err := p.removal(d.offset); err != nil {
		return p.lane.PushFailed(&d.Delivery, origin, err)
	}
	if guarded {
		return p.guard.Push(&d.record, &d.Delivery, origin, d.offset, d.crashID())
	}
	return p.lane.Push(&d.record, &d.Delivery, origin)
}

// crashID returns the record's offset. The chunks of one message share a hash instead, which no offset can equal.
func (d *delivery) crashID() uint64 {
	if !chunk.Is(&d.record) {
		return uint64(d.offset)
	}
	label, _ := chunk.ReadLabel(d.record.Headers)
	if p, key := d.slab.partition, string(d.record.Key); label.ID == "" { // the key alone would not tell it from the next message
		if _, open := p.firstChunks[key]; !open || label.Index == 0 {
			p.firstChunks[key] = d.offset
		}
		if label.ID = fmt.Sprint(p.firstChunks[key]); label.Last {
			delete(p.firstChunks, key)
		}
	}
	h := fnv.New64a()
	_, _ = fmt.Fprintf(h, "%q%q", d.record.Key, label.ID)
	return h.Sum64() | 1<<63
}
