package streamtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

var (
	errNoCheckpoints = fmt.Errorf("%w: the source makes no checkpoints; call WithCheckpoints first", stream.ErrConfig)
	errNotRunning    = errors.New("no stream is reading the source")
	errLaneNotOpen   = errors.New("an assigned lane is not open yet")
	errLaneEnded     = errors.New("a lane has ended during the checkpoint")
	errAbortedByTest = errors.New("the test has aborted the checkpoint")
)

// Checkpoint makes a checkpoint of the given lanes, or of all the assigned ones, and returns once
// it has ended. It fails if a given lane is not assigned. Until ctx ends, it waits for the lanes to
// open, as after a rewind, and then for their elements, so a step must not call it.
//
// It is for a source [Source.WithCheckpoints]. If it returns an error, no ack has been covered.
func (s *Source[T]) Checkpoint(ctx context.Context, lanes ...int32) error {
	return s.checkpoint(ctx, nil, lanes)
}

// AbortCheckpoint is [Source.Checkpoint] with a position that cannot be saved: the listeners
// prepare and then abort, and the lanes are rewound. It returns an error only if the checkpoint
// has failed before that.
func (s *Source[T]) AbortCheckpoint(ctx context.Context, lanes ...int32) error {
	if err := s.checkpoint(ctx, errAbortedByTest, lanes); !errors.Is(err, errAbortedByTest) {
		return err
	}
	return nil
}

func (s *Source[T]) checkpoint(ctx context.Context, saveErr error, lanes []int32) error {
	err := errNotRunning
	s.use(func(sub *subscription[T]) func() {
		if !s.checkpoints && !sub.stores {
			err = errNoCheckpoints
			return nil
		}
		return func() { err = sub.checkpointOnceOpen(ctx, saveErr, lanes) }
	})
	return err
}

// checkpointOnceOpen waits for the lanes without holding the turn, which the goroutine that opens
// them may need for the source's last checkpoint.
func (sub *subscription[T]) checkpointOnceOpen(ctx context.Context, saveErr error, numbers []int32) error {
	for {
		if !sub.source.await(ctx.Done(), func() bool {
			_, err := sub.choose(numbers)
			return !errors.Is(err, errLaneNotOpen)
		}) {
			return fmt.Errorf("%w: %w", errLaneNotOpen, ctx.Err())
		}
		if err := sub.checkpoint(ctx, saveErr, numbers); !errors.Is(err, errLaneNotOpen) {
			return err
		}
	}
}

// choose returns the assignments of the numbered lanes, or of all the assigned ones. It is called
// under the lock.
func (sub *subscription[T]) choose(numbers []int32) (chosen []*assignment[T], err error) {
	if sub.draining {
		return nil, errNotRunning
	}
	partitions := sub.source.partitions
	for _, n := range numbers {
		if p := partitions[n]; p == nil || p.revoked {
			return nil, fmt.Errorf("lane %d is not assigned", n)
		}
	}
	for _, n := range slices.Sorted(maps.Keys(partitions)) {
		if partitions[n].revoked || len(numbers) > 0 && !slices.Contains(numbers, n) {
			continue
		}
		a := sub.assignments[n]
		if a == nil || !a.flowing() {
			return nil, errLaneNotOpen
		}
		chosen = append(chosen, a)
	}
	return chosen, nil
}

// checkpoint makes one checkpoint at a time. If saveErr is not nil, saving the position fails with it.
func (sub *subscription[T]) checkpoint(ctx context.Context, saveErr error, numbers []int32) error {
	select {
	case sub.checkpointing <- struct{}{}:
		defer sub.checkpointing.Release()
	case <-ctx.Done():
		return ctx.Err()
	}
	s := sub.source
	s.mu.Lock()
	assignments, err := sub.choose(numbers)
	var lanes []*broker.Lane[T]
	chosen := map[*assignment[T]]<-chan struct{}{}
	for _, a := range assignments {
		lanes, chosen[a] = append(lanes, a.lane), a.done
	}
	s.mu.Unlock()
	if len(lanes) == 0 {
		return err
	}
	return sub.out.Checkpoint(ctx, func(context.Context) error {
		if saveErr != nil {
			return saveErr
		}
		return sub.save(chosen)
	}, lanes...)
}

// save covers the acks of the assignments, each given with the Done channel that its lane had
// when the checkpoint began. Like a broker, it refuses if one of the lanes has ended since.
func (sub *subscription[T]) save(chosen map[*assignment[T]]<-chan struct{}) error {
	sub.source.mu.Lock()
	defer sub.source.mu.Unlock()
	for _, done := range chosen {
		if isClosed(done) {
			return errLaneEnded
		}
	}
	for a := range chosen {
		a.cover()
	}
	return nil
}

// cover makes the acks and the changes of state count. It is called under the lock.
func (a *assignment[T]) cover() {
	// A delivery has no outcome yet if it has been set aside, or is waiting for the checkpoint to end.
	a.uncovered = slices.DeleteFunc(a.uncovered, func(d *delivery[T]) bool {
		acked := d.provisional
		d.provisional = false
		return acked
	})
	a.partition.advance()
	for _, c := range a.changes {
		c.save()
	}
	a.generated = false
}
