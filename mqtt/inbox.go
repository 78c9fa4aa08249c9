package mqtt

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/ledger"
	"github.com/aloestream/aloe/stream/observe"
)

// inbox holds the messages of one connection from their arrival to their acks. The link's
// reader adds them, one goroutine pushes them, and any goroutine settles them. A message
// knows only its own inbox, so its ack can never reach a later connection.
type inbox struct {
	*receiver
	link    *link
	lane    *broker.Lane[*Message] // set before the first push
	slab    slab                   // the reader's
	ready   signal                 // the subscription is granted, or its answer is stuck behind a full inbox
	arrived signal
	room    signal

	mu       sync.Mutex // taken before the link's
	queue    []*delivery
	ledger   ledger.Ledger
	first    int64     // the position of receipts[0]
	receipts []receipt // one for each position from first to the ledger's end
	bytes    int       // of the receipts
	unacked  int       // the messages that take up the broker's window
	dropped  int       // QoS 0 messages that found no room, since the last log line
	closed   bool

	nack     error // why the oldest nacked message failed; no ack gets past it
	nackedAt int64
	owed     [1 << 16]bool // the identifiers that await their acks
}

// receipt is what it takes to acknowledge a message.
type receipt struct {
	message *Message
	size    int32
	id      uint16
	ack     byte // the type of packet, or 0 if none is to be sent
}

func newInbox(r *receiver, l *link) *inbox {
	return &inbox{receiver: r, link: l, ready: newSignal(), arrived: newSignal(), room: newSignal()}
}

// handle deals with a packet on the link's reader.
func (in *inbox) handle(p packet) error {
	switch p.kind() {
	case packets.PUBLISH:
		return in.receive(p)
	case packets.PUBREL: // possibly for a PUBREC of an earlier connection
		id, err := p.id()
		if err == nil {
			in.link.ack(packets.PUBCOMP, id)
		}
		return err
	case packets.SUBACK:
		err := in.subscription.granted(in.server, p)
		if err == nil {
			in.session.subscribed.Store(true)
			in.session.granted.Store(true)
			in.ready.raise()
		}
		return err
	}
	return p.unexpected()
}

func (in *inbox) receive(p packet) error {
	d := in.slab.next(2 * len(p.body))
	id, err := d.parse(in, p)
	if err != nil {
		return err
	}
	r := receipt{message: &d.received, size: int32(len(p.body) + len(d.message.Payload) + len(d.message.CorrelationData) + messageOverhead), id: id}
	switch d.received.QoS {
	case AtLeastOnce:
		r.ack = packets.PUBACK
	case ExactlyOnce:
		r.ack = packets.PUBREC
	}
	for !in.admit(d, r) {
		in.ready.raise()
		select {
		case <-in.room:
		case <-in.link.alive.Done():
			return nil
		}
	}
	return nil
}

// admit queues d or discards it. It reports false if d has to wait for room.
func (in *inbox) admit(d *delivery, r receipt) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed:
		if r.ack == 0 {
			in.dropped++
		}
		return true
	case in.retransmitted(r):
		return true
	case in.full() && r.ack == 0 && in.subscription.QoS == AtMostOnce:
		if in.dropped++; in.dropped == 1 {
			in.out.Log(slog.LevelWarn, "the MQTT buffer is full, so QoS 0 messages are being dropped")
		}
		return true
	case in.full():
		return false
	}
	d.position = in.ledger.End()
	in.ledger.Add(ledger.Range{From: d.position, To: d.position + 1})
	in.receipts = append(in.receipts, r)
	in.bytes += int(r.size)
	if r.ack != 0 {
		in.unacked++
		in.owed[r.id] = true
	}
	if d.received.Retain && in.subscription.SkipRetained { // MQTT 3.1.1 cannot ask the broker for this
		in.finishLocked(d.position)
	} else {
		in.queue = append(in.queue, d)
	}
	in.arrived.raise()
	return true
}

