// Package memqueue is a whole adapter, for a queue broker that lives in memory. It is written
// with public API alone, as a model for the adapter of a real one.
package memqueue

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/broker"
)

const system = "memqueue"

// MaxBytes is the most that a message's key, value and headers may take.
const MaxBytes = 64 << 10

// Queue stands for the broker and its client library. It is safe for concurrent use.
type Queue struct {
	name    string
	down    atomic.Bool
	arrived broker.Signal

	mu    sync.Mutex
	count int
	ready []entry // oldest first
}

type entry struct {
	number int
	alo.Message
}

// New returns an empty queue.
func New(name string) *Queue { return &Queue{name: name, arrived: broker.NewSignal()} }

// SetDown begins or ends an outage, during which nothing can be sent to the queue.
func (q *Queue) SetDown(down bool) { q.down.Store(down) }

func (q *Queue) ping() error {
	if q.down.Load() {
		return delegate.Unavailable(errors.New("memqueue: the queue is down"))
	}
	return nil
}

// publish adds a copy of m, and returns its ID.
func (q *Queue) publish(m alo.Message) (id string, err error) {
	size, headers := len(m.Key)+len(m.Value), slices.Clone(m.Headers)
	for i, h := range headers {
		size, headers[i].Value = size+len(h.Key)+len(h.Value), bytes.Clone(h.Value)
	}
	if size > MaxBytes {
		return "", delegate.BadData(fmt.Errorf("memqueue: %w: it takes %d bytes", broker.ErrTooLarge, size))
	}
	if err := q.ping(); err != nil {
		return "", err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.count++
	id = fmt.Sprint(q.count)
	q.ready = append(q.ready, entry{q.count, alo.Message{
		Position: alo.Position{System: system, Topic: q.name, Partition: -1, Offset: -1},
		ID:       id, Timestamp: time.Now(), Key: bytes.Clone(m.Key), Value: bytes.Clone(m.Value), Headers: headers,
	}})
	q.arrived.Raise()
	return id, nil
}

// take waits for the oldest message. It reports false if stop closes first.
func (q *Queue) take(stop <-chan struct{}) (e entry, ok bool) {
	for !ok {
		select {
		case <-q.arrived:
		case <-stop:
			return e, false
		}
		q.mu.Lock()
		if ok = len(q.ready) > 0; ok {
			e, q.ready[0], q.ready = q.ready[0], entry{}, q.ready[1:]
			q.arrived.Raise() // There may be more.
		}
		q.mu.Unlock()
	}
	return e, true
}

// requeue puts a message that was taken back in its place.
func (q *Queue) requeue(e entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i, _ := slices.BinarySearchFunc(q.ready, e, func(a, b entry) int { return cmp.Compare(a.number, b.number) })
	q.ready = slices.Insert(q.ready, i, e)
	q.arrived.Raise()
}
