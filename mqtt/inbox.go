package mqtt

import (
	"bytes"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/ledger"
	"github.com/aloestream/aloe/stream/observe"
)

// inbox holds the messages of one connection from their arrival to their acks. The connection's
// reader adds them, one goroutine pushes them, and any goroutine settles them. A message
// knows only its own inbox, so its ack can never reach a later connection.
type inbox struct {
	*receiver
	conn      *session.Conn
	lane      *broker.Lane[*Message]       // set before the first push
	guard     *broker.CrashGuard[*Message] // likewise
	slab      slab                         // only the reader uses it
	ready     broker.Signal                // the subscription is granted, or the SUBACK is stuck behind a full inbox
	granted   broker.Signal                // the subscription is granted
	changed   broker.Signal                // wakes the feed
	unsubacks chan session.Packet          // holds one
	bytes     broker.Budget                // of the receipts

	atQoS0   atomic.Int64 // counts the unfinished messages that the broker will not deliver again
	firstNew atomic.Int64 // the position of the first message that was not delivered before
	hasNotes bool         // the crash file has some; the guard's saves, which never overlap, set it

	mu       sync.Mutex  // taken before the connection's
	queue    []*delivery // not yet pushed
	ledger   ledger.Ledger
	first    int64     // the position of receipts[0]
	receipts []receipt // one for each position from first to the ledger's end
	unacked  int       // the messages that take up the broker's window
	window   window
	dropped  int  // QoS 0 messages that found no room, since the last log line
	fed      bool // the feed has run before, so its next call follows a rewind
	stalled  bool // the feed waits for acks to make room
	closed   bool

	nack      error // why the oldest nacked message failed; no ack gets past it
	nackedAt  int64
	awaitsAck [1 << 16]bool // by packet identifier
}

// receipt is what it takes to acknowledge a message.
type receipt struct {
	*delivery
	leftover *leftover // set if it has come from another inbox, or has been left for one
	size     int32
	ack      byte // the type of packet, or 0 if none is to be sent
	finished bool
}

func newInbox(r *receiver, conn *session.Conn) *inbox {
	in := &inbox{
		receiver: r, conn: conn, unsubacks: make(chan session.Packet, 1),
		ready: broker.NewSignal(), granted: broker.NewSignal(), changed: broker.NewSignal(),
	}
	in.firstNew.Store(math.MaxInt64)
	in.takeLeftovers()
	return in
}

// handle deals with a packet on the connection's reader.
func (in *inbox) handle(p session.Packet) error {
	switch p.Kind() {
	case packets.PUBLISH:
		return in.receive(p)
	case packets.PUBREL: // possibly for a PUBREC of an earlier connection
		id, err := p.ID()
		if err == nil {
			in.conn.Ack(packets.PUBCOMP, id)
		}
		return err
	case packets.UNSUBACK:
		in.unsubscribed(p)
		return nil
	case packets.SUBACK:
		complete, err := in.server.CheckSuback(in.conn, in.subscription.request(), p)
		if complete {
			in.state.subscribed.Store(true)
			in.state.granted.Store(true)
			in.granted.Raise()
			in.ready.Raise()
		}
		return err
	}
	return p.Unexpected()
}

func (in *inbox) receive(p session.Packet) error {
	publish, err := in.server.ParsePublish(p, in.slab.topic)
	if err != nil {
		return err
	}
	d := in.slab.next(2 * len(p.Body))
	d.inbox, d.arrival, d.received, in.slab.topic = in, time.Now(), messageOf(publish), publish.Topic
	d.message, d.packetID = d.copy(in.slab.clone), publish.ID
	size := len(p.Body) + len(d.message.Payload) + len(d.message.CorrelationData) + session.MessageOverhead
	r := receipt{delivery: d, size: int32(size)}
	switch d.received.QoS {
	case AtLeastOnce:
		r.ack = packets.PUBACK
	case ExactlyOnce:
		r.ack = packets.PUBREC
	}
	for !in.admit(r) {
		in.ready.Raise()
		if in.bytes.WaitBelow(in.conn.Alive, int64(in.subscription.MaxBufferedBytes)) != nil {
			break
		}
	}
	return nil
}

