package syncx

// Queue is a first-in, first-out ring.
type Queue[T any] struct {
	items      []T // its length is 0 or a power of two
	head, size int
}

func (q *Queue[T]) Len() int { return q.size }

func (q *Queue[T]) Peek() T { return q.items[q.head] }

func (q *Queue[T]) Push(item T) {
	if q.size == len(q.items) {
		grown := make([]T, max(1, 2*q.size))
		copy(grown[copy(grown, q.items[q.head:]):], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	q.items[(q.head+q.size)&(len(q.items)-1)] = item
	q.size++
}

func (q *Queue[T]) Pop() (item T) {
	item, q.items[q.head] = q.items[q.head], item
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.size--
	return item
}

// Shrink lets go of an empty queue's memory, unless that is little.
func (q *Queue[T]) Shrink() {
	if len(q.items) > 16 {
		*q = Queue[T]{}
	}
}
