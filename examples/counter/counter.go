// Package counter is an operator with state: it counts the messages of each key. The counts stay
// exact through revocations, rewinds, aborted checkpoints and restarts, provided that the source
// makes checkpoints. docs/lanes.md explains it.
package counter

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/lane"
)

// Total says how many messages of a partition have had a key.
type Total struct {
	Key string
	N   int
}

// Count emits the new total for each key that it is given. The keys must come in the order of
// their messages, from one topic.
func Count(keys stream.Stream[string], store *Store) stream.Stream[Total] {
	return stream.Operate(keys, func(stage *stream.Stage[Total]) stream.Operator[string] {
		return &counter{stage: stage, store: store, lanes: map[lane.Lane]*state{}}
	})
}

// state is what has been counted in one partition.
type state struct {
	counts map[string]int
	next   int64 // the offset after the last message that was counted
}

func (s state) clone() *state {
	counts := map[string]int{}
	maps.Copy(counts, s.counts)
	return &state{counts, s.next}
}

// Store stands for a database, which outlives the streams that use it. The zero Store is empty.
type Store struct {
	mu                  sync.Mutex // also guards the counters, to keep the example short
	prepared, committed map[int32]state
}

// Counts returns the counts of a partition at its last checkpoint.
func (s *Store) Counts(partition int32) map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.committed[partition].clone().counts
}

// resolve ends the checkpoint that a partition has prepared, if there is one.
func (s *Store) resolve(partition int32, commit bool) {
	if prepared, ok := s.prepared[partition]; ok && commit {
		s.committed[partition] = prepared
	}
	delete(s.prepared, partition)
}

// counter is the operator of one subscription.
type counter struct {
	stage *stream.Stage[Total]
	store *Store
	lanes map[lane.Lane]*state
}

var errNoLane = errors.New("the element is not a message of one open lane")

func (c *counter) Push(a alo.Alo[string]) {
	total := Total{Key: a.Value()}
	counted := c.stage.Try(a.Handle(), func(ctx context.Context) error {
		l, _ := lane.Of(ctx)
		message, ok := alo.SourceOf(ctx)
		c.store.mu.Lock()
		defer c.store.mu.Unlock()
		s := c.lanes[l]
		if s == nil || !ok {
			return errNoLane
		}
		s.counts[total.Key]++
		total.N, s.next = s.counts[total.Key], message.Offset+1
		return nil
	})
	if counted {
		c.stage.Emit(alo.Of(total, a.Handle()))
	}
}

// Flush has nothing to do, since the counter holds no elements.
func (*counter) Flush() {}

func (c *counter) HandleLaneEvent(_ context.Context, event lane.Event) error {
	store := c.store
	store.mu.Lock()
	defer store.mu.Unlock()
	if store.committed == nil {
		store.prepared, store.committed = map[int32]state{}, map[int32]state{}
	}
	switch e := event.(type) {
	case lane.Opened:
		// The last owner may have died after it had prepared. The position says if that counts.
		partition := e.Lane.Info().Partition
		store.resolve(partition, store.prepared[partition].next <= e.Position)
		c.lanes[e.Lane] = store.committed[partition].clone()
	case lane.Prepare:
		for _, l := range e.Lanes {
			store.prepared[l.Info().Partition] = *c.lanes[l].clone()
		}
	case lane.Commit:
		for _, l := range e.Lanes {
			store.resolve(l.Info().Partition, true)
		}
	case lane.Abort:
		for _, l := range e.Lanes {
			store.resolve(l.Info().Partition, false)
		}
	case lane.Closed:
		for _, l := range e.Lanes {
			delete(c.lanes, l)
		}
	}
	return nil
}
