package lease

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/observe"
)

// group is the waiting messages that must keep their order. A queue that is not ordered has one.
type group[T any] struct {
	name    string
	waiting []*lease[T]
	lane    *leaseLane[T] // the one that is pushing it, or nil
}

// leaseLane pushes one group at a time, and takes whichever has waited longest. So a group that is
// stuck in a retry keeps no other waiting, for as long as a lane is free.
type leaseLane[T any] struct {
	*consumer[T]
	lane  *broker.Lane[T]
	guard *broker.QueueGuard[T]
	wake  broker.Signal
	group *group[T] // the consumer's mutex guards it
}

// laneFiles gives each lane after the first its own crash notes.
type laneFiles struct {
	broker.Files
	suffix string
}

func (f laneFiles) ReadFile(name string) ([]byte, error) { return f.Files.ReadFile(name + f.suffix) }

func (f laneFiles) WriteFile(name string, content []byte) error {
	return f.Files.WriteFile(name+f.suffix, content)
}

func (c *consumer[T]) openLanes(files broker.Files) {
	for i := range c.Lanes {
		l, info, own := &leaseLane[T]{consumer: c, wake: broker.NewSignal()}, c.Info, files
		if i > 0 && files != nil {
			own = laneFiles{files, fmt.Sprint("-", i)}
		}
		info.Progress = l.progress
		l.lane = c.out.Open(info)
		l.guard = l.lane.GuardQueue(own)
		c.lanes = append(c.lanes, l)
	}
	for _, l := range c.lanes {
		l.lane.Feed(l.feed)
	}
}

// groupOf returns the group that a message waits in.
func (c *consumer[T]) groupOf(m *lease[T]) *group[T] {
	g := c.groups[m.Group]
	if g == nil {
		g = &group[T]{name: m.Group}
		c.groups[g.name], c.ready = g, append(c.ready, g)
	}
	return g
}

// enqueue makes a message wait for a lane, in its place among those of its group.
func (c *consumer[T]) enqueue(m *lease[T]) {
	g := c.groupOf(m)
	i, _ := slices.BinarySearchFunc(g.waiting, m, byArrival)
	g.waiting, m.stage, m.lane = slices.Insert(g.waiting, i, m), leaseWaiting, nil
	c.waiting++
	if g.lane == nil {
		for _, l := range c.lanes {
			l.wake.Raise()
		}
	}
}

func byArrival[T any](a, b *lease[T]) int { return cmp.Compare(a.number, b.number) }

// feed pushes messages until the lane ends. After a rewind it begins with those that it had left unfinished.
func (l *leaseLane[T]) feed() {
	l.mu.Lock()
	for _, m := range l.leases {
		if m.stage == leasePushed && m.lane == l {
			l.enqueue(m)
		}
	}
	l.mu.Unlock()
	for m := l.await(); m != nil; m = l.await() {
		d := &delivery[T]{consumer: l.consumer, lease: m}
		if !l.guard.Push(l.Clone(m.Value), &d.Delivery, d) {
			return
		}
		l.mu.Lock()
		l.pushes++
		l.mu.Unlock()
		l.changed.Raise()
	}
}

// await returns the next message to push, or nil once the lane has ended.
func (l *leaseLane[T]) await() *lease[T] {
	for {
		l.mu.Lock()
		m := l.next()
		l.mu.Unlock()
		if l.changed.Raise(); m != nil {
			return m
		}
		select {
		case <-l.wake:
		case <-l.lane.Done():
			return nil
		}
	}
}

// next takes a message out of the lane's group, or out of another. It returns nil if there is none.
func (l *leaseLane[T]) next() *lease[T] {
	for {
		if g := l.group; g == nil || len(g.waiting) == 0 {
			if g != nil {
				delete(l.groups, g.name)
			}
			i := slices.IndexFunc(l.ready, l.mayTake)
			if l.group = nil; i < 0 {
				return nil
			}
			l.group = l.ready[i]
			l.group.lane, l.ready = l, slices.Delete(l.ready, i, i+1)
			continue
		}
		g := l.group
		if m := g.waiting[0]; time.Now().Before(m.ends) {
			g.waiting[0], g.waiting, m.stage, m.lane = nil, g.waiting[1:], leasePushed, l
			l.waiting--
			l.prefetch.Started()
			return m
		}
		// Another consumer may have the message by now. The rest of an ordered group must not overtake it.
		lapsed := 1
		if l.Ordered {
			lapsed = len(g.waiting)
		}
		l.dropWaiting(g, lapsed)
	}
}

// dropWaiting forgets the first n waiting messages of a group, and returns them.
func (c *consumer[T]) dropWaiting(g *group[T], n int) []*lease[T] {
	dropped := g.waiting[:n:n]
	g.waiting, c.waiting = g.waiting[n:], c.waiting-n
	for _, m := range dropped {
		c.forget(m)
	}
	return dropped
}

// mayTake reports whether the lane may push a group. After a death all redeliveries go through the first
// lane, since a guard finds a culprit only if that comes back to it each time.
func (l *leaseLane[T]) mayTake(g *group[T]) bool {
	searching := func(other *leaseLane[T]) bool { return other.guard.Searching() }
	return l == l.lanes[0] || len(g.waiting) == 0 || !g.waiting[0].redelivered || !slices.ContainsFunc(l.lanes, searching)
}

func (l *leaseLane[T]) progress() observe.Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := observe.Progress{Head: l.received, Lag: l.backlog.Load()}
	for _, m := range l.leases {
		if m.stage == leasePushed && m.lane == l {
			p.Head = min(p.Head, m.number)
		}
	}
	if p.Lag >= 0 {
		p.Lag += int64(len(l.leases) - l.finished)
	}
	return p
}

// delivery is one push of a leased message.
type delivery[T any] struct {
	broker.Delivery
	consumer *consumer[T]
	lease    *lease[T]
}

func (d *delivery[T]) Message() (alo.Message, bool) {
	return d.consumer.Source(d.lease.Value), true
}

// Settled leaves an abandoned message as it is, for a rewind or the end of the subscription.
func (d *delivery[T]) Settled(outcome alo.Outcome, err error) {
	switch c, m := d.consumer, d.lease; {
	case outcome.Acked():
		c.finish(m)
	case outcome == alo.Nacked && c.OnNack.For(err) == broker.NackRequeue:
		c.requeue(m, broker.NackDelay(err))
	case outcome == alo.Nacked:
		c.blame(m, err)
		c.out.Fail(err)
	case outcome == alo.Failed:
		c.blame(m, err)
	}
}
