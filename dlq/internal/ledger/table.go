package ledger

import (
	"slices"
	"time"
	"unique"

	"github.com/aloestream/aloe/dlq/letter"
)

// blockLetters is as many letters as a byte can give an entry each, beside zero for none.
const blockLetters = 255

// Table has the status of each letter, in little more than a byte a letter. Its zero value is
// empty. It is for one goroutine.
type Table struct {
	blocks map[blockKey]*block
	// last is the block that was used last, since letters mostly come in order.
	last    *block
	lastKey blockKey
}

type blockKey struct {
	partition int32
	number    int64
}

// block has the letters at some neighbouring offsets.
type block struct {
	entries []entry
	// slots has 0 for an open letter, and otherwise 1 more than the index of its entry.
	slots [blockLetters]uint8
}

// entry is what one change said.
type entry struct {
	status         unique.Handle[letter.Status] // without its time, which few changes share
	millis         int64
	oldest, newest int64
}

// Status returns the status of the letter at a place.
func (t *Table) Status(at Place) letter.Status {
	b := t.block(at.Partition, at.Offset, false)
	if b == nil || b.slots[at.Offset%blockLetters] == 0 {
		return letter.Status{}
	}
	e := &b.entries[b.slots[at.Offset%blockLetters]-1]
	if at.Millis < e.oldest || at.Millis > e.newest {
		return letter.Status{}
	}
	status := e.status.Value()
	status.Time = time.UnixMilli(e.millis).UTC()
	return status
}

// Apply makes the change to the letters from offset start up to but not including end. A state
// never moves back: no letter becomes open, and only an open one becomes dismissed.
func (t *Table) Apply(c *Change, start, end int64) {
	if c.State == letter.StateOpen {
		return
	}
	timeless := c.Status
	timeless.Time = time.Time{}
	e := entry{unique.Make(timeless), c.Time.UnixMilli(), c.Times[0], c.Times[1]}
	for _, r := range c.Offsets {
		for offset := max(r.First, start); offset <= r.Last && offset < end; offset++ {
			t.block(c.Partition, offset, true).set(offset%blockLetters, e)
		}
	}
}

func (t *Table) block(partition int32, offset int64, create bool) *block {
	key := blockKey{partition, offset / blockLetters}
	if offset < 0 {
		return nil
	}
	if key != t.lastKey || t.last == nil {
		t.last, t.lastKey = t.blocks[key], key
	}
	if t.last == nil && create {
		if t.blocks == nil {
			t.blocks = map[blockKey]*block{}
		}
		t.last = new(block)
		t.blocks[key] = t.last
	}
	return t.last
}

func (b *block) set(slot int64, e entry) {
	if i := b.slots[slot]; i != 0 && e.status.Value().State == letter.StateDismissed {
		if old := b.entries[i-1]; old.oldest <= e.newest && e.oldest <= old.newest { // It is the same letter.
			return
		}
	}
	b.slots[slot] = 0
	if n := len(b.entries); n == 0 || b.entries[n-1] != e {
		if n == blockLetters {
			b.dropUnused()
		}
		b.entries = append(b.entries, e)
	}
	b.slots[slot] = uint8(len(b.entries))
}

// dropUnused removes the entries that later ones have replaced.
func (b *block) dropUnused() {
	var used []entry
	for slot, i := range b.slots {
		if i == 0 {
			continue
		}
		at := slices.Index(used, b.entries[i-1])
		if at < 0 {
			at, used = len(used), append(used, b.entries[i-1])
		}
		b.slots[slot] = uint8(at + 1)
	}
	b.entries = used
}
