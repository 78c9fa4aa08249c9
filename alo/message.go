package alo

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aloestream/aloe/internal/ctxkey"
)

// Message is a broker message as it was received, in a form that any broker can send on.
// Its bytes are shared with the receiver and must not be written to.
type Message struct {
	Position
	// Group is the consumer group that received the message, if there is one.
	Group string
	// ID is the broker's own name for the message, on a broker that gives one.
	ID string
	// Redeliveries is how often the broker says that it has delivered the message before, on a
	// broker that counts. Each step takes them for failed attempts.
	Redeliveries int
	// Timestamp is the broker's time for the message, or else the time of its arrival.
	Timestamp time.Time
	// Key and Value keep nil distinct from empty.
	Key, Value []byte
	// Headers are in their original order, and keys may repeat.
	Headers []Header
}

// Position says where a message was read.
type Position struct {
	// System is the kind of broker, such as "kafka" or "mqtt".
	System string
	Topic  string
	// Partition and Offset are -1 on a broker that has none.
	Partition int32
	Offset    int64
}

// String describes the position for people, with the topic quoted.
func (p Position) String() string {
	if p.Partition < 0 {
		return fmt.Sprintf("topic %q", p.Topic)
	}
	return fmt.Sprintf("topic %q partition %d offset %d", p.Topic, p.Partition, p.Offset)
}

// Header is one header of a [Message]. It converts to and from franz-go's RecordHeader.
type Header struct {
	Key   string
	Value []byte
}

// Header returns the value of the last header with the given key.
func (m Message) Header(key string) ([]byte, bool) {
	for _, h := range slices.Backward(m.Headers) {
		if h.Key == key {
			return h.Value, true
		}
	}
	return nil, false
}

// WithHeaders returns a copy of m that ends with the given headers, in place of any that
// had the same keys.
func (m Message) WithHeaders(headers ...Header) Message {
	kept := make([]Header, 0, len(m.Headers)+len(headers))
	for _, old := range m.Headers {
		if !slices.ContainsFunc(headers, func(h Header) bool { return h.Key == old.Key }) {
			kept = append(kept, old)
		}
	}
	m.Headers = append(kept, headers...)
	return m
}

// SourceOf returns the broker message behind the element that ctx belongs to, as it was
// received, whatever the steps since have made of it. For a batch it is the first member's.
// Values that came from a slice or a channel have none.
func SourceOf(ctx context.Context) (Message, bool) {
	m, ok := ctx.Value(ctxkey.Source{}).(Message)
	return m, ok
}

// WithPropagator returns a context under which senders add the headers that f returns to
// every message. This is how a trace follows an element from one broker to the next.
func WithPropagator(ctx context.Context, f func(context.Context) []Header) context.Context {
	return context.WithValue(ctx, ctxkey.Propagator{}, f)
}

// Propagated returns the headers that a sender must set on a message sent under ctx, in
// place of any with the same keys. It is nil unless [WithPropagator] was used.
func Propagated(ctx context.Context) []Header {
	if f, ok := ctx.Value(ctxkey.Propagator{}).(func(context.Context) []Header); ok {
		return f(ctx)
	}
	return nil
}
