package syncx

import "sync"

// Slab hands out zero values that were allocated together. None is ever reused, because
// user code may keep an element's context or ack for as long as it likes.
type Slab[T any] struct{ pool sync.Pool }

const slabSize = 32

type slabBlock[T any] struct {
	items [slabSize]T
	used  int
}

// Next returns a new zero value.
func (s *Slab[T]) Next() *T {
	block, ok := s.pool.Get().(*slabBlock[T])
	if !ok {
		block = new(slabBlock[T])
	}
	item := &block.items[block.used]
	if block.used++; block.used < slabSize {
		s.pool.Put(block)
	}
	return item
}
