package dlq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/aloestream/aloe/dlq/internal/segment"
)

// directoryStore keeps letters in the segments of a directory, and progress in files beside them.
type directoryStore struct{ dir segment.Dir }

func (directoryStore) close() {}

func (d directoryStore) spans(ctx context.Context, m *matcher, _ time.Time) ([]span, error) {
	_, s, err := d.segments(ctx, m)
	return []span{s}, err
}

// segments returns the directory's segments, and the span of them that m may select from.
func (d directoryStore) segments(ctx context.Context, m *matcher) ([]segment.Segment, span, error) {
	if i := slices.IndexFunc(m.Partitions, func(p int32) bool { return p != 0 }); i >= 0 {
		return nil, span{}, configError("a directory has no partition %d; its letters are all in partition 0", m.Partitions[i])
	}
	segments, next, err := d.dir.Segments(ctx)
	first := next
	if len(segments) > 0 {
		first = segments[0].First
	}
	end := min(next, m.endOffset())
	return segments, span{start: min(max(first, m.FromOffset), end), end: end}, err
}

func (d directoryStore) scan(ctx context.Context, spans []span, visit func(chunk) error) error {
	segments, _, err := d.dir.Segments(ctx)
	if err != nil {
		return err
	}
	all := spans[0]
	for _, s := range segments {
		if max(s.First, all.start) < min(s.End, all.end) {
			if err := scanSegment(ctx, s, all, visit); err != nil {
				return err
			}
		}
	}
	return visit(chunk{letters: slices.Values([]Letter{}), next: all.end})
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

// progressName does not depend on the directory's path, so progress survives a move or a copy.
func (directoryStore) progressName(m *matcher, r Replay) string {
	return "replay-" + hashSelection("", m, r) + ".json"
}

// progressFile is the content of a selection's file. It is a stored format: change it only with progressVersion.
type progressFile struct {
	Offset *int64 `json:"offset"`
	progress
}

func (d directoryStore) load(_ context.Context, name string) (map[int32]progress, error) {
	text, err := d.dir.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var file progressFile
	if err == nil {
		if json.Unmarshal(text, &file) != nil || file.Offset == nil || file.Version != progressVersion {
			err = errNotProgress
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the progress in %s of %s: %w", name, d.dir, err)
	}
	file.Next = *file.Offset
	return map[int32]progress{0: file.progress}, nil
}

func (d directoryStore) save(_ context.Context, name string, cursors ...*cursor) error {
	p := cursors[0].progress()
	if err := d.dir.WriteFile(name, append(marshal(progressFile{&p.Next, p}), '\n')); err != nil {
		return fmt.Errorf("save the progress in %s of %s: %w", name, d.dir, err)
	}
	return nil
}
