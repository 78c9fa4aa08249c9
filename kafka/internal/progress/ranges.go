package progress

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"io"

	"github.com/aloestream/aloe/stream/ledger"
)

const (
	// maxRanges is the most ranges that a commit holds, however well they compress.
	maxRanges = 1 << 15
	// maxRangesBytes is more than that many ranges take before compression.
	maxRangesBytes = maxRanges * 64
)

// Ranges are stored as one number for each unfinished offset: how many finished offsets follow it, plus
// one. Stuck keys make the same few numbers come again and again, which compresses well.
const (
	noneFinished = 0 // the next offset is unfinished too
	longGap      = 1 // the next number is a count of unfinished offsets
	maxShortGap  = 32
)

// savedRanges are the ranges that are finished beyond a commit's offset.
type savedRanges struct {
	epoch  int32 // the newest leader epoch among the records that it describes
	ranges []ledger.Range
}

// section returns a section of at most room bytes, with as many of the first ranges as fit, or nil.
func (s savedRanges) section(offset int64, room int) (best []byte) {
	var packer deflater
	// The search ends within 1% of the most that fit, since each try may compress them all.
	fitting, tooMany := 0, min(len(s.ranges), maxRanges)+1
	for n := tooMany - 1; n > fitting+fitting/200; n = (fitting + tooMany) / 2 {
		section := savedRanges{s.epoch, s.ranges[:n]}.whole(offset, room, &packer)
		if len(section) > room {
			tooMany = n
		} else {
			fitting, best = n, section
		}
	}
	return best
}

// whole returns a section with all of the ranges, which is compressed if it would not fit in room otherwise.
func (s savedRanges) whole(offset int64, room int, packer *deflater) []byte {
	plain := s.encode(offset)
	if section := appendSection(nil, rangesTag, plain); len(section) <= room {
		return section
	}
	return appendSection(nil, deflatedRangesTag, packer.deflate(plain))
}

func (s savedRanges) encode(offset int64) []byte {
	b := binary.AppendVarint(nil, int64(s.epoch))
	for _, r := range s.ranges {
		if gap := r.From - offset - 1; gap > maxShortGap {
			b = binary.AppendUvarint(append(b, longGap), uint64(gap))
		} else {
			for range gap {
				b = append(b, noneFinished)
			}
		}
		b, offset = binary.AppendUvarint(b, uint64(r.To-r.From)+1), r.To
	}
	return b
}

func decodeRanges(offset int64, content []byte) (savedRanges, bool) {
	f := fields{rest: content}
	saved := savedRanges{epoch: f.epoch()}
	for f.more() {
		switch n := f.number(); n {
		case noneFinished:
			offset = f.advance(offset, 1)
		case longGap:
			offset = f.advance(offset, f.number())
		default:
			from := f.advance(offset, 1)
			offset = f.advance(from, n-1)
			saved.ranges = append(saved.ranges, ledger.Range{From: from, To: offset})
			f.require(len(saved.ranges) <= maxRanges)
		}
	}
	return saved, !f.damaged && len(saved.ranges) > 0
}

// decodeVersion1 reads the body of "aloe1:" metadata, which has a gap and a length for each range.
func decodeVersion1(offset int64, body []byte) (savedRanges, bool) {
	f := fields{rest: body}
	saved := savedRanges{epoch: f.epoch()}
	for f.more() {
		from := f.advance(offset, f.number())
		offset = f.advance(from, f.number())
		saved.ranges = append(saved.ranges, ledger.Range{From: from, To: offset})
	}
	if f.damaged || len(saved.ranges) == 0 {
		return savedRanges{}, false
	}
	return saved, true
}

// deflater keeps its writers between calls, since they are costly to make.
type deflater []*flate.Writer

// deflate returns the shorter of two compressions. Keys that take turns leave repetitions to find, and
// with keys that come at random the search for repetitions does harm.
func (d *deflater) deflate(plain []byte) (shortest []byte) {
	if *d == nil {
		for _, level := range []int{flate.DefaultCompression, flate.HuffmanOnly} {
			w, _ := flate.NewWriter(nil, level) // only a wrong level fails
			*d = append(*d, w)
		}
	}
	for _, w := range *d {
		var packed bytes.Buffer // it takes every write
		w.Reset(&packed)
		_, _ = w.Write(plain)
		_ = w.Close()
		if shortest == nil || packed.Len() < len(shortest) {
			shortest = packed.Bytes()
		}
	}
	return shortest
}

// inflate returns nil for data that is damaged or too large.
func inflate(packed []byte) []byte {
	plain, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), maxRangesBytes+1))
	if err != nil || len(plain) > maxRangesBytes {
		return nil
	}
	return plain
}
