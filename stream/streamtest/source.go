package streamtest

import (
	"sync"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// Topic is the topic that the messages of a [Source] come from.
const Topic = "source"

// Source is an in-memory broker with one topic and one subscriber at a time. Its elements
// have a source message, so they can be moved. Its nack emits the failure. Each subscription
// delivers, in order, what has not been acked.
//
// If the values are of type *kafka.Record or *mqtt.Message, their source messages have their
// own key, value and headers. Each delivery of such a value, or of a []byte, is a copy. As on
// Kafka, a record cannot be moved once a step has written to its bytes.
//
// It keeps the stores of package state from one subscription and Run to the next, as Kafka does. For a
// stream that has such a store, an ack counts only once a checkpoint has covered it. The source makes
// one 100 ms after each change, and when it stops, unless [Source.WithCheckpoints] leaves that to the test.
//
// It is safe for concurrent use.
type Source[T any] struct {
	mu            sync.Mutex
	changed       chan struct{} // closed and replaced at each change that a subscription must see
	records       []*record[T]
	partitions    map[int32]*partition[T]
	closed        bool
	checkpoints   bool              // an ack counts only once a checkpoint has covered it
	queue         bool              // it takes a requeued message back
	layouts       map[string]string // of the stores
	subscriptions int
	current       *subscription[T]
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
	s := &Source[T]{changed: make(chan struct{}), partitions: map[int32]*partition[T]{}, layouts: map[string]string{}}
	s.Add(values...)
	return s
}

// WithCheckpoints makes s a source that makes checkpoints, and returns it. Call it before the
// stream runs.
//
// An ack then counts only once a [Source.Checkpoint] has covered it. After an abort, a rewind, a
// revocation, a failure or a stop, the messages since the last checkpoint are delivered again.
// A finite source ends with a checkpoint of its own.
func (s *Source[T]) WithCheckpoints() *Source[T] {
	s.change(func() { s.checkpoints = true })
	return s
}

// AsQueue makes s a queue broker, and returns it. Call it before the stream runs, and not together
// with [Source.WithCheckpoints].
//
// A message that delegate.Requeue hands back then comes again after its delay, and its Redeliveries
// count how often that has happened. A finite source ends once all of its messages are acked.
func (s *Source[T]) AsQueue() *Source[T] {
	s.change(func() { s.queue = true })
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

// Close makes the source finite: its stream ends once it has delivered what there is.
func (s *Source[T]) Close() { s.change(func() { s.closed = true }) }

// Elements returns every element as it stands now, in the order in which they were added.
func (s *Source[T]) Elements() []Element[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	elements := make([]Element[T], len(s.records))
	for i, r := range s.records {
		elements[i] = r.element()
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
		s.partitions[lane] = &partition[T]{stores: map[string]map[string][]byte{}}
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
