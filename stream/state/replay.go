package state

import (
	"context"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/state/internal/stored"
)

// letterPrefix begins the changelog's keys of [deadLetters], and letterLifetime is how long those are kept.
const letterPrefix, letterLifetime = "r:", 90 * 24 * time.Hour

// deadLetters remembers the folds whose messages have become dead letters all the same, so that a replay
// does not repeat them. Its methods are called with the partition locked.
type deadLetters[A any] struct {
	known   *keyTable[A] // by stored.FoldID, with the value that the fold has deleted, if any
	pending []pendingFold[A]
}

// pendingFold is a fold whose message may yet be moved, by a later step or for another of its elements.
type pendingFold[A any] struct {
	element alo.Handle
	key     string
	deleted stored.Value[A]
}

// follow is called before the element is passed on, so that the checkpoint which covers it finds it.
func (d *deadLetters[A]) follow(fold pendingFold[A]) {
	if d.known.changelog != nil {
		d.pending = append(d.pending, fold)
	}
}

// update learns how the oldest pending folds have ended. At a checkpoint, that is all of them.
func (d *deadLetters[A]) update() {
	for i, fold := range d.pending {
		switch d.known.outcomeOf(fold.element) {
		case 0:
			d.pending = d.pending[i:]
			return
		case alo.Moved:
			id := stored.FoldID(fold.element.Context(), fold.key)
			d.known.apply(id, update[A]{old: d.known.cells.Get(id), after: fold.deleted}, time.Now().UnixNano())
		default:
		}
		d.pending[i] = pendingFold[A]{}
	}
	d.pending = d.pending[:0]
}

// repeats reports whether the element is the replay of one that has been folded into the key.
func (d *deadLetters[A]) repeats(ctx context.Context, key string) (deleted stored.Value[A], ok bool) {
	if d.update(); d.known.cells.Len() == 0 {
		return deleted, false
	}
	m, _ := alo.SourceOf(ctx)
	if _, replayed := m.Header(delegate.HeaderReplayedFrom); replayed { // messages that were only moved can share an origin
		if c := d.known.find(stored.FoldID(ctx, key), time.Now().UnixNano()); c != nil {
			return c.held, true
		}
	}
	return deleted, false
}
