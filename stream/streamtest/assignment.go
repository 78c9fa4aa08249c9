package streamtest

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

// assignment delivers a partition from the opening of its lane to its revocation, through any
// number of rewinds. The source's mutex guards it.
type assignment[T any] struct {
	sub       *subscription[T]
	partition *partition[T]
	lane      *broker.Lane[T]
	revoking  bool
	end       int  // the number of records when the source last looked for its end
	finishing bool // end is final
	changes   map[string]*changelog[T]
	generated bool // an operator has generated an element since the last checkpoint

	// Each call of feed starts these afresh.
	done      <-chan struct{}
	next      int            // the first record that has not been pushed
	uncovered []*delivery[T] // pushed since the last checkpoint
}

func (sub *subscription[T]) assign(n int32, p *partition[T]) *assignment[T] {
	a := &assignment[T]{sub: sub, partition: p, changes: map[string]*changelog[T]{}}
	info := lane.Info{System: system, Topic: Topic, Partition: n, Progress: a.progress}
	if sub.stores {
		info.Storage = a
	}
	a.lane = sub.out.Open(info)
	a.lane.Feed(a.feed)
	return a
}

func (a *assignment[T]) progress() observe.Progress {
	s, p := a.sub.source, a.partition
	s.mu.Lock()
	defer s.mu.Unlock()
	return observe.Progress{Head: int64(p.head), Lag: int64(len(p.records) - p.head)}
}

// flowing reports whether feed has been called for the lane as it is now, and the lane takes elements.
func (a *assignment[T]) flowing() bool { return a.done != nil && !isClosed(a.done) && !a.revoking }

// feed pushes the records that are not acked. The stream calls it again after each rewind.
func (a *assignment[T]) feed() {
	s := a.sub.source
	s.change(func() { a.done, a.next, a.uncovered = a.lane.Done(), a.partition.head, nil })
	for {
		var r, again *record[T]
		s.await(a.lane.Done(), func() bool {
			ended := a.revoking || (a.sub.draining || a.finishing) && a.next >= a.end
			if !ended && a.next < len(a.partition.records) {
				r = a.partition.records[a.next]
			}
			if !ended && s.queue {
				again = a.partition.due(a.next)
			}
			return ended || r != nil || again != nil
		})
		if r = cmp.Or(again, r); r == nil || !a.push(r, r == again) {
			return
		}
		var starved bool
		s.change(func() {
			if r != again {
				a.next++
			}
			starved = s.queue && s.closed && a.next == len(a.partition.records)
		})
		if starved { // The source ends only after its last ack, which an open batch would keep waiting.
			a.sub.out.Flush()
		}
	}
}

// push delivers a record unless it is acked, or is requeued and not due. It reports whether the lane takes more.
func (a *assignment[T]) push(r *record[T], due bool) bool {
	s, d := a.sub.source, &delivery[T]{assignment: a, record: r}
	value := fresh(r.given.Value)
	d.shared, _ = kafkaMessage(value)
	s.mu.Lock()
	last := r.element()
	evicted := last.Provisional && errors.Is(last.Err, stream.ErrEvicted)
	skipped := last.Acked() || !r.dueAt.IsZero() && !due
	if !skipped {
		r.dueAt, d.redeliveries = time.Time{}, r.requeues
		r.deliveries, a.uncovered = append(r.deliveries, d), append(a.uncovered, d)
	}
	s.mu.Unlock()
	// As on Kafka, an eviction that no checkpoint has covered is made again, and the message is not run.
	if skipped || evicted && a.lane.PushFailed(&d.Delivery, d, last.Err) || !evicted && a.lane.Push(value, &d.Delivery, d) {
		return true
	}
	// The stream has refused the delivery, so it does not count. The lane's next owner may have
	// added another by now.
	s.change(func() {
		r.deliveries = slices.DeleteFunc(r.deliveries, func(other *delivery[T]) bool { return other == d })
		a.partition.advance()
	})
	return false
}

// delivery is one handing of a record to a stream, and its [broker.SharedOrigin].
type delivery[T any] struct {
	broker.Delivery
	assignment *assignment[T]
	record     *record[T]
	shared     alo.Message // the bytes that the steps were given, if the value is a Kafka record

	redeliveries int
	outcome      alo.Outcome
	err          error
	provisional  bool
}

func (d *delivery[T]) Message() (alo.Message, bool) {
	m := d.record.received
	m.Redeliveries = d.redeliveries
	return m, true
}

// Intact is false, as on Kafka, once a step has written to the bytes of a Kafka record.
func (d *delivery[T]) Intact() bool {
	added, _ := kafkaMessage(d.record.given.Value)
	return reflect.DeepEqual(d.shared, added)
}

func (d *delivery[T]) Settled(o alo.Outcome, err error) {
	sub := d.assignment.sub
	requeued := o == alo.Nacked && sub.source.queue && broker.NackEmit.For(err) == broker.NackRequeue
	wake := func() { sub.source.change(func() {}) }
	sub.source.mu.Lock()
	if r := d.record; requeued {
		r.requeues, r.dueAt = r.requeues+1, time.Now().Add(broker.NackDelay(err))
		time.AfterFunc(broker.NackDelay(err), wake)
	}
	d.outcome, d.err, d.provisional = o, err, o.Acked() && (sub.source.checkpoints || sub.stores)
	d.assignment.partition.advance()
	sub.source.mu.Unlock()
	if sub.source.queue {
		wake()
	}
	if o == alo.Nacked && !requeued {
		sub.out.Fail(err)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
