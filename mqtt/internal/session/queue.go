package session

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// MessageOverhead is roughly the memory that a message takes besides its packet.
	MessageOverhead = 512
	// maxQueuedBytes bounds the unconfirmed messages. A send that finds this much waits until half is gone.
	maxQueuedBytes = 16 << 20
	// maxInFlight bounds the messages on the wire where the broker sets no lower limit.
	maxInFlight = 1000
	// maxInFlight311 is for QoS 2 on MQTT 3.1.1, where a broker cannot state its limit, and
	// Mosquitto discards what exceeds it.
	maxInFlight311 = 20
	// maxPersistentID bounds the identifiers in a session that outlasts its connection, so that
	// all of them can be released.
	maxPersistentID = 1024
)

// PendingSend is one message on its way to the broker.
type PendingSend struct {
	Encoded
	Topic           string
	Route           *Route
	Promise         broker.Promise[Result]
	Shrink          func() (Encoded, bool) // nil unless the message has diagnostics to lose
	Cancelled       <-chan struct{}        // if this closes while the message is queued, it is not sent
	NeedsSubscriber bool                   // the send fails if the broker says that nobody subscribes

	cost      int64 // what it has taken from the queue's budget
	id        uint16
	awaits    byte // the type of the packet that answers it next
	lostConns int  // how many connections have ended with it in flight
	hangUps   int  // how many of those it was alone on, and so may have ended
	result    Result
	err       error
}

// sendQueue keeps a sender's messages, in order, until the broker has answered for them.
type sendQueue struct {
	v311  bool
	wake  broker.Signal // a connection is needed, or the queue is closed and has become empty
	bytes broker.Budget

	mu       sync.Mutex
	conn     *Conn          // nil while there is none
	queued   []*PendingSend // not yet written to conn
	inFlight []*PendingSend // written to conn, and not yet answered
	finished []*PendingSend // unlock resolves their promises
	lastID   uint16
	since    time.Time // when the oldest message became the oldest
	answered bool      // the broker has answered for a message on conn
	stale    bool      // the session may hold QoS 2 identifiers of an earlier connection
	closed   bool

	history  history
	suspects suspects
	problem  error // the last failure of a connection, until a message is confirmed
}

// unlock releases the lock, and then resolves the sends that finished under it.
func (q *sendQueue) unlock() {
	finished := q.finished
	q.finished = nil
	q.mu.Unlock()
	for _, s := range finished {
		s.Promise.Resolve(s.result, s.err)
	}
}

func (q *sendQueue) empty() bool { return len(q.queued)+len(q.inFlight) == 0 }

// add queues s, once there is room. If it returns an error, the promise of s is not resolved.
func (q *sendQueue) add(ctx context.Context, s *PendingSend) error {
	q.mu.Lock()
	for !q.bytes.Below(maxQueuedBytes) && !q.closed {
		q.mu.Unlock()
		if q.bytes.WaitBelow(ctx, maxQueuedBytes/2) != nil {
			return q.interrupted(ctx)
		}
		q.mu.Lock()
	}
	defer q.unlock()
	if q.closed {
		return stream.ErrSenderClosed
	}
	if q.empty() {
		q.since = time.Now()
		if q.conn == nil {
			q.wake.Raise()
		}
	}
	s.cost = int64(len(s.bytes) + MessageOverhead)
	q.bytes.Take(s.cost)
	q.queued = append(q.queued, s)
	q.transmit()
	return nil
}

// transmit writes queued messages for as long as the window has room.
func (q *sendQueue) transmit() {
	for q.conn != nil && len(q.queued) > 0 && q.mayTransmit(q.queued[0]) {
		s := q.queued[0]
		q.queued[0], q.queued = nil, q.queued[1:]
		if s.cancelled() {
			q.finish(s, context.Canceled)
			continue
		}
		// Only the later messages can show whether a suspect is at fault, so they do not wait for one.
		if s.Promise.Series().Broken() && !q.suspects.concern(s) {
			q.finish(s, broker.ErrUnsent)
			continue
		}
		if err := s.fit(q.conn.connack); err != nil {
			q.finish(s, q.history.classify(s, err))
			continue
		}
		s.id, q.lastID = q.nextID(), q.nextID()
		if s.awaits = packets.PUBACK; s.level() == 2 {
			s.awaits = packets.PUBREC
			q.releaseStale()
		}
		q.inFlight = append(q.inFlight, s)
		q.conn.send(s.WithID(s.id))
	}
}

func (q *sendQueue) mayTransmit(s *PendingSend) bool {
	if len(q.inFlight) == 0 {
		return true
	}
	limit := min(q.conn.connack.sendMaximum, maxInFlight)
	if q.v311 && s.level() == 2 {
		limit = maxInFlight311
	}
	first := q.inFlight[0]
	// A broker may pass QoS 2 on only at the end of its exchange, so QoS 1 could overtake it.
	overtakes := s.level() != first.level()
	return len(q.inFlight) < limit && !s.alone() && !first.alone() && !overtakes && q.nextID() != first.id
}

