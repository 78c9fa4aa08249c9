package lease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// The stages of a lease.
const (
	leaseWaiting  = iota // in its group's queue
	leasePushed          // taken by a lane, and not acked
	leaseFinished        // acked, and not yet deleted
)

// lease is a message that a consumer has. The consumer's mutex guards its Receipt, and the fields from stage on.
type lease[T any] struct {
	Message[T]
	id          string
	size        int
	redelivered bool
	number      int64

	stage int
	lane  *leaseLane[T] // the one that has pushed it
	ends  time.Time     // zero if the broker has refused to renew it
	// renewing and deleting are set while such a request is under way.
	renewing, deleting bool
	blamed             bool // its own failure is ending the subscription
}

// admit takes in a message that a poll has brought, and returns its size. The mutex is held.
func (c *consumer[T]) admit(leased Message[T]) int {
	source, ends := c.Source(leased.Value), time.Now().Add(c.Lease)
	if m := c.leases[source.ID]; m != nil { // Its lease has run out, and it need not be run a second time.
		m.Receipt, m.ends = leased.Receipt, ends
		return m.size
	}
	if !c.Ordered {
		leased.Group = ""
	}
	m := &lease[T]{Message: leased, id: source.ID, size: leasedSize(source), redelivered: source.Redeliveries > 0, number: c.received, ends: ends}
	c.leases[m.id], c.received, c.bytes = m, c.received+1, c.bytes+m.size
	c.enqueue(m)
	return m.size
}

func leasedSize(m alo.Message) int {
	size := 1024 + len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		size += 64 + len(h.Key) + len(h.Value)
	}
	return 2 * size
}

// holds reports whether the lease has not been forgotten. The mutex is held.
func (c *consumer[T]) holds(m *lease[T]) bool { return c.leases[m.id] == m }

// forget drops a lease, which is then renewed no more. The mutex is held.
func (c *consumer[T]) forget(m *lease[T]) {
	delete(c.leases, m.id)
	c.bytes -= m.size
	c.changed.Raise()
}

// renewLeases renews the leases that are a third over and repeats the deletes that have failed, until stop closes.
func (c *consumer[T]) renewLeases(stop <-chan struct{}) {
	for broker.Sleep(stop, min(c.Lease/10, time.Second)) {
		var undeleted []*lease[T]
		c.mu.Lock()
		due := time.Now().Add(c.Lease * 2 / 3)
		for _, m := range c.leases {
			if m.stage == leaseFinished && !m.deleting {
				undeleted = append(undeleted, m)
			}
			if !m.renewing && !m.ends.IsZero() && m.ends.Before(due) {
				c.renew(m)
			}
		}
		c.mu.Unlock()
		for _, m := range undeleted {
			c.finish(m)
		}
	}
}

// renew starts a renewal. The mutex is held, so that no renewal can follow the request that hands the message back.
func (c *consumer[T]) renew(m *lease[T]) {
	receipt, ends := m.Receipt, time.Now().Add(c.Lease)
	m.renewing = true
	c.extensions.Add(Extension{receipt, c.Lease}, m.id, broker.NewPromise(func(_ struct{}, err error) {
		c.mu.Lock()
		current := c.holds(m) && m.Receipt == receipt
		needed := current && m.stage != leaseFinished
		if m.renewing = false; current && err == nil {
			m.ends = ends
		} else if current && errors.Is(err, delegate.ErrBadData) {
			m.ends = time.Time{}
		}
		c.mu.Unlock()
		if needed && err != nil && !c.failIfMisconfigured(err) {
			c.warn("could not renew a lease, so its message may be delivered again", err)
		}
	}))
}

// finish deletes a message. If that fails the message is kept, and renewLeases tries again.
func (c *consumer[T]) finish(m *lease[T]) {
	c.mu.Lock()
	receipt, held := m.Receipt, c.holds(m)
	if m.deleting = true; held && m.stage != leaseFinished {
		m.stage = leaseFinished
		c.finished++
	}
	c.mu.Unlock()
	if !held {
		return
	}
	c.deletes.Add(receipt, "", broker.NewPromise(func(_ struct{}, err error) {
		if errors.Is(err, delegate.ErrBadData) {
			c.warn("a lease had ended when its message was acked, so the message may be delivered again", err)
			err = nil
		}
		c.failIfMisconfigured(err)
		defer c.changed.Raise()
		c.mu.Lock()
		defer c.mu.Unlock()
		if m.deleting, c.deleteErr = false, broker.AsOutage(err); err == nil && m.Receipt == receipt {
			c.finished--
			c.forget(m)
		}
	}))
}

