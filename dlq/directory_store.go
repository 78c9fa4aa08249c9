package dlq

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/aloestream/aloe/dlq/internal/segment"
)

// directoryStore keeps letters in the segments of a directory, and their states in a file beside them.
type directoryStore struct{ dir segment.Dir }

func (directoryStore) close() {}

func (d directoryStore) identify(context.Context) (name, id string, _ error) {
	path, err := filepath.Abs(string(d.dir))
	if err == nil {
		id, err = d.dir.ID()
	}
	return filepath.Base(path), id, err
}

func (d directoryStore) spans(ctx context.Context, m *matcher, _ time.Time) ([]span, error) {
	if i := slices.IndexFunc(m.Partitions, func(p int32) bool { return p != 0 }); i >= 0 {
		return nil, configError("a directory has no partition %d; its letters are all in partition 0", m.Partitions[i])
	}
	segments, next, err := d.dir.Segments(ctx)
	first := next
	if len(segments) > 0 {
		first = segments[0].First
	}
	end := min(next, m.endOffset())
	return []span{{start: min(max(first, m.FromOffset), end), end: end}}, err
}

func (d directoryStore) scan(ctx context.Context, spans []span, visit func(chunk) error) error {
	segments, _, err := d.dir.Segments(ctx)
	if err != nil {
		return err
	}
	for i, within := range spans {
		visit := func(c chunk) error { c.span = i; return visit(c) }
		for _, s := range segments {
			if max(s.First, within.start) < min(s.End, within.end) {
				if err := scanSegment(ctx, s, within, visit); err != nil {
					return err
				}
			}
		}
		if err := visit(chunk{letters: slices.Values([]Letter{}), next: within.end}); err != nil {
			return err
		}
	}
	return nil
}

// scanSegment visits the letters of s that are within a span. Those before a damaged line are
// visited before the error is returned.
func scanSegment(ctx context.Context, s segment.Segment, within span, visit func(chunk) error) error {
	const chunkLetters = 2000
	var letters []Letter
	flush := func() error {
		if err := ctx.Err(); err != nil || len(letters) == 0 {
			return err
		}
		c := chunk{letters: slices.Values(letters), next: letters[len(letters)-1].Offset + 1}
		letters = letters[:0]
		return visit(c)
	}
	for l, err := range s.Letters(within.start, within.end) {
		if _, damaged := errors.AsType[*segment.DamageError](err); damaged {
			err = configError("%w", err)
		}
		if err != nil {
			return cmp.Or(flush(), err)
		}
		if letters = append(letters, l); len(letters) == chunkLetters {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
