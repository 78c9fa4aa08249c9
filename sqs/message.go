package sqs

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
)

// Message is a message that was received, or is to be sent. A step may change a received one, down
// to its bytes: a dead letter is made from a copy.
//
// The body, the key and the attributes may be any bytes. What SQS would refuse travels in an
// attribute named aloe-envelope, and [Receive] restores it.
type Message struct {
	// Queue is where the message goes. On a received message it is the name of its queue.
	Queue string
	Body  []byte
	// Attributes are received in the order of their names, unless the message has an envelope.
	Attributes []Attribute
	// Key is what the message keeps its order in on a FIFO queue, where it gives the group ID. On a
	// standard queue it only travels along. All messages without a key share one group.
	Key []byte
	// GroupID takes the place of the key's group. On a standard queue it names a tenant, for fair queueing.
	GroupID string
	// DeduplicationID is for a FIFO queue, which drops a message if it has had the same ID in the last five
	// minutes. The default is a random one, or the queue's own if it deduplicates by content.
	DeduplicationID string
	// Delay is how long a standard queue hides a new message, up to 15 minutes. It is rounded up to seconds.
	Delay time.Duration

	// ID is the name that SQS has given a received message. Senders ignore it.
	ID string
	// System has the system attributes of a received message, such as ApproximateReceiveCount,
	// SentTimestamp and MessageDeduplicationId. Senders pass on only AWSTraceHeader.
	System map[string]string
}

// Attribute returns the value of the last attribute with the given name.
func (m *Message) Attribute(name string) ([]byte, bool) {
	for _, a := range slices.Backward(m.Attributes) {
		if a.Name == name {
			return a.Value, true
		}
	}
	return nil, false
}

// Source returns m in the form that any broker can send on, which is what a move sends.
func (m *Message) Source() alo.Message {
	s := alo.Message{
		Position: alo.Position{System: system, Topic: nameOf(m.Queue), Partition: -1, Offset: -1},
		ID:       m.ID, Redeliveries: max(m.receives()-1, 0), Key: m.Key, Value: m.Body, Headers: headersOf(m.Attributes),
	}
	if sent := number(m.System["SentTimestamp"]); sent > 0 {
		s.Timestamp = time.UnixMilli(int64(sent))
	}
	return s
}

func (m *Message) receives() int { return number(m.System["ApproximateReceiveCount"]) }

func (m *Message) clone() *Message {
	c := *m
	c.Body, c.Key, c.System, c.Attributes = bytes.Clone(m.Body), bytes.Clone(m.Key), maps.Clone(m.System), cloneAttributes(m.Attributes)
	return &c
}
