package mqtt

import (
	"bytes"
	"slices"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/stream/broker"
)

// delivery is one received message. It is the stream's origin of the element.
type delivery struct {
	broker.Delivery
	inbox    *inbox
	position int64
	packetID uint16 // 0 at QoS 0
	arrival  time.Time
	message  Message // what the steps get
	received Message // what a dead letter is made of
}

// again returns a fresh delivery of the same message, for a rewind.
func (d *delivery) again() *delivery {
	return &delivery{inbox: d.inbox, position: d.position, packetID: d.packetID, arrival: d.arrival, message: d.copy(bytes.Clone), received: d.received}
}

// copy returns the message as it was received, in a form that its user may write to.
func (d *delivery) copy(clone func([]byte) []byte) Message {
	m := d.received
	m.Payload, m.CorrelationData = clone(m.Payload), clone(m.CorrelationData)
	m.UserProperties = slices.Clone(m.UserProperties)
	return m
}

// Message implements [broker.Origin].
func (d *delivery) Message() (alo.Message, bool) {
	m := d.received.Source()
	m.Timestamp, m.Group = d.arrival, d.inbox.subscription.group(m.Topic)
	return m, true
}

// Settled implements [broker.Origin].
func (d *delivery) Settled(outcome alo.Outcome, err error) {
	switch {
	case outcome.Acked():
		d.inbox.finish(d.position)
	case outcome == alo.Nacked:
		in, received := d.inbox, func() *Message { return new(d.copy(bytes.Clone)) }
		if fatal := broker.Nacknowledge(in.lane.Context(), in.subscription.Nacknowledger, received, err); fatal != nil {
			in.out.Fail(fatal)
		} else {
			in.markNacked(d.position, err)
		}
	}
}

// slab allocates deliveries together. A delivery that the user keeps also keeps its neighbours
// and their payloads in memory, so a slab of large messages holds fewer.
type slab struct {
	free  []delivery
	bytes int
	spare []byte // room for clone
	topic string // the last one seen, whose string the next message can often share
}

// clone returns a copy of b that has no room to grow into its neighbour.
func (s *slab) clone(b []byte) []byte {
	const blockSize = 16 << 10
	if len(b) == 0 || len(b) > blockSize/4 {
		return bytes.Clone(b)
	}
	if len(b) > len(s.spare) {
		s.spare = make([]byte, blockSize)
	}
	n := copy(s.spare, b)
	b, s.spare = s.spare[:n:n], s.spare[n:]
	return b
}

func (s *slab) next(size int) *delivery {
	const deliveries, mostBytes = 32, 64 << 10
	if s.bytes += size; len(s.free) == 0 || s.bytes > mostBytes {
		s.free, s.bytes = make([]delivery, min(deliveries, 1+mostBytes/(size+1))), size
	}
	d := &s.free[0]
	s.free = s.free[1:]
	return d
}
