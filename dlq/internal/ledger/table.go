package ledger

import (
	"encoding/binary"
	"time"

	"github.com/aloestream/aloe/dlq/letter"
)

// blockLetters is how many neighbouring offsets are kept together.
const blockLetters = 1024

// Table has the status of each letter, in about a byte a letter or less. It keeps the changes of
// each block of letters packed, and unpacks one block at a time, since letters mostly come in
// order. Its zero value is empty. It is for one goroutine.
type Table struct {
	blocks map[blockKey][]byte
	// statuses lack their times, which few changes share. indexes finds them.
	statuses []letter.Status
	indexes  map[letter.Status]int64

	// If valid is set, unpacked has what the changes of the block with that key add up to.
	valid    bool
	key      blockKey
	unpacked [blockLetters]entry
}

type blockKey struct {
	partition int32
	number    int64
}

// entry is what one change said. Its status is 1 more than an index, and 0 for an open letter.
type entry struct{ status, millis, oldest, newest int64 }

// A packed block is varints. The low bits of one say what it is, and the others give the distance
// of a letter from the one before it.
const (
	kindChange = iota // An entry follows, for the letters after it.
	kindLetter
	kindRange // The number of further letters follows.
	kindBits  = 2
)

// Status returns the status of the letter at a place.
func (t *Table) Status(at Place) letter.Status {
	if at.Offset < 0 || len(t.blocks) == 0 {
		return letter.Status{}
	}
	if key := (blockKey{at.Partition, at.Offset / blockLetters}); !t.valid || key != t.key {
		t.unpack(key)
	}
	e := t.unpacked[at.Offset%blockLetters]
	if e.status == 0 || at.Millis < e.oldest || at.Millis > e.newest {
		return letter.Status{}
	}
	status := t.statuses[e.status-1]
	status.Time = time.UnixMilli(e.millis).UTC()
	return status
}

// Apply makes the change to the letters from offset start up to but not including end. A state
// never moves back: no letter becomes open, and only an open one becomes dismissed.
func (t *Table) Apply(c *Change, start, end int64) {
	if c.State == letter.StateOpen {
		return
	}
	key, previous := blockKey{c.Partition, -1}, int64(0)
	var packed []byte
	for _, r := range c.Offsets {
		for first, last := max(r.First, start), min(r.Last, end-1); first <= last; {
			if first/blockLetters != key.number {
				t.store(key, packed)
				key.number, previous = first/blockLetters, 0
				packed = pack(t.blocks[key], kindChange, t.index(c.Status)+1, c.Time.UnixMilli(), c.Times[0], c.Times[1]-c.Times[0])
			}
			slot := first % blockLetters
			further := min(last-first, blockLetters-1-slot)
			if distance := (slot - previous) << kindBits; further == 0 {
				packed = pack(packed, distance|kindLetter)
			} else {
				packed = pack(packed, distance|kindRange, further)
			}
			previous, first = slot+further, first+further+1
		}
	}
	t.store(key, packed)
}

func pack(packed []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		packed = binary.AppendVarint(packed, n)
	}
	return packed
}

func (t *Table) store(key blockKey, packed []byte) {
	if packed != nil {
		t.blocks[key], t.valid = packed, t.valid && key != t.key
	}
}

func (t *Table) index(status letter.Status) int64 {
	if t.indexes == nil {
		t.indexes, t.blocks = map[letter.Status]int64{}, map[blockKey][]byte{}
	}
	status.Time = time.Time{}
	i, ok := t.indexes[status]
	if !ok {
		i = int64(len(t.statuses))
		t.statuses, t.indexes[status] = append(t.statuses, status), i
	}
	return i
}

func (t *Table) unpack(key blockKey) {
	t.key, t.valid = key, true
	clear(t.unpacked[:])
	packed := t.blocks[key]
	next := func() int64 {
		n, size := binary.Varint(packed)
		packed = packed[size:]
		return n
	}
	var e entry
	for previous := int64(0); len(packed) > 0; {
		n := next()
		kind, first := n&(1<<kindBits-1), previous+n>>kindBits
		if kind == kindChange {
			e, previous = entry{next(), next(), next(), next()}, 0
			e.newest += e.oldest
			continue
		}
		if previous = first; kind == kindRange {
			previous += next()
		}
		for slot := first; slot <= previous; slot++ {
			t.set(slot, e)
		}
	}
}

func (t *Table) set(slot int64, e entry) {
	old := t.unpacked[slot]
	closed := old.status != 0 && old.oldest <= e.newest && e.oldest <= old.newest // Otherwise old was about another letter.
	if !closed || t.statuses[e.status-1].State == letter.StateReplayed {
		t.unpacked[slot] = e
	}
}
