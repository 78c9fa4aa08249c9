package lease

import (
	"context"
	"slices"
	"sync"

	"github.com/aloestream/aloe/stream/broker"
)

// pollState is what the polls of a leased queue share. The consumer's mutex guards it.
type pollState struct {
	open, asked int   // the polls in flight, and the messages that they may bring
	largest     int   // the size of the largest message of the last poll that brought any
	dry         bool  // the last poll brought nothing
	err         error // of a poll that has failed
}

// keepPolling starts a poll whenever there is room, until ctx ends. It returns when all have ended.
func (c *consumer[T]) keepPolling(ctx context.Context) {
	var (
		polls    sync.WaitGroup
		backoff  broker.Backoff
		reported error
		flushed  int64 // the count of pushes at the last flush
		stalls   []func()
	)
	defer polls.Wait()
	careful := func(l *leaseLane[T]) bool { return l.guard.Careful() }
	for ctx.Err() == nil {
		single := slices.ContainsFunc(c.lanes, careful)
		c.mu.Lock()
		n, pollErr, deleteErr := c.reserve(single), c.polls.err, c.deleteErr
		full, starved, pushes := c.full(single), c.starved(single), c.pushes
		c.mu.Unlock()

		if starved && pushes > flushed {
			flushed = pushes
			c.out.Flush()
		}
		stalls = c.stall(stalls, full)
		if (deleteErr == nil) != (reported == nil) {
			reported = deleteErr
			c.out.Report(deleteErr)
		}
		switch {
		case n > 0:
			polls.Go(func() { _ = c.poll(ctx, n) })
		case pollErr != nil:
			c.out.Fail(c.awaitRecovery(ctx, &backoff, pollErr))
			reported = nil
		default:
			select {
			case <-c.changed:
			case <-ctx.Done():
			}
		}
	}
}

// awaitRecovery polls for one message at a time until that works. It returns only an error that should end the subscription.
func (c *consumer[T]) awaitRecovery(ctx context.Context, backoff *broker.Backoff, lost error) error {
	err := c.out.Reconnect(ctx, backoff, lost, func() error {
		c.mu.Lock()
		c.polls.err, c.polls.open, c.polls.asked = nil, c.polls.open+1, c.polls.asked+1
		c.mu.Unlock()
		return c.poll(ctx, 1)
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// reserve counts a new poll, and returns how many messages it may ask for. That is 0 if none is due.
// If single is set, the stream is to have only one message in hand at a time.
func (c *consumer[T]) reserve(single bool) int {
	p, window := &c.polls, c.prefetch.Window()
	if single {
		window = 1
	}
	want := min(c.PerPoll, window)
	n := min(want, c.MaxMessages-len(c.leases)-p.asked)
	switch {
	case p.err != nil || c.deleteErr != nil || p.open >= c.Requests || c.full(single),
		c.readAhead()+p.asked+want > window,
		n <= 0 || c.bytes+p.asked*p.largest >= c.MaxBytes,
		n < want && p.asked+c.finished > 0: // There will soon be room for a whole poll.
		return 0
	}
	p.open, p.asked = p.open+1, p.asked+n
	return n
}

// readAhead returns how many messages count against the prefetch. Those that wait in a busy group do not
// while a lane is free, or a group that is stuck would keep all others from being polled for.
func (c *consumer[T]) readAhead() int {
	if len(c.ready) == 0 && slices.ContainsFunc(c.lanes, func(l *leaseLane[T]) bool { return l.group == nil }) {
		return 0
	}
	return c.waiting
}

// full reports whether the limits allow no poll until a message is settled.
func (c *consumer[T]) full(single bool) bool {
	return single && len(c.leases) > c.finished || c.finished == 0 && (len(c.leases) >= c.MaxMessages || c.bytes >= c.MaxBytes)
}

// starved reports whether nothing more can be pushed until a message is settled. An ordered
// queue that seems empty may be holding its groups back for that.
func (c *consumer[T]) starved(single bool) bool {
	return c.waiting == 0 && (c.full(single) || c.Ordered && c.polls.dry && len(c.leases) > c.finished)
}

// stall begins or ends a stall of every lane. It returns the functions that end the current one.
func (c *consumer[T]) stall(resumes []func(), stalled bool) []func() {
	if !stalled {
		for _, resume := range resumes {
			resume()
		}
		return nil
	}
	for _, l := range c.lanes[len(resumes):] {
		resumes = append(resumes, l.lane.Stall())
	}
	return resumes
}

// poll makes a poll that has been counted, and queues what it brings.
func (c *consumer[T]) poll(ctx context.Context, n int) error {
	messages, err := c.Receive(context.WithoutCancel(ctx), n)
	defer c.changed.Raise()
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.polls
	if p.open, p.asked = p.open-1, p.asked-n; err != nil {
		p.err = err
		return err
	}
	if p.dry = len(messages) == 0; !p.dry {
		p.largest = 0
	} else if c.Backlog != nil && !c.Ordered {
		c.backlog.Store(0)
	}
	for _, m := range messages {
		p.largest = max(p.largest, c.admit(m))
	}
	return nil
}
