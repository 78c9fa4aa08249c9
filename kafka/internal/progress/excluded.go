package progress

import (
	"encoding/binary"
	"slices"
)

// maxExcluded leaves most of the metadata to the ranges.
const maxExcluded = 100

// excludedOffsets are the records, in order, that an operator has skipped beyond a commit's offset. They
// cannot be stored as finished ranges, since a finished record is delivered again after an earlier
// one with its key, and ranges are dropped when room or time is short.
type excludedOffsets []int64

func (e excludedOffsets) contains(offset int64) bool {
	_, found := slices.BinarySearch(e, offset)
	return found
}

// section returns the section for a commit of offset, or nil if all of them lie before it. Each is
// stored as its distance from the one before, and the first from the offset before the commit.
func (e excludedOffsets) section(offset int64) []byte {
	var content []byte
	previous := offset - 1
	for _, next := range e {
		if next > previous {
			content, previous = binary.AppendUvarint(content, uint64(next-previous)), next
		}
	}
	if content == nil {
		return nil
	}
	return appendSection(nil, excludedTag, content)
}

func decodeExcluded(offset int64, content []byte) (e excludedOffsets, ok bool) {
	f := fields{rest: content}
	for offset--; f.more(); e = append(e, offset) {
		offset = f.advance(offset, f.number())
	}
	return e, !f.damaged && len(e) <= maxExcluded
}
