package syncx

// Queue is a first-in, first-out ring.
type Queue[T any] struct {
	items      []T // its length is 0 or a power of two
	head, size int
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.size }

// At returns the item that has i others before it.
func (q *Queue[T]) At(i int) T { return q.items[(q.head+i)&(len(q.items)-1)] }

// Peek returns the oldest item.
func (q *Queue[T]) Peek() T { return q.items[q.head] }

// Push adds an item.
func (q *Queue[T]) Push(item T) {
	if q.size == len(q.items) {
		grown := make([]T, max(1, 2*q.size))
		copy(grown[copy(grown, q.items[q.head:]):], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	q.items[(q.head+q.size)&(len(q.items)-1)] = item
	q.size++
}

// Pop removes the oldest item and returns it.
func (q *Queue[T]) Pop() (item T) {
	item, q.items[q.head] = q.items[q.head], item
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.size--
	return item
}

// Retain removes the items for which keep returns false. It asks about them in their order.
func (q *Queue[T]) Retain(keep func(T) bool) {
	for range q.size {
		if item := q.Pop(); keep(item) {
			q.Push(item)
		}
	}
}

// Shrink lets go of an empty queue's memory, unless that is little.
func (q *Queue[T]) Shrink() {
	if len(q.items) > 16 {
		*q = Queue[T]{}
	}
}