// admit queues a message or discards it. It reports false if the message has to wait for room.
func (in *inbox) admit(r receipt) bool {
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
	in.add(r)
	in.noteArrival(r.delivery)
	if in.skips(r.delivery) {
		in.finishLocked(r.position)
	} else {
		in.queue = append(in.queue, r.delivery)
	}
	in.changed.Raise()
	return true
}

// add gives a message the next position.
func (in *inbox) add(r receipt) {
	r.position = in.ledger.End()
	in.ledger.Add(ledger.Range{From: r.position, To: r.position + 1})
	in.receipts = append(in.receipts, r)
	in.bytes.Take(int64(r.size))
	if r.ack == 0 {
		in.atQoS0.Add(1)
		return
	}
	in.unacked++
	in.window.arrived(r.arrival, in.unacked)
	in.awaitsAck[r.packetID] = true
}

func (in *inbox) hasQoS0() bool { return in.atQoS0.Load() > 0 }

// skips reports whether d is a retained message that the user does not want. MQTT 3.1.1 cannot ask
// the broker to leave it out.
func (in *inbox) skips(d *delivery) bool { return d.received.Retain && in.subscription.SkipRetained }

// retransmitted reports whether r repeats a message that still awaits its ack. Such a copy must
// not be acked too, or that ack could hit the next message with the same identifier. The contents
// are compared because Mosquitto can have two messages with one identifier in flight.
func (in *inbox) retransmitted(r receipt) bool {
	return r.received.Duplicate && r.ack != 0 && in.awaitsAck[r.packetID] && slices.ContainsFunc(in.receipts, func(held receipt) bool {
		return held.packetID == r.packetID && held.ack == r.ack &&
			held.received.Topic == r.received.Topic && bytes.Equal(held.received.Payload, r.received.Payload)
	})
}

func (in *inbox) full() bool { return !in.bytes.Below(int64(in.subscription.MaxBufferedBytes)) }

// starved reports whether no more messages can arrive until some are acked.
func (in *inbox) starved() bool { return in.full() || in.unacked >= in.subscription.ReceiveMaximum }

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
	r := &in.receipts[position-in.first]
	if in.closed {
		if r.leftover != nil {
			r.leftover.finished.Store(true)
		}
		return
	}
	if r.ack == 0 {
		in.atQoS0.Add(-1)
	}
	if r.finished = true; !in.ledger.Finish(position) {
		return
	}
	head := in.ledger.Head()
	in.acknowledge(in.receipts[:head-in.first])
	in.receipts, in.first = in.receipts[head-in.first:], head
	if in.nack != nil || in.stalled && !in.starved() {
		in.changed.Raise()
	}
}

func (in *inbox) acknowledge(receipts []receipt) {
	unacked := in.unacked
	for _, r := range receipts {
		in.bytes.Release(int64(r.size))
		if r.ack != 0 {
			in.conn.Ack(r.ack, r.packetID)
			in.unacked--
			in.awaitsAck[r.packetID] = false
		}
	}
	if in.unacked < unacked {
		in.window.acked(time.Now(), unacked)
	}
	clear(receipts)
}

// markNacked gives up on a nacked message. It stays unacknowledged, and so do those after it.
func (in *inbox) markNacked(position int64, cause error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.receipts[position-in.first].ack == 0:
		in.finishLocked(position)
	case in.closed:
	case in.nack == nil || position < in.nackedAt:
		in.nack, in.nackedAt = cause, position
		in.changed.Raise()
	}
}

func (in *inbox) progress() observe.Progress {
	in.mu.Lock()
	defer in.mu.Unlock()
	return observe.Progress{Head: in.ledger.Head(), Lag: -1}
}

// close disconnects, and returns an error if some acks were not written. Finished messages
// behind an unfinished one stay unacknowledged, since the protocol asks for acks in order. If they
// were acked, the unfinished one would come back alone and look like the newest of its topic.
func (in *inbox) close() error {
	in.mu.Lock()
	in.closed = true
	for i := range in.receipts {
		r := &in.receipts[i]
		in.bytes.Release(int64(r.size)) // The reader may be waiting for room.
		if !r.finished && r.ack == 0 {
			in.leave(r)
		}
	}
	in.mu.Unlock()
	err := in.conn.Close()
	in.logDropped()
	return err
}
