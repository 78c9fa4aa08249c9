package dlq

import (
	"context"
	"maps"
	"slices"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/dlq/internal/ledger"
	"github.com/aloestream/aloe/dlq/internal/stamp"
)

// fromFile returns a file's letters as ones to send, each with the queue's letter that it was
// exported from. So a letter has one state, however it is edited and whichever file it is in.
func (v *view) fromFile(ctx context.Context, file *File) ([]*outgoing, error) {
	originals, err := v.findOriginals(ctx, file)
	if err != nil {
		return nil, err
	}
	all := make([]*outgoing, len(file.Letters))
	alike, first := map[ledger.Fingerprint]int{}, map[ledger.Fingerprint]int{}
	for i := range file.Letters {
		l := &file.Letters[i]
		p := &outgoing{letter: *l, original: v.originalOf(l, originals[IDOf(*l)]), identity: foreignFingerprint(l)}
		all[i], p.stalePartition = p, hasStalePartition(l, p.original)
		if p.original == nil && (l.Topic == "" || l.Time.IsZero()) {
			content := writtenFingerprint(l, 0)
			p.identity = writtenFingerprint(l, alike[content])
			alike[content]++
			continue
		}
		if p.original != nil {
			p.identity = foreignFingerprint(p.original)
		}
		j, repeated := first[p.identity]
		if p.repeated = repeated; !repeated {
			first[p.identity] = i
		} else if writtenFingerprint(l, 0) != writtenFingerprint(&file.Letters[j], 0) {
			return nil, configError(`letters %d and %d of the file differ, and both are the letter %v, which is sent only once; `+
				`delete one, or delete its "topic" and its source's "offset" to send it as a new message`, j+1, i+1, IDOf(*l))
		}
	}
	return all, nil
}

// originalOf returns the letter of the queue that l stands for, given the one that is at its position.
// A position alone proves nothing: a line that leaves it out is at 0:0.
func (v *view) originalOf(l, there *Letter) *Letter {
	hasIDs := l.QueueID != "" && v.states.queueID != ""
	switch {
	case l.Topic == "" || hasIDs && l.QueueID != v.states.queueID || there != nil && there.Topic != l.Topic:
	case there != nil && l.Time.IsZero():
		if hasSourceOffset(l) && l.Source == there.Source {
			return there
		}
	case there != nil:
		if stamp.Writable(there.Time).UnixMilli() == stamp.Writable(l.Time).UnixMilli() {
			return there
		}
	case !l.Time.IsZero() && (hasIDs || l.Topic == v.states.queueName): // A letter that has been purged or has expired keeps its state.
		if s, ok := spanOf(v.states.spans, l.Partition); ok && l.Offset < s.end {
			return l
		}
	}
	return nil
}

// findOriginals reads the letters of the queue that are at the positions which the file names.
func (v *view) findOriginals(ctx context.Context, file *File) (map[ID]*Letter, error) {
	originals := map[ID]*Letter{}
	for _, l := range file.Letters {
		if l.Topic != "" {
			originals[IDOf(l)] = nil
		}
	}
	spans := spansAround(maps.Keys(originals), v.states.spans)
	if len(spans) == 0 {
		return nil, nil
	}
	return originals, v.store.scan(ctx, spans, func(c chunk) error {
		for l := range c.letters {
			if _, ok := originals[IDOf(l)]; ok {
				l.FailureHeaders = slices.DeleteFunc(l.FailureHeaders, func(h alo.Header) bool { // Stack traces are long.
					return !slices.Contains(sourceTimeHeaders, h.Key)
				})
				originals[IDOf(l)] = new(detached(l))
			}
		}
		return nil
	})
}
