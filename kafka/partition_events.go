package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// PartitionEvent says that a partition has come to this stream, or has left it.
type PartitionEvent struct {
	TopicPartition
	Change PartitionChange
}

// PartitionChange is what has happened to a partition.
type PartitionChange string

const (
	// Assigned comes before the partition's first record, which waits for the hook.
	Assigned PartitionChange = "assigned"
	// Revoked comes after the partition's started work and before its last commit, when the group takes
	// it away or the stream ends. A partition that is rewound is revoked, and then assigned again.
	Revoked PartitionChange = "revoked"
	// Lost comes in place of Revoked if the member has dropped out of its group. Another member may have
	// the partition already, so the hook's context has ended, and nothing is committed.
	Lost PartitionChange = "lost"
)

// OnPartitionEvent calls f when a partition is assigned to the Kafka sources before it, and when it is
// revoked or lost. Each Assigned that f accepts is followed by one Revoked or Lost. It costs a record nothing.
//
// f runs on the stream's own goroutines, so it cannot hold up heartbeats, nor a rebalance for longer than
// [Subscription.RevokeTimeout]. The events of one partition come in order, and those of different
// partitions may come at once. An error or a panic ends the subscription, unless f's context has ended.
func OnPartitionEvent[T any](s stream.Stream[T], f func(context.Context, PartitionEvent) error) stream.Stream[T] {
	if f == nil {
		return s.OnLaneEvent(nil) // Run reports the mistake
	}
	return s.OnLaneEvent((&partitionHook{f: f, open: map[lane.Lane]assignment{}}).handle)
}

// partitionHook turns the events of lanes into those of partitions.
type partitionHook struct {
	f func(context.Context, PartitionEvent) error

	mu   sync.Mutex
	open map[lane.Lane]assignment
}

// assignment is a lane that the hook has been told of.
type assignment struct {
	ctx   context.Context // ends when the lane begins to close
	ended chan struct{}   // closes once the hook has heard the last of it
}

func (h *partitionHook) handle(ctx context.Context, event lane.Event) (err error) {
	switch e := event.(type) {
	case lane.Opened:
		if e.Lane.Info().System == cluster.System {
			return h.opened(ctx, e.Lane)
		}
	case lane.Closed:
		change := Revoked
		if e.Reason == lane.Lost {
			change = Lost
		}
		for _, l := range e.Lanes {
			err = errors.Join(err, h.closed(ctx, l, change))
		}
	}
	return err
}

func (h *partitionHook) opened(ctx context.Context, l lane.Lane) error {
	// The hook may still be busy with an earlier assignment of the partition, which the source has
	// stopped waiting for.
	var earlier []assignment
	h.mu.Lock()
	for other, a := range h.open {
		if a.ctx.Err() != nil && partitionOf(other) == partitionOf(l) {
			earlier = append(earlier, a)
		}
	}
	h.open[l] = assignment{ctx, make(chan struct{})}
	h.mu.Unlock()
	for _, a := range earlier {
		select {
		case <-a.ended:
		case <-ctx.Done():
		}
	}
	err := ctx.Err()
	if err == nil {
		err = h.call(ctx, l, Assigned)
	}
	if err != nil {
		h.forget(l)
	}
	return err
}

func (h *partitionHook) closed(ctx context.Context, l lane.Lane, change PartitionChange) error {
	h.mu.Lock()
	_, told := h.open[l]
	h.mu.Unlock()
	if !told {
		return nil
	}
	defer h.forget(l)
	return h.call(ctx, l, change)
}

func (h *partitionHook) call(ctx context.Context, l lane.Lane, change PartitionChange) error {
	p := partitionOf(l)
	if err := broker.Guard(func() error { return h.f(ctx, PartitionEvent{p, change}) }); err != nil {
		return fmt.Errorf("topic %q partition %d was %s, and its hook failed: %w", p.Topic, p.Partition, change, err)
	}
	return nil
}

func (h *partitionHook) forget(l lane.Lane) {
	h.mu.Lock()
	defer h.mu.Unlock()
	close(h.open[l].ended)
	delete(h.open, l)
}

func partitionOf(l lane.Lane) TopicPartition {
	return TopicPartition{l.Info().Topic, l.Info().Partition}
}
