package mqtt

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
	// A send blocks while this much is unconfirmed. Each message also counts messageOverhead.
	maxOutboxBytes = 16 << 20
	// maxInFlight bounds the messages on the wire where the broker sets no lower limit.
	maxInFlight = 1000
	// maxInFlight311 is for QoS 2 on MQTT 3.1.1, where a broker cannot state its limit, and
	// Mosquitto discards what exceeds it.
	maxInFlight311 = 20
)

// flight is one message on its way to the broker.
type flight struct {
	publication
	topic           string
	route           *route
	done            broker.Promise[Result]
	shrink          func() (publication, bool) // nil unless the message has diagnostics to lose
	gaveUp          <-chan struct{}            // if it closes before the message is sent, it is not
	needsSubscriber bool                       // it fails if the broker says that nobody subscribes

	cost    int
	id      uint16
	awaits  byte // the type of the packet that answers it next
	losses  int  // how many connections have ended with it in flight
	strikes int  // how many of those it was alone on, and may have ended
	result  Result
	err     error
}

// outbox keeps a sender's messages, in order, until the broker has answered for them.
type outbox struct {
	version Version
	wake    signal // a link is needed, or the outbox is closed and has become empty

	mu       sync.Mutex // taken before the link's
	link     *link      // nil while there is none
	queued   []*flight
	flying   []*flight
	landed   []*flight // their callbacks are called on unlocking
	bytes    int
	room     chan struct{} // closes when there is room again; nil if nobody waits
	lastID   uint16
	since    time.Time // when the oldest message became the oldest
	answered bool      // the broker has answered for a message on this link
	closed   bool

	history  history
	suspects suspects
	problem  error // the last failure of a connection, until a message is confirmed
}

func (o *outbox) unlock() {
	landed := o.landed
	o.landed = nil
	o.mu.Unlock()
	for _, f := range landed {
		f.done.Resolve(f.result, f.err)
	}
}

func (o *outbox) empty() bool { return len(o.queued)+len(o.flying) == 0 }

// add queues f, once there is room. If it returns an error, f is not called back.
func (o *outbox) add(ctx context.Context, f *flight) error {
	o.mu.Lock()
	for o.bytes >= maxOutboxBytes && !o.closed {
		if o.room == nil {
			o.room = make(chan struct{})
		}
		room := o.room
		o.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
			return o.interrupted(ctx)
		}
		o.mu.Lock()
	}
	defer o.unlock()
	if o.closed {
		return stream.ErrSenderClosed
	}
	if o.empty() {
		o.since = time.Now()
		if o.link == nil {
			o.wake.raise()
		}
	}
	f.cost = len(f.bytes) + messageOverhead
	o.bytes += f.cost
	o.queued = append(o.queued, f)
	o.launch()
	return nil
}

// launch puts as many queued messages on the wire as may be there.
func (o *outbox) launch() {
	for o.link != nil && len(o.queued) > 0 && o.clearFor(o.queued[0]) {
		f := o.queued[0]
		o.queued[0], o.queued = nil, o.queued[1:]
		if f.abandoned() {
			o.land(f, context.Canceled)
			continue
		}
		if err := f.fit(o.link.terms); err != nil {
			o.land(f, o.history.classify(f, err))
			continue
		}
		f.id, o.lastID = o.nextID(), o.nextID()
		if f.awaits = packets.PUBACK; f.level() == 2 {
			f.awaits = packets.PUBREC
		}
		o.flying = append(o.flying, f)
		o.link.send(f.withID(f.id))
	}
}

func (o *outbox) clearFor(f *flight) bool {
	if len(o.flying) == 0 {
		return true
	}
	limit := min(o.link.terms.sendMaximum, maxInFlight)
	if o.version == V311 && f.level() == 2 {
		limit = maxInFlight311
	}
	first := o.flying[0]
	// A broker may pass QoS 2 on only at the end of its exchange, so QoS 1 could overtake it.
	overtakes := f.level() != first.level()
	return len(o.flying) < limit && !f.alone() && !first.alone() && !overtakes && o.nextID() != first.id
}

