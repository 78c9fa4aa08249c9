package streamtest

import (
	"context"
	"errors"
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/syncx"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// subscription is one connection of a stream to a Source, whose mutex guards it.
type subscription[T any] struct {
	source        *Source[T]
	out           *broker.Outlet[T]
	assignments   map[int32]*assignment[T]
	calls         int        // the test's calls that are using the outlet
	checkpointing syncx.Turn // held during a checkpoint
	draining      bool
	stores        bool // the stream has some
}

// serve is the [broker.Source].
func (s *Source[T]) serve(ctx context.Context, out *broker.Outlet[T]) error {
	sub := &subscription[T]{source: s, out: out, assignments: map[int32]*assignment[T]{}, checkpointing: syncx.NewTurn()}
	if err := sub.join(); err != nil {
		return err
	}
	defer s.await(nil, sub.leave)
	err := sub.keepStores()
	if err == nil {
		err = out.Start(ctx, delegate.Subscription{Requeues: s.queue})
	}
	if err != nil {
		s.change(func() { sub.draining = true }) // A checkpoint may be waiting for a lane.
		return err
	}
	if sub.stores {
		err = sub.deliverWithStores(ctx)
	} else {
		err = sub.deliver(ctx)
	}
	s.change(func() { sub.draining = true })
	out.Drain()
	return err
}

// join makes this the source's one subscription.
func (sub *subscription[T]) join() error {
	s := sub.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		return fmt.Errorf("%w: a streamtest.Source takes one subscriber at a time", stream.ErrConfig)
	}
	s.current = sub
	s.subscriptions++
	if s.closed {
		sub.out.MarkFinite()
	}
	return nil
}

// leave frees the source for its next subscriber, unless a call still uses this one.
func (sub *subscription[T]) leave() bool {
	if sub.calls == 0 {
		sub.source.current = nil
	}
	return sub.calls == 0
}

// lastCheckpointAttempts is how often a finite source tries to make the checkpoint that it ends with.
const lastCheckpointAttempts = 10

// deliver keeps a lane open for each partition that is ours, until ctx ends or the input does.
func (sub *subscription[T]) deliver(ctx context.Context) error {
	for aborted := 0; ; {
		var finished bool
		if !sub.source.await(ctx.Done(), func() (delivered bool) {
			sub.openLanes()
			delivered, finished = sub.inputEnded()
			return delivered
		}) {
			return ctx.Err()
		}
		if finished {
			return nil
		}
		if err := sub.checkpoint(ctx, nil, nil); err != nil && !errors.Is(err, errLaneNotOpen) && ctx.Err() == nil {
			if aborted++; aborted == lastCheckpointAttempts {
				sub.out.Fail(fmt.Errorf("the source could not end with a checkpoint: %w", err))
			}
		}
	}
}

func (sub *subscription[T]) openLanes() {
	for n, p := range sub.source.partitions {
		if !p.revoked && sub.assignments[n] == nil {
			sub.assignments[n] = sub.assign(n, p)
		}
	}
}

// inputEnded reports whether a finite source has delivered all that it has, and whether it is
// finished too, because it needs no further checkpoint.
func (sub *subscription[T]) inputEnded() (delivered, finished bool) {
	delivered, covered := sub.source.closed && sub.calls == 0, true
	for _, a := range sub.assignments {
		if !a.finishing {
			a.end = len(a.partition.records)
		}
		delivered = delivered && a.flowing() && a.next == a.end
		covered = covered && a.partition.head == a.end
	}
	delivered = delivered && (covered || !sub.source.queue) // Any message that is not acked may yet be requeued.
	return delivered, delivered && (covered || !sub.source.checkpoints)
}
