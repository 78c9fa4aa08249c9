package state

import (
	"context"
	"slices"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

// turn is one element's way through an operator. It gives the element its key's turn, so that two folds of
// one key never overlap, however the steps before have spread them over goroutines.
type turn[T, A any] struct {
	*partition[A]
	input   T
	key     string
	taken   bool
	blocked <-chan struct{} // set if the last attempt found the key busy
	updates []update[A]

	// What the last attempt has found.
	value A
	time  int64
	// repeat is set for the replay of an element that has been folded, and deleted is what that fold has deleted.
	repeat  bool
	deleted stored.Value[A]

	attempt func(context.Context) error // is bound once, since turns are reused
}

// turns runs the elements of one operator.
type turns[T, A, U any] struct {
	store *store[A]
	stage *stream.Stage[U]
	key   func(T) string
	// try folds the element into its turn's updates, and changes nothing else.
	try   func(context.Context, *turn[T, A]) error
	spent sync.Pool
}

// run returns nil if the stream has dealt with the element. Otherwise the caller applies the updates, and calls end.
func (ts *turns[T, A, U]) run(a alo.Alo[T]) *turn[T, A] {
	p, err := ts.store.partitionOf(a.Handle())
	if err != nil {
		ts.stage.Try(a.Handle(), func(context.Context) error { return err })
		return nil
	}
	t, ok := ts.spent.Get().(*turn[T, A])
	if !ok {
		t = new(turn[T, A])
		t.attempt = func(ctx context.Context) error {
			if !t.taken && !t.take(ctx, ts.key(t.input)) {
				return nil
			}
			t.updates = t.updates[:0]
			return ts.try(ctx, t)
		}
	}
	t.partition, t.input = p, a.Value()
	for ts.stage.Try(a.Handle(), t.attempt) {
		if t.taken {
			return t
		}
		// The wait is outside the step, where it neither counts towards a timeout nor keeps a worker from the key's owner.
		select {
		case <-t.blocked:
		case <-a.Context().Done():
		}
	}
	p.mu.Lock()
	ts.end(t)
	return nil
}

func (t *turn[T, A]) take(ctx context.Context, key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.taken = !slices.Contains(t.busy, key); t.taken {
		t.key, t.busy = key, append(t.busy, key)
		t.deleted, t.repeat = t.letters.repeats(ctx, key)
		return true
	}
	if t.freed == nil {
		t.freed = make(chan struct{})
	}
	t.blocked = t.freed
	return false
}

// end frees the key. It is called with the partition locked, and unlocks it.
func (ts *turns[T, A, U]) end(t *turn[T, A]) {
	p := t.partition
	if t.taken {
		i := slices.Index(p.busy, t.key)
		p.busy = slices.Delete(p.busy, i, i+1)
		if p.freed != nil {
			close(p.freed)
			p.freed = nil
		}
	}
	p.mu.Unlock()
	clear(t.updates)
	*t = turn[T, A]{updates: t.updates[:0], attempt: t.attempt}
	ts.spent.Put(t)
}
