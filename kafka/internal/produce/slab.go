package produce

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	slabSize = 32
	// shelfSize bounds the slabs that are open at once for one processor. Further partitions share them.
	shelfSize = 256
)

// sendSlab is pending sends that are reused together, so that a send allocates nothing.
type sendSlab struct {
	returned atomic.Int32
	sends    [slabSize]pendingSend
}

// slabShelf has the unused rest of a slab for each partition. franz-go walks the records of a batch
// when it writes them and again when they are confirmed. If they lie side by side in memory, the
// processor fetches them ahead; otherwise each costs two cache misses.
type slabShelf struct {
	unused [shelfSize][]pendingSend
	probe  kgo.Record // for byKey, which would move a record to the heap
}

// byKey is Kafka's default partitioner. It has no state for records that have a key.
var byKey = kgo.StickyKeyPartitioner(nil).ForTopic("")

// likelyPartition only chooses a slab, so a wrong guess costs nothing but time.
func (s *slabShelf) likelyPartition(key []byte, partitions int) int {
	if key == nil || partitions < 2 {
		return 0
	}
	s.probe.Key = key
	partition := byKey.Partition(&s.probe, partitions)
	s.probe.Key = nil
	return partition
}

func (s *Sender) newPendingSend(t *topic, key []byte) *pendingSend {
	if !s.recycle {
		return &pendingSend{sender: s}
	}
	shelf, ok := s.shelves.Get().(*slabShelf)
	if !ok {
		shelf = new(slabShelf)
	}
	unused := &shelf.unused[shelf.likelyPartition(key, t.description.Load().partitions)%shelfSize]
	if len(*unused) == 0 {
		*unused = s.emptySlab().sends[:]
	}
	p := &(*unused)[0]
	*unused = (*unused)[1:]
	s.shelves.Put(shelf)
	return p
}

func (s *Sender) emptySlab() *sendSlab {
	slab, ok := s.emptySlabs.Get().(*sendSlab)
	if !ok {
		slab = new(sendSlab)
	}
	// One loop over all of them also brings them into this core's cache, far quicker than one at a time.
	// So it writes to each of their cache lines.
	for i := range slab.sends {
		p := &slab.sends[i]
		p.record.Key, p.record.Headers, p.record.Partition = nil, p.record.Headers[:0], 0
		p.sender, p.slab, p.alone, p.letter, p.bytes = s, slab, false, false, 0
	}
	return slab
}

// giveBack counts one of the slab's sends as finished. With the last, the slab can be used again.
func (c *sendSlab) giveBack(to *Sender) {
	if c.returned.Add(1) == slabSize {
		c.returned.Store(0)
		to.emptySlabs.Put(c)
	}
}
