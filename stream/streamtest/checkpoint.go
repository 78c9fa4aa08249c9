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
	errLaneEnded     = errors.New("a lane has ended during the checkpoint")
	errAbortedByTest = errors.New("the test has aborted the checkpoint")
)

// Checkpoint makes a checkpoint of the given lanes, or of all if none is given, and returns once
// it has ended. Lanes that are not open, or are being revoked or rewound, are left out. The
// checkpoint waits for the lanes' elements until ctx ends, so a step must not call it.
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
		if !s.checkpoints {
			err = errNoCheckpoints
			return nil
		}
		return func() { err = sub.checkpoint(ctx, saveErr, lanes) }
	})
	return err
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
	if len(numbers) == 0 {
		numbers = slices.Sorted(maps.Keys(sub.assignments))
	}
	var lanes []*broker.Lane[T]
	chosen := map[*assignment[T]]<-chan struct{}{}
	for _, n := range numbers {
		if a := sub.assignments[n]; a != nil && a.flowing() && chosen[a] == nil {
			lanes, chosen[a] = append(lanes, a.lane), a.done
		}
	}
	draining := sub.draining
	s.mu.Unlock()
	switch {
	case draining:
		return errNotRunning
	case len(lanes) == 0:
		return nil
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
		// The last delivery may be waiting for the checkpoint to end, and then has no outcome yet.
		for len(a.uncovered) > 0 && a.uncovered[0].provisional {
			a.uncovered[0].provisional, a.uncovered = false, a.uncovered[1:]
		}
		a.partition.advance()
	}
	return nil
}
