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
	arrival  time.Time
	message  Message // what the steps get
	received Message // what a dead letter is made of
}

func (d *delivery) parse(in *inbox, p packet) (id uint16, err error) {
	d.inbox, d.arrival = in, time.Now()
	d.received.Topic = in.slab.topic
	id, err = parsePublish(in.server.dialect, p, &d.received)
	in.slab.topic = d.received.Topic
	d.message = d.copy(in.slab.clone)
	return id, err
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
	m := d.received.source()
	m.Timestamp, m.Group = d.arrival, d.inbox.subscription.group(m.Topic)
	return m, true
}

// Settled implements [broker.Origin].
func (d *delivery) Settled(outcome alo.Outcome, err error) {
	switch {
	case outcome.Acked():
		d.inbox.finish(d.position)
	case outcome == alo.Nacked:
		d.inbox.out.Fail(d.nack(err))
	}
}

// nack returns the error that ends the subscription, if any.
func (d *delivery) nack(cause error) error {
	custom := d.inbox.subscription.Nacknowledger
	if custom == nil {
		return cause
	}
	if err := guard("Nacknowledger", func() error { return custom(d.inbox.lane.Context(), new(d.copy(bytes.Clone)), cause) }); err != nil {
		return err
	}
	d.inbox.leave(d.position, cause)
	return nil
}

// slab allocates deliveries together. One that is kept keeps its neighbours and their
// payloads, so a slab is given up early when those are large.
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
