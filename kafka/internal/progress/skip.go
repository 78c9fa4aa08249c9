package progress

import (
	"hash/maphash"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/chunk"
)

// maxRedeliveredKeys bounds the memory of a skip list. Beyond it, every key counts as redelivered.
const maxRedeliveredKeys = 1 << 18

// skipList has the records beyond a partition's start that are finished already, and so are not
// delivered again.
type skipList struct {
	savedRanges
	end   int64
	exact bool // no finished record is repeated, whatever its key
	seed  maphash.Seed
	// redelivered has the hash of each key that has been delivered again, and the offset from which
	// its finished records are repeated. A collision only costs a duplicate.
	redelivered map[uint64]int64
	// begun has the hashes of the chunked messages whose first chunk has been delivered again.
	begun map[uint64]bool
}

// newSkipList returns nil if there is nothing to skip.
func newSkipList(saved savedRanges) *skipList {
	if len(saved.ranges) == 0 {
		return nil
	}
	return &skipList{
		savedRanges: saved, end: saved.ranges[len(saved.ranges)-1].To,
		seed: maphash.MakeSeed(), redelivered: map[uint64]int64{}, begun: map[uint64]bool{},
	}
}

// inherit takes over from a list that a rewind has interrupted at the offset unread. The keys that
// were delivered again until then still have to be repeated from there on. It reports whether there are any.
func (l *skipList) inherit(old *skipList, unread int64) bool {
	l.seed = old.seed
	for key, from := range old.redelivered {
		l.redelivered[key] = max(from, unread)
	}
	return len(l.redelivered) > 0
}

// contains reports whether to skip a record. It must see the records in order. A finished record is
// not skipped if an earlier record with its key is delivered again, or else the key would end on the
// older of the two.
func (l *skipList) contains(r *kgo.Record) bool {
	for len(l.ranges) > 0 && l.ranges[0].To <= r.Offset {
		l.ranges = l.ranges[1:]
	}
	// A record of a newer epoch has replaced the one that was finished at its offset.
	if len(l.ranges) == 0 || r.LeaderEpoch > l.epoch {
		l.ranges = nil
		return false
	}
	if l.exact {
		return r.Offset >= l.ranges[0].From
	}
	key, full := maphash.Bytes(l.seed, r.Key), len(l.redelivered) >= maxRedeliveredKeys
	from, known := l.redelivered[key]
	repeated := r.Key != nil && (full || known && from <= r.Offset)
	finished := r.Offset >= l.ranges[0].From
	skip := finished && !repeated
	if chunk.Is(r) {
		skip = l.containsChunk(r, finished, skip)
	}
	if !skip && !repeated && r.Key != nil {
		l.redelivered[key] = r.Offset
	}
	return skip
}

// containsChunk makes the finished chunks of a message go the way of its first, since only a whole
// message can be joined again. skip is what would become of an ordinary record.
func (l *skipList) containsChunk(r *kgo.Record, finished, skip bool) bool {
	label, err := chunk.ReadLabel(r.Headers)
	if err != nil {
		return skip
	}
	message := maphash.Comparable(l.seed, [2]string{string(r.Key), label.ID})
	if label.Index > 0 {
		skip = finished && !l.begun[message]
	} else if !skip {
		l.begun[message] = true
	}
	if label.Last {
		delete(l.begun, message)
	}
	return skip
}