// requeue hands a nacked message back. On an ordered queue, those that wait behind it go with it.
func (c *consumer[T]) requeue(m *lease[T], delay time.Duration) {
	var back []*lease[T]
	c.mu.Lock()
	if c.holds(m) {
		c.forget(m)
		back = append(back, m)
		if g := c.groups[m.Group]; g != nil && c.Ordered {
			back = append(back, c.dropWaiting(g, len(g.waiting))...)
		}
	}
	c.mu.Unlock()
	for _, m := range back {
		c.handBack(m, delay)
	}
}

// release hands a message back at once, when the stream has drained.
func (c *consumer[T]) release(m *lease[T]) {
	c.mu.Lock()
	held := c.holds(m)
	if held {
		c.forget(m)
	}
	c.mu.Unlock()
	if held {
		c.handBack(m, 0)
	}
}

// handBack ends the lease of a forgotten message after the delay. If that fails, the lease runs out by itself.
func (c *consumer[T]) handBack(m *lease[T], delay time.Duration) {
	if !time.Now().Before(m.ends) {
		return // The lease may be another consumer's by now.
	}
	c.extensions.Add(Extension{m.Receipt, delay}, m.id, broker.NewPromise(func(_ struct{}, err error) {
		if err != nil && !c.failIfMisconfigured(err) {
			c.warn("could not hand a message back, so it comes again when its lease ends", err)
		}
	}))
}

// blame notes that a message has failed with err, so that its delivery counts unless the fault is someone else's.
func (c *consumer[T]) blame(m *lease[T], err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m.blamed = !errors.Is(err, delegate.ErrUnavailable) && !errors.Is(err, delegate.ErrConfig)
}

// handBackAll ends every lease, once the stream has drained. It returns an error if an acked message is left undeleted.
func (c *consumer[T]) handBackAll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, broker.CloseTimeout)
	defer cancel()
	c.mu.Lock()
	left := slices.SortedFunc(maps.Values(c.leases), byArrival)
	c.mu.Unlock()
	var copies sync.WaitGroup
	for _, m := range left {
		c.mu.Lock()
		finished, deleting, innocent := m.stage == leaseFinished, m.deleting, !m.blamed && c.holds(m) && time.Now().Before(m.ends)
		c.mu.Unlock()
		switch {
		case deleting:
		case finished:
			c.finish(m)
		case !innocent || !c.replace(ctx, m, &copies):
			c.release(m)
		}
	}
	copies.Wait()
	copies.Go(c.extensions.Close)
	c.deletes.Close()
	copies.Wait()
	switch {
	case c.finished == 0:
		return nil
	case errors.Is(c.deleteErr, stream.ErrSenderClosed):
		return fmt.Errorf("%w within %v", broker.ErrUnconfirmed, broker.CloseTimeout)
	}
	return c.deleteErr
}

// replace reports whether the adapter is sending a copy of the message. The original is deleted only once that is confirmed.
func (c *consumer[T]) replace(ctx context.Context, m *lease[T], copies *sync.WaitGroup) bool {
	copies.Add(1)
	sending := c.Replace != nil && c.Replace(ctx, m.Value, func(err error) {
		defer copies.Done()
		if err != nil {
			c.warn("could not replace a message that has few deliveries left, so the broker may give it up", err)
			c.release(m)
			return
		}
		c.out.Log(slog.LevelInfo, "replaced an unfinished message that had few deliveries left", slog.String("topic", c.Info.Topic), slog.String("id", m.id))
		c.finish(m)
	})
	if !sending {
		copies.Done()
	}
	return sending
}

// failIfMisconfigured ends the subscription at the denial of something that has never worked.
func (c *consumer[T]) failIfMisconfigured(err error) bool {
	misconfigured := errors.Is(broker.AsOutage(err), delegate.ErrConfig) && !errors.Is(err, stream.ErrSenderClosed)
	if misconfigured {
		c.out.Fail(err)
	}
	return misconfigured
}

func (c *consumer[T]) warn(message string, err error) {
	c.out.Log(slog.LevelWarn, message, slog.String("topic", c.Info.Topic), slog.Any("error", err))
}