// retransmitted reports whether the broker has grown impatient, and sent a message that is
// still here. A second ack could hit the next message to be given its identifier. The contents
// are compared because Mosquitto can have two messages with one identifier in flight.
func (in *inbox) retransmitted(r receipt) bool {
	return r.message.Duplicate && r.ack != 0 && in.owed[r.id] && slices.ContainsFunc(in.receipts, func(held receipt) bool {
		return held.id == r.id && held.ack == r.ack &&
			held.message.Topic == r.message.Topic && bytes.Equal(held.message.Payload, r.message.Payload)
	})
}

func (in *inbox) full() bool { return in.bytes >= in.subscription.MaxBufferedBytes }

// pushAll runs the messages through the stream until the lane or the link ends.
func (in *inbox) pushAll() {
	var batch []*delivery
	for reported := false; ; {
		in.mu.Lock()
		batch, in.queue = in.queue, batch[:0]
		starved := in.full() || in.unacked >= in.subscription.ReceiveMaximum
		nack, stuck := in.nack, in.nack != nil && in.nackedAt == in.first
		in.mu.Unlock()
		if nack != nil && !reported && in.link.alive.Err() == nil {
			reported = true
			in.out.Report(fmt.Errorf("mqtt: a nacked message holds back all acks until the next connection: %w", nack))
		}
		for i, d := range batch {
			if in.link.alive.Err() != nil || !in.lane.Push(&d.message, &d.Delivery, d) {
				return
			}
			batch[i] = nil
		}
		if len(batch) > 0 {
			in.logDropped()
			continue
		}
		if starved && stuck {
			in.out.Fail(fmt.Errorf("mqtt: the receive window is full behind a nacked message, so the broker sends no more: %w", nack))
		} else if starved {
			in.out.Flush()
		}
		select {
		case <-in.arrived:
		case <-in.lane.Done():
			return
		}
	}
}

func (in *inbox) logDropped() {
	in.mu.Lock()
	dropped := in.dropped
	in.dropped = 0
	in.mu.Unlock()
	if dropped > 0 {
		in.out.Log(slog.LevelWarn, "dropped QoS 0 messages", slog.Int("messages", dropped))
	}
}

// finish acknowledges the message at position, once those before it have finished.
func (in *inbox) finish(position int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.finishLocked(position)
}

func (in *inbox) finishLocked(position int64) {
	if in.closed || !in.ledger.Finish(position) {
		return
	}
	wasFull, head := in.full(), in.ledger.Head()
	in.acknowledge(ledger.Range{From: in.first, To: head})
	in.receipts, in.first = in.receipts[head-in.first:], head
	if wasFull {
		in.room.raise()
	}
	if in.nack != nil {
		in.arrived.raise()
	}
}

func (in *inbox) acknowledge(positions ledger.Range) {
	for i := positions.From - in.first; i < positions.To-in.first; i++ {
		r := &in.receipts[i]
		in.bytes -= int(r.size)
		if r.ack != 0 {
			in.link.ack(r.ack, r.id)
			in.unacked--
			in.owed[r.id] = false
		}
		*r = receipt{}
	}
}

// leave gives up on a nacked message. It stays unacknowledged, and so do those after it.
func (in *inbox) leave(position int64, cause error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.closed:
	case in.receipts[position-in.first].ack == 0:
		in.finishLocked(position)
	case in.nack == nil || position < in.nackedAt:
		in.nack, in.nackedAt = cause, position
		in.arrived.raise()
	}
}

func (in *inbox) progress() observe.Progress {
	in.mu.Lock()
	defer in.mu.Unlock()
	return observe.Progress{Head: in.ledger.Head(), Lag: -1}
}

// close disconnects, and returns an error if some acks were not written. Finished messages
// behind an unfinished one stay unacknowledged: the protocol asks for acks in order, and
// without them the unfinished one would come back as the newest of its topic.
func (in *inbox) close() error {
	in.mu.Lock()
	in.closed = true
	for finished := range in.ledger.Finished() {
		clear(in.receipts[finished.From-in.first : finished.To-in.first]) // these were not dropped
	}
	for _, r := range in.receipts {
		if r.size > 0 && r.ack == 0 {
			in.dropped++
		}
	}
	in.mu.Unlock()
	in.room.raise()
	err := in.link.close()
	in.logDropped()
	return err
}
