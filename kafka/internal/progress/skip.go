package progress

import (
	"hash/maphash"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/chunk"
)

// lacksStart reports whether a record is a later chunk of a message whose first chunk is not
// delivered again. It must see the records that are about to be delivered, in order. Such a chunk is
// always skipped if it is finished, since it could not be joined again.
func (r *skipList) lacksStart(rec *kgo.Record) bool {
	if !chunk.Is(rec) {
		return false
	}
	label, err := chunk.ReadLabel(rec.Headers)
	if err != nil {
		return false
	}
	message := maphash.Comparable(r.seed, [2]string{string(rec.Key), label.Id})
	if label.Index == 0 {
		r.redelivered[message] = struct{}{}
	}
	_, started := r.redelivered[message]
	return !started
}

// skipList has the records beyond a commit that are finished already, and so are not delivered
// again.
type skipList struct {
	savedRanges
	end int64
	// redelivered has the hashes of the keys delivered so far. A collision only costs a duplicate.
	redelivered map[uint64]struct{}
	seed        maphash.Seed
	chunked     bool // it has seen a chunk
}

func newSkipList(saved savedRanges) *skipList {
	return &skipList{savedRanges: saved, end: saved.ranges[len(saved.ranges)-1].To, redelivered: map[uint64]struct{}{}, seed: maphash.MakeSeed()}
}

// contains reports whether to skip a record. It must see the records in order. A finished record is
// not skipped if an earlier record with its key is delivered again, or else the key would end on the
// older of the two.
func (r *skipList) contains(rec *kgo.Record) bool {
	for len(r.ranges) > 0 && r.ranges[0].To <= rec.Offset {
		r.ranges = r.ranges[1:]
	}
	// A record of a newer epoch has replaced the one that was finished at its offset.
	if len(r.ranges) == 0 || rec.LeaderEpoch > r.epoch || len(r.redelivered) >= maxRedeliveredKeys {
		r.ranges = nil
		return false
	}
	r.chunked = r.chunked || chunk.Is(rec)
	finished := rec.Offset >= r.ranges[0].From
	if rec.Key == nil {
		return finished
	}
	key := maphash.Bytes(r.seed, rec.Key)
	if _, again := r.redelivered[key]; finished && !again {
		return true
	}
	if r.lacksStart(rec) && finished {
		return true
	}
	r.redelivered[key] = struct{}{}
	return false
}
