package streamtest

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Topic is the topic that the messages of a [Source] come from.
const Topic = "source"

// Message is a value with what a broker would know about it.
type Message[T any] struct {
	Value T
	// Lane is the message's partition. Lanes are delivered concurrently, each in order.
	Lane    int32
	Key     []byte
	Headers []alo.Header
	// Payload is the value of the source message, which is what a move sends. The default
	// is Value if that is a []byte, and otherwise Value as fmt.Print writes it.
	Payload []byte
}

// Element is a message of a [Source] and what has become of it.
type Element[T any] struct {
	Message[T]
	// Offset counts from 0 in each lane.
	Offset int64
	// Deliveries counts how often the message has been handed to a stream.
	Deliveries int
	// Outcome is that of the last delivery, and zero while there is none or it is unsettled.
	Outcome alo.Outcome
	// Err is the failure behind the outcome, if there was one.
	Err error
}

// String names the element and says what happened to it.
func (e Element[T]) String() string {
	fate := "was " + e.Outcome.String()
	switch {
	case e.Deliveries == 0:
		return e.name() + " was never delivered"
	case e.Outcome == 0:
		fate = "is pending"
	case e.Outcome == alo.Failed:
		fate = "failed"
	}
	if e.Deliveries > 1 {
		fate += fmt.Sprintf(" on delivery %d", e.Deliveries)
	}
	if e.Err != nil {
		fate += ": " + e.Err.Error()
	}
	return e.name() + " " + fate
}

func (e Element[T]) name() string {
	return fmt.Sprintf("element %v (lane %d, offset %d)", e.Value, e.Lane, e.Offset)
}

func (e Element[T]) pending() bool { return e.Deliveries > 0 && e.Outcome == 0 }

// Source is an in-memory broker with one topic and one subscriber at a time. Its elements
// have a source message, so they can be moved. Its nack emits the failure. Each subscription
// delivers, in order, what has not been acked.
//
// It is safe for concurrent use.
type Source[T any] struct {
	mu            sync.Mutex
	changed       chan struct{} // closed and replaced at each change that a subscription must see
	records       []*record[T]
	partitions    map[int32]*partition[T]
	closed        bool
	subscriptions int
	current       *subscription[T]
}

type record[T any] struct {
	Element[T]
	message alo.Message
}

type partition[T any] struct {
	records []*record[T]
	head    int // the first record that is not acked
	revoked bool
}

// NewSource returns a finite source of the values, in lane 0.
func NewSource[T any](values ...T) *Source[T] {
	s := NewOpenSource(values...)
	s.Close()
	return s
}

// NewOpenSource returns a source that starts with the values, in lane 0, and whose stream
// waits for more until [Source.Close] is called.
func NewOpenSource[T any](values ...T) *Source[T] {
	s := &Source[T]{changed: make(chan struct{}), partitions: map[int32]*partition[T]{}}
	s.Add(values...)
	return s
}

// Stream returns the stream of the source's elements.
func (s *Source[T]) Stream() stream.Stream[T] {
	return stream.FromSource(func() broker.Source[T] { return s.serve })
}

// Add appends values to lane 0. See [Source.AddMessages].
func (s *Source[T]) Add(values ...T) {
	messages := make([]Message[T], len(values))
	for i, v := range values {
		messages[i].Value = v
	}
	s.AddMessages(messages...)
}

// AddMessages appends messages to their lanes, and does not wait for their delivery.
// If the source is finite and its stream has reached the end, they wait for the next Run.
func (s *Source[T]) AddMessages(messages ...Message[T]) {
	s.change(func() {
		for _, m := range messages {
			p := s.partition(m.Lane)
			r := newRecord(m, int64(len(p.records)))
			p.records, s.records = append(p.records, r), append(s.records, r)
		}
	})
}

func newRecord[T any](m Message[T], offset int64) *record[T] {
	if m.Payload == nil {
		var raw bool
		if m.Payload, raw = any(m.Value).([]byte); !raw {
			m.Payload = fmt.Append([]byte{}, m.Value)
		}
	}
	return &record[T]{
		Element: Element[T]{Message: m, Offset: offset},
		message: alo.Message{
			Position:  alo.Position{System: system, Topic: Topic, Partition: m.Lane, Offset: offset},
			Timestamp: time.Now(),
			Key:       slices.Clone(m.Key),
			Value:     slices.Clone(m.Payload),
			Headers:   slices.Clone(m.Headers),
		},
	}
}

// Close makes the source finite: its stream ends once it has delivered what there is.
func (s *Source[T]) Close() { s.change(func() { s.closed = true }) }

// Fail ends the present subscription with err, as a lost connection would.
// It does nothing if there is none.
func (s *Source[T]) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		s.current.out.Fail(err)
	}
}

// Revoke takes a lane away, as a rebalance would, until [Source.Assign] gives it back.
// It returns once the lane's started work has finished, or has been cancelled after timeout.
func (s *Source[T]) Revoke(lane int32, timeout time.Duration) {
	revoke := func() {}
	s.change(func() {
		s.partition(lane).revoked = true
		if s.current != nil {
			revoke = s.current.revocation(lane, timeout)
		}
	})
	revoke()
}

// Assign gives a revoked lane back. What was not acked in it is delivered again.
func (s *Source[T]) Assign(lane int32) { s.change(func() { s.partition(lane).revoked = false }) }

// Elements returns every element as it stands now, in the order in which they were added.
func (s *Source[T]) Elements() []Element[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	elements := make([]Element[T], len(s.records))
	for i, r := range s.records {
		elements[i] = r.Element
	}
	return elements
}

// Subscriptions counts the subscriptions that have begun.
func (s *Source[T]) Subscriptions() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subscriptions
}

func (s *Source[T]) partition(lane int32) *partition[T] {
	if s.partitions[lane] == nil {
		s.partitions[lane] = new(partition[T])
	}
	return s.partitions[lane]
}

// change runs f under the lock, and wakes the subscription.
func (s *Source[T]) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	close(s.changed)
	s.changed = make(chan struct{})
}
