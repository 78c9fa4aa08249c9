package progress

import (
	"slices"

	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/ledger"
)

// Finished returns the ranges that are finished beyond the commit's offset.
func (c Commit) Finished() []ledger.Range {
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	return m.ranges
}

// Excluded returns the offsets beyond the commit's own that [Commit.Exclude] has taken out.
func (c Commit) Excluded() []int64 {
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	return m.excluded
}

// Unfinished counts the offsets in a range that are yet to be delivered after the commit.
func (c Commit) Unfinished(from, to int64) int64 {
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	from = max(from, c.Offset)
	n := max(to-from, 0)
	for _, r := range m.ranges {
		n -= max(min(r.To, to)-max(r.From, from), 0)
	}
	for _, offset := range m.excluded {
		if _, finished := rangeOf(m.ranges, offset); !finished && from <= offset && offset < to {
			n--
		}
	}
	return n
}

// Advance returns the commit of a partition of topic that passes over everything before offset,
// and keeps what c says of the rest. The offset must not be less than c's.
func (c Commit) Advance(topic Topic, offset int64) Commit {
	if offset == c.Offset {
		return c
	}
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	for { // a commit stands at an unfinished record
		if r, finished := rangeOf(m.ranges, offset); finished {
			offset = r.To
		} else if m.excluded.contains(offset) {
			offset++
		} else {
			break
		}
	}
	m.topic, m.ranges = topic, slices.DeleteFunc(m.ranges, func(r ledger.Range) bool { return r.From < offset })
	m.dropSuspects(offset)
	return Commit{Offset: offset, Epoch: NoEpoch, Metadata: m.encode(offset, MaxMetadataBytes)}
}

// Exclude returns the commit after which one unfinished offset is never delivered. It returns false
// if there are too many such offsets.
func (c Commit) Exclude(topic Topic, offset int64) (Commit, bool) {
	if offset == c.Offset {
		return c.Advance(topic, offset+1), true
	}
	m, _ := decodeMetadata(c.Offset, c.Metadata)
	if len(m.excluded) >= maxExcluded {
		return c, false
	}
	m.topic, m.excluded = topic, append(m.excluded, offset)
	slices.Sort(m.excluded)
	m.dropSuspects(c.Offset)
	c.Metadata = m.encode(c.Offset, MaxMetadataBytes)
	return c, true
}

// dropSuspects takes the records that will not be delivered after a commit of offset out of the crash
// notes. The deaths are forgotten too if the commit has passed all that can have caused them.
func (m *metadata) dropSuspects(offset int64) {
	notes, err := broker.DecodeCrashNotes(m.notes)
	if err != nil {
		return
	}
	notes.Suspects = slices.DeleteFunc(notes.Suspects, func(s broker.Suspect) bool {
		return s.Position < offset || m.excluded.contains(s.Position)
	})
	if len(notes.Suspects) == 0 && notes.Until > 0 && notes.Until <= offset {
		notes = broker.CrashNotes{}
	}
	m.notes = notes.Encode()
}
