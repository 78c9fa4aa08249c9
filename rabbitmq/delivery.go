package rabbitmq

import (
	"bytes"
	"cmp"
	"log/slog"
	"reflect"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/rabbitmq/internal/inbox"
	"github.com/aloestream/aloe/stream/broker"
)

const (
	// headerDeliveryCount is a quorum queue's count of earlier deliveries. A classic queue says only whether there were any.
	headerDeliveryCount = "x-delivery-count"
	// headerEarlierCount has the deliveries of the messages that a copy has replaced.
	headerEarlierCount = "aloe-redeliveries"
)

// delivery is one received message. It implements [inbox.Message].
type delivery struct {
	receiver *receiver
	tag      uint64
	arrival  time.Time
	received Message
	count    int  // the broker's own count of redeliveries
	counts   bool // a requeue will raise that count
}

func (c *consumer) Take(from amqp.Delivery) inbox.Message[*Message] {
	d := &delivery{receiver: c.receiver, tag: from.DeliveryTag, arrival: time.Now(), received: messageOf(&from)}
	m := &d.received
	// On a first delivery, a count is left over from another queue, and would hide that this one keeps none.
	count := takeCount(m.Headers, headerDeliveryCount)
	if d.counts = from.Redelivered == (count > 0); from.Redelivered {
		d.count = max(count, 1)
	}
	m.Redeliveries = d.count + takeCount(m.Headers, headerEarlierCount)
	// A copy, a dead letter or a replay goes straight to its queue, and says how it was first routed.
	if exchange, _ := m.Headers[headerExchange].(string); exchange != "" && m.Exchange == "" {
		m.Exchange = exchange
		m.RoutingKey, _ = m.Headers[headerRoutingKey].(string)
		delete(m.Headers, headerExchange)
		delete(m.Headers, headerRoutingKey)
	}
	return d
}

// takeCount removes a header, and returns its number, or 0 if it is not one.
func takeCount(headers Table, name string) int {
	v := reflect.ValueOf(headers[name])
	if delete(headers, name); !v.CanInt() {
		return 0
	}
	return int(min(max(v.Int(), 0), 1<<29))
}

func (d *delivery) Value() *Message {
	m := d.received
	m.Body, m.Headers = bytes.Clone(m.Body), cloneTable(m.Headers)
	return &m
}

func (d *delivery) Message() alo.Message {
	m := d.received.Source()
	m.Topic, m.Timestamp = d.receiver.Queue, cmp.Or(m.Timestamp, d.arrival)
	return m
}

func (d *delivery) Worn() bool {
	limit := d.receiver.DeliveryLimit
	return limit > 0 && d.count >= max(limit/2, 1)
}

func (d *delivery) Renew(answer func(inbox.Answer)) {
	d.replace(d.received.Redeliveries, answer, inbox.None)
}

// Requeue hands the message back if the broker will count that. If not, a copy carries the count.
func (d *delivery) Requeue(answer func(inbox.Answer)) {
	if d.counts {
		answer(inbox.Requeue)
	} else {
		d.replace(d.received.Redeliveries+1, answer, inbox.Requeue)
	}
}

// replace sends a copy to the end of the queue, and acks the message once that is confirmed.
func (d *delivery) replace(redeliveries int, answer func(inbox.Answer), otherwise inbox.Answer) {
	r := d.receiver
	m := fromSource(d.received.Source(), r.Queue)
	m.Headers[headerEarlierCount] = int64(redeliveries)
	r.copier.channels.Send(r.ctx, m, broker.NewPromise(func(_ Result, err error) {
		if err == nil {
			answer(inbox.Ack)
			return
		}
		r.out.Log(slog.LevelWarn, "could not put a copy of a message in its queue, to carry its count of deliveries", slog.Any("error", err))
		answer(otherwise)
	}))
}