// nextID returns the next identifier, which is never 0.
func (q *sendQueue) nextID() uint16 {
	if q.conn.persistent {
		return q.lastID%maxPersistentID + 1
	}
	return q.lastID%math.MaxUint16 + 1
}

// releaseStale ends the QoS 2 exchanges that an earlier connection or process left open. The broker
// would take a new message with one of their identifiers for a repeat, and confirm and discard it.
func (q *sendQueue) releaseStale() {
	for id := uint16(1); q.stale && id <= maxPersistentID; id++ {
		q.conn.Ack(packets.PUBREL, id)
	}
	q.stale = false
}

func (q *sendQueue) find(id uint16) int {
	return slices.IndexFunc(q.inFlight, func(s *PendingSend) bool { return s.id == id })
}

func (s *PendingSend) cancelled() bool {
	select {
	case <-s.Cancelled:
		return true
	default:
		return false
	}
}

// fit checks s against the broker's limits, since the broker would hang up on a message that breaks them.
func (s *PendingSend) fit(limits connack) error {
	if s.level() > limits.maxLevel {
		return fmt.Errorf("%w: %w", ErrInvalidMessage, refuse(qos, "it needs QoS %d, and the broker allows only %d", s.level(), limits.maxLevel))
	}
	if s.retained() && !limits.retains {
		return fmt.Errorf("%w: %w", ErrInvalidMessage, refuse(retain, "the broker does not retain messages"))
	}
	for len(s.bytes) > limits.maxPacket {
		smaller, ok := Encoded{}, false
		if s.Shrink != nil {
			smaller, ok = s.Shrink()
		}
		if !ok {
			return fmt.Errorf("%w: it takes %d bytes, and the broker accepts %d", broker.ErrTooLarge, len(s.bytes), limits.maxPacket)
		}
		s.Encoded = smaller
	}
	return nil
}

// finish records the outcome of a send that is neither queued nor in flight any more.
func (q *sendQueue) finish(s *PendingSend, err error) {
	if err != nil {
		s.Promise.Series().Break() // its promise is resolved only after more has been transmitted
	}
	s.result.Topic, s.err = s.Topic, sendError(s.Topic, err)
	q.finished = append(q.finished, s)
	q.bytes.Release(s.cost)
	if q.closed && q.empty() {
		q.wake.Raise()
	}
}

func sendError(topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mqtt: send to topic %.100q: %w", topic, err)
}

// handle deals with a packet on the connection's reader.
func (q *sendQueue) handle(p Packet) error {
	kind := p.Kind()
	if kind == packets.PUBLISH || kind == packets.PUBREL {
		return errSessionInUse
	}
	if kind != packets.PUBACK && kind != packets.PUBREC && kind != packets.PUBCOMP {
		return p.Unexpected()
	}
	id, err := p.ID()
	if err != nil {
		return err
	}
	code, why := ackReason(p)

	q.mu.Lock()
	defer q.unlock()
	i := q.find(id)
	if i < 0 || q.inFlight[i].awaits != kind {
		return nil
	}
	s := q.inFlight[i]
	s.result.NoSubscribers = s.result.NoSubscribers || code == packets.PubackNoMatchingSubscribers
	if kind == packets.PUBREC && why == nil {
		s.awaits = packets.PUBCOMP
		q.conn.Ack(packets.PUBREL, id)
		return nil
	}
	now := time.Now()
	if i == 0 {
		q.inFlight[0], q.inFlight, q.since = nil, q.inFlight[1:], now
	} else {
		q.inFlight = slices.Delete(q.inFlight, i, i+1)
	}
	q.answered = true
	if why == nil {
		q.finish(s, q.confirmed(s, now))
	} else {
		q.finish(s, q.refused(s, why))
	}
	q.transmit()
	return nil
}

// attach starts sending on c.
func (q *sendQueue) attach(c *Conn) {
	q.mu.Lock()
	defer q.unlock()
	q.conn, q.answered, q.stale = c, false, c.SessionPresent()
	q.transmit()
}

// failAll gives up on every message.
func (q *sendQueue) failAll(err error) {
	q.mu.Lock()
	defer q.unlock()
	all := append(q.inFlight, q.queued...)
	q.inFlight, q.queued = nil, nil
	for _, s := range all {
		q.finish(s, err)
	}
}

// waited returns how long the oldest message has been the oldest, or false if there is none.
func (q *sendQueue) waited() (time.Duration, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.empty() {
		return 0, false
	}
	return time.Since(q.since), true
}

// close refuses further messages.
func (q *sendQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
}
