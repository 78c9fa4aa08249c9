// Package index finds values by their keys, as a map does, among tens of millions.
//
// A map of that size grows slowly: it reads every key again, and the collector follows its pointers in a
// random order. An index keeps its values in a list, and has a hash table without pointers beside that.
// Unlike a map, it gives memory back as it empties.
package index

import (
	"hash/maphash"
	"math/bits"
)

const leastSlots = 8

var seed = maphash.MakeSeed()

// Index has values with different keys. The zero Index is empty.
type Index[V interface{ Key() string }] struct {
	values []V
	// A slot has 32 bits of a key's hash above its value's place in the list, counted from 1, or is 0.
	// It lies at its home or after it, with no empty slot between.
	slots []uint64
}

func hashOf(key string) uint64 { return maphash.String(seed, key) >> 32 << 32 }

func placeIn(slot uint64) int { return int(uint32(slot)) - 1 }

// home goes by the highest bits, so that a resize writes the slots nearly in order.
func (x *Index[V]) home(slot uint64) int { return int(slot >> (65 - bits.Len(uint(len(x.slots))))) }

func (x *Index[V]) after(i int) int { return (i + 1) & (len(x.slots) - 1) }

// Len returns the number of values.
func (x *Index[V]) Len() int { return len(x.values) }

// Values returns the values in no particular order. The list is valid until the next change.
func (x *Index[V]) Values() []V { return x.values }

// find returns the number of the key's slot, or -1.
func (x *Index[V]) find(key string) int {
	if len(x.values) == 0 {
		return -1
	}
	hash := hashOf(key)
	for i := x.home(hash); x.slots[i] != 0; i = x.after(i) {
		if slot := x.slots[i]; slot>>32 == hash>>32 && x.values[placeIn(slot)].Key() == key {
			return i
		}
	}
	return -1
}

// Get returns the value with the key, or the zero value.
func (x *Index[V]) Get(key string) (v V) {
	if i := x.find(key); i >= 0 {
		return x.values[placeIn(x.slots[i])]
	}
	return v
}

// Add adds a value whose key is not there yet.
func (x *Index[V]) Add(v V) {
	if len(x.values) == cap(x.values) {
		x.resize(max(2*len(x.slots), leastSlots))
	}
	x.values = append(x.values, v)
	x.insert(hashOf(v.Key()) | uint64(len(x.values)))
}

func (x *Index[V]) insert(slot uint64) {
	i := x.home(slot)
	for x.slots[i] != 0 {
		i = x.after(i)
	}
	x.slots[i] = slot
}

func (x *Index[V]) resize(slots int) {
	old := x.slots
	x.values, x.slots = append(make([]V, 0, slots/4*3), x.values...), make([]uint64, slots)
	for _, slot := range old {
		if slot != 0 {
			x.insert(slot)
		}
	}
}

// Delete takes out the value with the key, if there is one.
func (x *Index[V]) Delete(key string) {
	gap := x.find(key)
	if gap < 0 {
		return
	}
	place, last := placeIn(x.slots[gap]), len(x.values)-1
	x.slots[x.find(x.values[last].Key())] -= uint64(last - place)
	x.values[place] = x.values[last]
	clear(x.values[last:])
	x.values = x.values[:last]

	// A later slot moves into the gap, unless that is before its home.
	mask := len(x.slots) - 1
	for i := x.after(gap); x.slots[i] != 0; i = x.after(i) {
		if (i-x.home(x.slots[i]))&mask >= (i-gap)&mask {
			x.slots[gap], gap = x.slots[i], i
		}
	}
	x.slots[gap] = 0
	if len(x.slots) > leastSlots && len(x.values) < len(x.slots)/4 {
		x.resize(len(x.slots) / 2)
	}
}
