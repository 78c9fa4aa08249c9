package streamtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

// For a stream with stores, the source behaves like Kafka with its default settings.
const (
	checkpointInterval = 100 * time.Millisecond
	checkpointPatience = 2 * time.Second
	maxChangeBytes     = 1_000_000
)

// keepStores fails for a store that has been used with another layout.
func (sub *subscription[T]) keepStores() error {
	s := sub.source
	if s.queue { // as on a real one, state is refused
		return nil
	}
	stores := sub.out.KeepStores()
	s.mu.Lock()
	defer s.mu.Unlock()
	sub.stores = len(stores) > 0
	for _, store := range stores {
		if stored, ok := s.layouts[store.Name]; ok && stored != store.Layout {
			return fmt.Errorf("%w: store %q holds %s, and cannot be used for %s", stream.ErrConfig, store.Name, stored, store.Layout)
		}
	}
	for _, store := range stores {
		s.layouts[store.Name] = store.Layout
	}
	return nil
}

// deliverWithStores is deliver for a stream whose operators may have more to pass on at the end of the input.
func (sub *subscription[T]) deliverWithStores(ctx context.Context) error {
	s := sub.source
	s.mu.Lock()
	automatic := !s.checkpoints
	s.mu.Unlock()
	if automatic {
		running, stop := context.WithCancel(ctx)
		var checkpoints sync.WaitGroup
		checkpoints.Go(func() { sub.checkpointAfterChanges(running) })
		defer sub.checkpointAtStop(ctx)
		defer checkpoints.Wait()
		defer stop()
	}
	for aborted := 0; ; {
		var lanes map[*assignment[T]]<-chan struct{}
		if !s.await(ctx.Done(), func() bool {
			sub.openLanes()
			delivered, _ := sub.inputEnded()
			if delivered {
				lanes = sub.lanes()
				for a := range lanes {
					a.finishing = true
				}
			}
			return delivered
		}) {
			return ctx.Err()
		}
		s.change(func() {}) // the feeds must see that they are finishing
		sub.out.Finish()
		switch err := sub.checkpoint(ctx, nil, nil); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			s.mu.Lock()
			same := maps.Equal(lanes, sub.lanes())
			s.mu.Unlock()
			if same {
				return nil
			}
		case !errors.Is(err, errLaneNotOpen):
			if aborted++; aborted == lastCheckpointAttempts {
				sub.out.Fail(fmt.Errorf("the source could not end with a checkpoint: %w", err))
			}
		}
	}
}

// lanes returns the Done channel of each assignment, which tells its lane from the next. It is called under the lock.
func (sub *subscription[T]) lanes() map[*assignment[T]]<-chan struct{} {
	lanes := map[*assignment[T]]<-chan struct{}{}
	for _, a := range sub.assignments {
		lanes[a] = a.done
	}
	return lanes
}

// checkpointAfterChanges makes checkpoints until running ends.
func (sub *subscription[T]) checkpointAfterChanges(running context.Context) {
	var changed []int32
	for sub.source.await(running.Done(), func() bool {
		changed = nil
		for n, a := range sub.assignments {
			if a.flowing() && (a.generated || len(a.uncovered) > 0) {
				changed = append(changed, n)
			}
		}
		return changed != nil
	}) && syncx.Sleep(running, checkpointInterval) {
		slices.Sort(changed)
		for _, n := range changed {
			inTime, cancel := context.WithTimeout(running, checkpointPatience)
			_ = sub.checkpoint(inTime, nil, []int32{n}) // the lane goes on, or is delivered again
			cancel()
		}
	}
}

// checkpointAtStop covers what has finished, if ctx has ended.
func (sub *subscription[T]) checkpointAtStop(ctx context.Context) {
	if ctx.Err() == nil {
		return
	}
	s := sub.source
	s.change(func() { sub.draining = true })
	sub.out.Finish()
	s.mu.Lock()
	assignments := sub.lanes()
	s.mu.Unlock()
	inTime, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkpointPatience)
	defer cancel()
	for a := range assignments {
		_ = sub.out.Checkpoint(inTime, func(context.Context) error { s.change(a.cover); return nil }, a.lane)
	}
}

// Changelog implements lane.Storage.
func (a *assignment[T]) Changelog(store string) lane.Changelog {
	s, c := a.sub.source, &changelog[T]{assignment: a, store: store, unsaved: map[string][]byte{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	a.changes[store] = c
	return c
}

// Continues implements lane.Storage.
func (*assignment[T]) Continues() bool { return false }

// Adopt implements lane.Storage.
func (a *assignment[T]) Adopt(_ <-chan struct{}, origin lane.Origin) (lane.Origin, bool) {
	a.sub.source.change(func() { a.generated = true })
	return origin, true
}

// changelog is one lane's view of a store. The source's mutex guards it.
type changelog[T any] struct {
	assignment *assignment[T]
	store      string
	unsaved    map[string][]byte
}

func (c *changelog[T]) Load(_ context.Context, apply func(key, value []byte) error) error {
	s := c.assignment.sub.source
	s.mu.Lock()
	saved := maps.Clone(c.assignment.partition.stores[c.store])
	s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		if err := apply([]byte(key), saved[key]); err != nil {
			return err
		}
	}
	return nil
}

func (c *changelog[T]) Write(key, value []byte) {
	s := c.assignment.sub.source
	s.mu.Lock()
	defer s.mu.Unlock()
	c.unsaved[string(key)] = slices.Clone(value)
}

func (*changelog[T]) MaxBytes() int { return maxChangeBytes }

func (c *changelog[T]) save() {
	stores := c.assignment.partition.stores
	if stores[c.store] == nil {
		stores[c.store] = map[string][]byte{}
	}
	for key, value := range c.unsaved {
		if stores[c.store][key] = value; value == nil {
			delete(stores[c.store], key)
		}
	}
	clear(c.unsaved)
}
