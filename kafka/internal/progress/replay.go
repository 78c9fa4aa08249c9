package progress

import (
	"hash/maphash"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/chunk"
)

// lacksStart must see the records that a replay is about to deliver, in order. It reports
// whether one is a later chunk of a message whose first is not among them. If that chunk is
// finished it must stay so, since it could not be joined again.
func (r *replay) lacksStart(rec *kgo.Record) bool {
	if !chunk.IsChunk(rec) {
		return false
	}
	label, err := chunk.ReadChunkLabel(rec.Headers)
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

// replay decides which records an earlier owner of a partition has finished.
type replay struct {
	savedRanges
	end int64
	// redelivered has the hashes of the keys delivered so far. A collision only costs a duplicate.
	redelivered map[uint64]struct{}
	seed        maphash.Seed
	chunked     bool // it has seen a chunk
}

func newReplay(saved savedRanges) *replay {
	return &replay{savedRanges: saved, end: saved.ranges[len(saved.ranges)-1].To, redelivered: map[uint64]struct{}{}, seed: maphash.MakeSeed()}
}

// skips must see the records in order. A finished record is delivered all the same if an
// earlier one with its key is, or else the key would end on the older of the two.
func (r *replay) skips(rec *kgo.Record) bool {
	for len(r.ranges) > 0 && r.ranges[0].To <= rec.Offset {
		r.ranges = r.ranges[1:]
	}
	// A record of a newer epoch has replaced the one that was finished at its offset.
	if len(r.ranges) == 0 || rec.LeaderEpoch > r.epoch || len(r.redelivered) >= maxReplayKeys {
		r.ranges = nil
		return false
	}
	r.chunked = r.chunked || chunk.IsChunk(rec)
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
