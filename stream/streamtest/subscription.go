package streamtest

import (
	"context"
	"fmt"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// subscription is one connection of a stream to a Source, whose mutex guards it.
type subscription[T any] struct {
	source      *Source[T]
	out         *broker.Outlet[T]
	feeds       map[int32]*feed[T]
	revocations int  // under way
	draining    bool // no more is delivered
}

// feed delivers one assignment of a partition.
type feed[T any] struct {
	lane      *broker.Lane[T]
	partition *partition[T]
	next      int // the first record that has not been pushed
	end       int // once the subscription is draining, no record from here on is pushed
	revoking  bool
}

func (s *Source[T]) serve(ctx context.Context, out *broker.Outlet[T]) error {
	sub := &subscription[T]{source: s, out: out, feeds: map[int32]*feed[T]{}}
	var taken, finite bool
	s.change(func() {
		if taken, finite = s.current != nil, s.closed; !taken {
			s.current = sub
			s.subscriptions++
		}
	})
	if taken {
		return fmt.Errorf("%w: a streamtest.Source takes one subscriber at a time", stream.ErrConfig)
	}
	defer s.await(nil, sub.leave)
	if finite {
		out.MarkFinite()
	}
	if err := out.Start(ctx, delegate.Subscription{}); err != nil {
		return err
	}
	ended := s.await(ctx.Done(), sub.assign)
	s.change(func() {
		sub.draining = true
		for _, f := range sub.feeds {
			f.end = f.next
		}
	})
	out.Drain()
	if ended {
		return nil
	}
	return ctx.Err()
}

// await calls ready under the lock, now and after each change, until it returns true.
// It reports whether that came before stop.
func (s *Source[T]) await(stop <-chan struct{}, ready func() bool) bool {
	for {
		s.mu.Lock()
		ok, changed := ready(), s.changed
		s.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-stop:
			return false
		}
	}
}

// assign starts a feed for each partition that needs one, and reports whether the input has ended.
func (sub *subscription[T]) assign() (ended bool) {
	ended = sub.source.closed && sub.revocations == 0
	for n, p := range sub.source.partitions {
		if p.revoked {
			continue
		}
		if sub.feeds[n] == nil {
			f := &feed[T]{partition: p, next: p.head}
			f.lane = sub.out.Open(lane.Info{
				System: system, Topic: Topic, Partition: n,
				Progress: func() observe.Progress { return sub.source.progress(p) },
			})
			sub.feeds[n] = f
			f.lane.Feed(func() { sub.pump(f) })
		}
		ended = ended && sub.feeds[n].next == len(p.records)
	}
	return ended
}

// leave frees the source for its next subscriber, unless a revocation still uses this one.
func (sub *subscription[T]) leave() bool {
	if sub.revocations == 0 {
		sub.source.current = nil
	}
	return sub.revocations == 0
}

// revocation returns the part of revoking a lane that must run without the lock.
func (sub *subscription[T]) revocation(lane int32, timeout time.Duration) func() {
	f := sub.feeds[lane]
	if f == nil || f.revoking {
		return func() {}
	}
	f.revoking = true
	sub.revocations++
	return func() {
		sub.out.Revoke(timeout, f.lane)
		sub.source.change(func() {
			delete(sub.feeds, lane)
			sub.revocations--
		})
	}
}

func (sub *subscription[T]) pump(f *feed[T]) {
	s, p := sub.source, f.partition
	s.change(func() { f.next = p.head })
	for {
		var (
			d      *delivery[T]
			before Element[T]
		)
		s.await(f.lane.Done(), func() bool {
			if f.revoking || sub.draining && f.next >= f.end {
				return true
			}
			if f.next == len(p.records) {
				return false
			}
			r := p.records[f.next]
			d, before = &delivery[T]{sub: sub, record: r, number: r.Deliveries + 1}, r.Element
			if !r.Outcome.Acked() {
				r.Deliveries, r.Outcome, r.Err = d.number, 0, nil
			}
			return true
		})
		if d == nil {
			return
		}
		if !before.Outcome.Acked() && !f.lane.Push(before.Value, &d.Delivery, d) {
			d.update(func(e *Element[T]) { *e = before })
			return
		}
		s.change(func() { f.next++ })
	}
}

func (s *Source[T]) progress(p *partition[T]) observe.Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return observe.Progress{Head: int64(p.head), Lag: int64(len(p.records) - p.head)}
}

// delivery is one handing of a record to a stream.
type delivery[T any] struct {
	broker.Delivery
	sub    *subscription[T]
	record *record[T]
	number int
}

func (d *delivery[T]) Message() (alo.Message, bool) { return d.record.message, true }

func (d *delivery[T]) Settled(o alo.Outcome, err error) {
	d.update(func(e *Element[T]) { e.Outcome, e.Err = o, err })
	if o == alo.Nacked {
		d.sub.out.Fail(err)
	}
}

// update changes the record, unless a later delivery has taken it over.
func (d *delivery[T]) update(change func(*Element[T])) {
	s := d.sub.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.record.Deliveries == d.number {
		change(&d.record.Element)
	}
	p := s.partitions[d.record.Lane]
	for p.head < len(p.records) && p.records[p.head].Outcome.Acked() {
		p.head++
	}
}