// nextID returns the next identifier, which is never 0.
func (o *outbox) nextID() uint16 { return o.lastID%math.MaxUint16 + 1 }

func (o *outbox) find(id uint16) int {
	return slices.IndexFunc(o.flying, func(f *flight) bool { return f.id == id })
}

func (f *flight) abandoned() bool {
	select {
	case <-f.gaveUp:
		return true
	default:
		return false
	}
}

// fit checks f against the broker's terms, a breach of which would end the connection.
func (f *flight) fit(t terms) error {
	if f.level() > t.maxLevel {
		return fmt.Errorf("%w: %w", ErrInvalidMessage, refuse(qos, "it needs QoS %d, and the broker allows only %d", f.level(), t.maxLevel))
	}
	if f.retained() && !t.retains {
		return fmt.Errorf("%w: %w", ErrInvalidMessage, refuse(retain, "the broker does not retain messages"))
	}
	for len(f.bytes) > t.maxPacket {
		smaller, ok := publication{}, false
		if f.shrink != nil {
			smaller, ok = f.shrink()
		}
		if !ok {
			return fmt.Errorf("%w: it takes %d bytes, and the broker accepts %d", ErrTooLarge, len(f.bytes), t.maxPacket)
		}
		f.publication = smaller
	}
	return nil
}

// land finishes a flight that is in neither list any more.
func (o *outbox) land(f *flight, err error) {
	f.result.Topic, f.err = f.topic, sendError(f.topic, err)
	o.landed = append(o.landed, f)
	if o.bytes -= f.cost; o.room != nil && o.bytes <= maxOutboxBytes/2 {
		close(o.room)
		o.room = nil
	}
	if o.closed && o.empty() {
		o.wake.raise()
	}
}

func sendError(topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mqtt: send to topic %.100q: %w", topic, err)
}

// handle deals with a packet on the link's reader.
func (o *outbox) handle(p packet) error {
	kind := p.kind()
	if kind != packets.PUBACK && kind != packets.PUBREC && kind != packets.PUBCOMP {
		return p.unexpected()
	}
	id, err := p.id()
	if err != nil {
		return err
	}
	code, why := verdict(p)

	o.mu.Lock()
	defer o.unlock()
	i := o.find(id)
	if i < 0 || o.flying[i].awaits != kind {
		return nil
	}
	f := o.flying[i]
	f.result.NoSubscribers = f.result.NoSubscribers || code == packets.PubackNoMatchingSubscribers
	if kind == packets.PUBREC && why == nil {
		f.awaits = packets.PUBCOMP
		o.link.ack(packets.PUBREL, id)
		return nil
	}
	now := time.Now()
	if i == 0 {
		o.flying[0], o.flying, o.since = nil, o.flying[1:], now
	} else {
		o.flying = slices.Delete(o.flying, i, i+1)
	}
	o.answered = true
	if why == nil {
		o.land(f, o.confirmed(f, now))
	} else {
		o.land(f, o.refused(f, why))
	}
	o.launch()
	return nil
}

// attach starts sending on l.
func (o *outbox) attach(l *link) {
	o.mu.Lock()
	defer o.unlock()
	o.link, o.answered = l, false
	o.launch()
}

// route returns the route of a fixed topic.
func (o *outbox) route(topic string) *route {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.history.route(topic)
}

// failAll gives up on every message.
func (o *outbox) failAll(err error) {
	o.mu.Lock()
	defer o.unlock()
	all := append(o.flying, o.queued...)
	o.flying, o.queued = nil, nil
	for _, f := range all {
		o.land(f, err)
	}
}

// waited returns how long the oldest message has been the oldest, or false if there is none.
func (o *outbox) waited() (time.Duration, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.empty() {
		return 0, false
	}
	return time.Since(o.since), true
}

// close refuses further messages.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}
