package dlq

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"

	"github.com/aloestream/aloe/dlq/internal/segment"
)

// Purge says which letters of a directory may be removed for good. A file goes only if all of its
// letters may, so no file is rewritten and a full disk is no obstacle.
type Purge struct {
	// Filter selects the letters. Its default State, [StateOpen], selects them in all the states.
	Filter Filter
	// Unreplayed allows the removal of any selected letter. By default a letter must also have been
	// replayed or dismissed.
	Unreplayed bool
	// Exported, if set, reads an export of the directory. A letter that it has, unchanged, may go
	// although it is open.
	Exported io.Reader
}

// PurgeReport says what a purge did, or what its plan would do.
type PurgeReport struct {
	// Letters, Files and Bytes count what was removed.
	Letters int64 `json:"letters"`
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
	// Unreplayed counts the selected letters that are open, and are not in
	// [Purge.Exported]. They are among those removed only with [Purge.Unreplayed].
	Unreplayed int64 `json:"unreplayed"`
	// SharingFiles counts the letters that could go, but share a file with one that must stay.
	SharingFiles int64 `json:"sharing_files"`
}

// PlanPurge returns what [Queue.Purge] would do now. It writes nothing.
func (q *Queue) PlanPurge(ctx context.Context, p Purge) (PurgeReport, error) {
	return q.purge(ctx, p, true)
}

// Purge removes letters from a directory, whose writers may go on meanwhile. The other letters keep
// their offsets, and no offset is used again. With an error, the report still says what was done.
func (q *Queue) Purge(ctx context.Context, p Purge) (PurgeReport, error) {
	return q.purge(ctx, p, false)
}

func (q *Queue) purge(ctx context.Context, p Purge, dry bool) (report PurgeReport, _ error) {
	d, ok := q.store.(directoryStore)
	if !ok {
		return report, configError("only a directory can be purged; a topic's retention removes its letters")
	}
	v, err := q.view(ctx, p.Filter)
	if err != nil {
		return report, err
	}
	segments, _, err := d.dir.Segments(ctx)
	if err != nil || len(v.spans) == 0 {
		return report, err
	}
	selected := v.spans[0]
	exported, err := p.exported()
	if err != nil {
		return report, fmt.Errorf("read the export: %w", err)
	}
	meter := q.meter([]span{selected})
	for _, s := range segments {
		if s.End <= selected.start || s.First >= selected.end {
			continue
		}
		var all, removable, unreplayed int64
		err := scanSegment(ctx, s, span{start: s.First, end: s.End}, func(c chunk) error {
			for l := range c.letters {
				all++
				if ok, err := v.selects(ctx, &l); err != nil {
					return err
				} else if !ok {
					continue
				}
				if v.states.fill(&l); p.Filter.State != StateOpen && !p.Filter.State.Includes(l.Status.State) {
					continue
				}
				sent := l.Status.State != StateOpen || exported(&l)
				if !sent {
					unreplayed++
				}
				if sent || p.Unreplayed {
					removable++
				}
			}
			return nil
		})
		removed := err == nil && removable == all
		if removed && !dry {
			removed, err = d.dir.Remove(ctx, s)
		}
		report.add(s, removable, removed)
		report.Unreplayed += unreplayed
		if err != nil {
			return report, err
		}
		meter(0, min(s.End, selected.end))
	}
	return report, nil
}

// exported returns a function that reports whether the export has a letter. It keeps only a hash of each.
func (p Purge) exported() (func(*Letter) bool, error) {
	hashes, seed := map[int64]uint64{}, maphash.MakeSeed()
	var line []byte
	hash := func(l *Letter) uint64 {
		bare := *l // without what an export adds to it
		bare.KeyJSON, bare.ValueJSON, bare.Status, bare.QueueID, bare.KeyChecksum = nil, nil, Status{}, "", ""
		line = bare.AppendLine(line[:0])
		return maphash.Bytes(seed, line)
	}
	var err error
	if p.Exported != nil {
		err = readExport(p.Exported, func(l Letter) { hashes[l.Offset] = hash(&l) })
	}
	return func(l *Letter) bool {
		h, ok := hashes[l.Offset]
		return ok && h == hash(l)
	}, err
}

func (r *PurgeReport) add(s segment.Segment, removable int64, removed bool) {
	if removed {
		r.Letters, r.Files, r.Bytes = r.Letters+removable, r.Files+1, r.Bytes+s.Size
	} else {
		r.SharingFiles += removable
	}
}
