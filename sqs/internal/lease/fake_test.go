package lease_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/sqs/internal/lease"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/observe"
)

var errDown = errors.New("the broker is down")

const (
	leaseTime = 30 * time.Second
	roundTrip = 20 * time.Millisecond
)

// leasing is a queue that leases its messages, in virtual time. Their values count from 0.
type leasing struct {
	t *testing.T
	// groups is how many groups an ordered queue has. A message is in the group of its remainder.
	groups int

	mu       sync.Mutex
	messages []*stored
	failing  map[string]error // by the name of the request
	files    map[string][]byte
	status   func() observe.Status
}

type stored struct {
	value, deliveries int
	hidden            time.Time
	deleted           bool
}

func withQueue(t *testing.T, size int, test func(*testing.T, *leasing)) {
	synctest.Test(t, func(t *testing.T) {
		q := &leasing{t: t, failing: map[string]error{}, files: map[string][]byte{}}
		for v := range size {
			q.messages = append(q.messages, &stored{value: v})
		}
		test(t, q)
	})
}

func (q *leasing) locked(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f()
}

func (q *leasing) fail(err error, requests ...string) {
	q.locked(func() {
		for _, name := range requests {
			q.failing[name] = err
		}
	})
}

// values returns those of the messages that match.
func (q *leasing) values(match func(*stored) bool) (values []int) {
	q.locked(func() {
		for _, m := range q.messages {
			if match(m) {
				values = append(values, m.value)
			}
		}
	})
	return values
}

func isLeft(m *stored) bool        { return !m.deleted }
func isLeased(m *stored) bool      { return !m.deleted && m.hidden.After(time.Now()) }
func isRedelivered(m *stored) bool { return m.deliveries > 1 }

// consumer is one process's way to the queue. Once it is dead, nothing that it does has an effect.
type consumer struct {
	*leasing
	lease.Queue[stored]
	dead bool
}

func (q *leasing) consumer() *consumer {
	c := &consumer{leasing: q}
	c.Queue = lease.Queue[stored]{
		Info: lane.Info{System: "test", Topic: "queue", Partition: -1}, Lanes: 1, Lease: leaseTime, OnNack: broker.NackRequeue,
		PerPoll: 10, PerRequest: 10, Requests: 4, MaxMessages: 100, MaxBytes: 1 << 20,
		Receive: c.receive, Clone: func(m stored) stored { return m },
		Source: func(m stored) alo.Message {
			id := strconv.Itoa(m.value)
			return alo.Message{Position: alo.Position{Topic: "queue", Partition: -1}, ID: id, Value: []byte(id), Redeliveries: m.deliveries - 1}
		},
		Delete: func(_ context.Context, receipts []string, answer func(int, struct{}, error)) error {
			return c.request("delete", func() {
				for i, receipt := range receipts {
					answer(i, struct{}{}, c.change(receipt, func(m *stored) { m.deleted = true }))
				}
			})
		},
		Extend: func(_ context.Context, extensions []lease.Extension, answer func(int, struct{}, error)) error {
			return c.request("extend", func() {
				for i, e := range extensions {
					answer(i, struct{}{}, c.change(e.Receipt, func(m *stored) { m.hidden = time.Now().Add(e.For) }))
				}
			})
		},
	}
	if q.groups > 0 {
		c.Ordered, c.Lanes = true, 4
	}
	return c
}

func (c *consumer) request(name string, f func()) (err error) {
	time.Sleep(roundTrip)
	c.locked(func() {
		if err = c.failing[name]; err == nil && !c.dead {
			f()
		}
	})
	return err
}

func receiptOf(m *stored) string { return fmt.Sprint(m.value, " ", m.deliveries) }

func (q *leasing) change(receipt string, f func(*stored)) error {
	i := slices.IndexFunc(q.messages, func(m *stored) bool { return receiptOf(m) == receipt && isLeased(m) })
	if i < 0 {
		return delegate.BadData(errors.New("the receipt is not valid"))
	}
	f(q.messages[i])
	return nil
}

// receive waits up to a second for a message.
func (c *consumer) receive(_ context.Context, n int) (got []lease.Message[stored], err error) {
	for range 5 {
		if err = c.request("receive", func() { got = c.lease(n) }); err != nil || len(got) > 0 {
			break
		}
		time.Sleep(200 * time.Millisecond)
	}
	return got, err
}

func (q *leasing) lease(n int) (got []lease.Message[stored]) {
	groupOf := func(m *stored) string { return strconv.Itoa(m.value % max(q.groups, 1)) }
	blocked := map[string]bool{}
	for _, m := range q.messages {
		if q.groups > 0 && isLeased(m) {
			blocked[groupOf(m)] = true
		}
	}
	for _, m := range q.messages {
		if len(got) < n && !m.deleted && !isLeased(m) && !blocked[groupOf(m)] {
			m.deliveries, m.hidden = m.deliveries+1, time.Now().Add(leaseTime)
			got = append(got, lease.Message[stored]{Value: *m, Receipt: receiptOf(m), Group: groupOf(m)})
		}
	}
	return got
}

func (c *consumer) ReadFile(name string) (content []byte, _ error) {
	if c.locked(func() { content = c.files[name] }); content == nil {
		return nil, fs.ErrNotExist
	}
	return content, nil
}

func (c *consumer) WriteFile(name string, content []byte) error {
	c.locked(func() {
		if !c.dead {
			c.files[name] = content
		}
	})
	return nil
}

func (c *consumer) stream() stream.Stream[int] {
	return stream.Map(stream.FromSource(func() broker.Source[stored] {
		return func(ctx context.Context, out *broker.Outlet[stored]) error {
			return c.Consume(ctx, out, delegate.Subscription{})
		}
	}), func(_ context.Context, m stored) (int, error) { return m.value, nil }, stream.Pure())
}

// Watch and Begin make the queue an observer, which keeps the status.
func (q *leasing) Watch(status func() observe.Status) func() {
	q.locked(func() { q.status = status })
	return func() {}
}

func (*leasing) Begin(ctx context.Context, _ observe.Operation) (context.Context, func(alo.Outcome, error)) {
	return ctx, nil
}

func (q *leasing) statusNow() observe.Status {
	var status func() observe.Status
	q.locked(func() { status = q.status })
	return status()
}

// runFor runs a pipeline, and stops it after d unless it has ended.
func (q *leasing) runFor(d time.Duration, p stream.Pipeline) error {
	ctx, cancel := context.WithCancel(q.t.Context())
	defer cancel()
	defer time.AfterFunc(d, cancel).Stop()
	return p.Run(ctx, stream.WithObserver(q), stream.WithLogger(slog.New(slog.DiscardHandler)))
}

// calls records the values that a step has been given.
type calls struct {
	mu     sync.Mutex
	values []int
}

// add returns how often the value has come, this time included.
func (c *calls) add(v int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values = append(c.values, v)
	return len(c.where(func(other int) bool { return other == v }))
}

func (c *calls) where(match func(int) bool) []int {
	return slices.DeleteFunc(slices.Clone(c.values), func(v int) bool { return !match(v) })
}

func upTo(n int) (values []int) {
	for v := range n {
		values = append(values, v)
	}
	return values
}
