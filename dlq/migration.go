package dlq

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aloestream/aloe/dlq/internal/ledger"
)

// unsentBatchLetters is how many letters get their states at a time, where none has to be sent.
const unsentBatchLetters = 10_000

// oldSelection is a selection of version 1 that has progress which has not become states yet.
type oldSelection struct {
	*selection
	to         destination
	partitions map[int32]progress
	// mark names the progress as it is now. A program of version 1 may still move it.
	mark string
}

// findProgress finds the progress of version 1 that can be understood. That is stored under a hash
// of its selection, so only a replay of everything and a replay like r can be recognised.
func (v *view) findProgress(ctx context.Context, r Replay) error {
	stored, err := v.store.progress(ctx)
	if err != nil && ctx.Err() == nil && v.states.purpose == toRead { // One broker that is away must not hide the letters.
		v.warn(fmt.Errorf("letters that an earlier version of aloe replayed may be shown as open: %w", err))
		return nil
	}
	if err != nil || len(stored) == 0 {
		return err
	}
	ends, err := v.extent(ctx)
	if err != nil {
		return err
	}
	topic := ""
	if _, ok := v.store.(*topicStore); ok {
		topic = v.states.queueName
	}
	for _, known := range []Replay{{}, r} {
		old := &oldSelection{selection: newSelection(topic, known)}
		hash := old.hash()
		load := stored[hash]
		if load == nil {
			continue
		}
		delete(stored, hash)
		old.to, _ = Replay{To: known.To, ToMQTT: known.ToMQTT}.destination() // Version 1 had no others.
		if old.partitions, err = load(ctx); err != nil {
			return err
		}
		maps.DeleteFunc(old.partitions, func(partition int32, p progress) bool {
			s, _ := spanOf(ends, partition)
			return p.Next > s.end && old.File == "" // The log was cut back or made anew, so these are other letters.
		})
		old.mark = fmt.Sprintf("%s/%.8x", hash, sha256.Sum256(marshal(old.partitions)))
		if len(old.partitions) > 0 && !slices.Contains(v.states.migrated, old.mark) {
			v.states.unmigrated = append(v.states.unmigrated, old)
		}
	}
	for _, mark := range v.states.migrated {
		hash, _, _ := strings.Cut(mark, "/")
		delete(stored, hash)
	}
	if replaying := v.states.sent != nil; replaying && len(stored) > 0 {
		v.warn(fmt.Errorf("letters that an earlier version of aloe replayed with other filters, destinations or files still count as open "+
			"until each of those commands is run once more; the names of their progress have %s", strings.Join(slices.Sorted(maps.Keys(stored)), ", ")))
	}
	return nil
}

// sent reports whether the selection has sent l, which is at the given place of its progress.
func (old *oldSelection) sent(l *Letter, partition int32, offset int64) bool {
	p, ok := old.partitions[partition]
	return ok && p.passed(l, offset) && p.inTime(l, offset, old.selection) && old.selects(l)
}

func (old *oldSelection) status() Status { return Status{State: StateReplayed, To: old.to.topic} }

// migrate turns the progress of the queue's own letters into states, which do not expire.
func (v *view) migrate(ctx context.Context) error {
	var ofFiles []*oldSelection
	for _, old := range v.states.unmigrated {
		if old.File != "" {
			ofFiles = append(ofFiles, old)
			continue
		}
		var spans []span
		for partition, p := range old.partitions {
			spans = append(spans, span{partition, 0, p.Next})
		}
		m := migration{view: v, old: old}
		err := v.store.scan(ctx, spans, func(c chunk) error {
			for l := range c.letters {
				if err := m.take(ctx, fromQueue(&l), l.Partition, l.Offset); err != nil {
					return err
				}
			}
			return m.flush(ctx, "")
		})
		if err == nil {
			err = m.flush(ctx, old.mark)
		}
		if err != nil {
			return err
		}
	}
	v.states.unmigrated = ofFiles
	return nil
}

// migrateFile is migrate for the progress of a file, which numbers its letters as partition 0.
func (v *view) migrateFile(ctx context.Context, letters []*outgoing) error {
	for _, old := range v.states.unmigrated {
		m := migration{view: v, old: old}
		for i, p := range letters {
			if err := m.take(ctx, new(*p), 0, int64(i)); err != nil {
				return err
			}
		}
		if err := m.flush(ctx, old.mark); err != nil {
			return err
		}
	}
	return nil
}

// migration gives states to the letters that one selection has sent.
type migration struct {
	*view
	old   *oldSelection
	batch []*outgoing
}

func (m *migration) take(ctx context.Context, p *outgoing, partition int32, offset int64) error {
	if m.old.sent(&p.letter, partition, offset) {
		p.aim(m.old.to)
		m.batch = append(m.batch, p)
	}
	if len(m.batch) < unsentBatchLetters {
		return nil
	}
	return m.flush(ctx, "")
}

// flush stores the states of the batch, and then any mark of progress that is done with.
func (m *migration) flush(ctx context.Context, mark string) error {
	if len(m.batch) == 0 && mark == "" {
		return nil
	}
	defer func() { m.batch = nil }()
	return m.states.update(ctx, func(changes *ledger.Changes) error {
		for _, p := range m.batch {
			if p.status(m.states).State != StateReplayed {
				p.record(changes, Status{State: StateReplayed})
			}
		}
		if mark != "" {
			changes.List = append(changes.List, &ledger.Change{Migrated: mark})
		}
		return nil
	})
}
