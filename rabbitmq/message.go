package rabbitmq

import (
	"crypto/rand"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Table is the headers of a message. Its values are strings, bytes, numbers, bools, times, []any and Tables.
type Table = amqp.Table

// Message is a message that was received, or is to be sent. A step may change a received one, down
// to its bytes: a dead letter is made from a copy.
type Message struct {
	// Exchange routes the message by its RoutingKey. With no exchange, the key is the name of a queue.
	Exchange, RoutingKey string
	Body                 []byte
	Headers              Table

	// MessageID is made up by the sender if it is empty.
	MessageID                                 string
	ContentType, ContentEncoding, Type, AppID string
	CorrelationID, ReplyTo                    string
	// Expiration is how long the message may wait in a queue, in decimal milliseconds. Empty is for ever.
	Expiration string
	Timestamp  time.Time
	Priority   uint8
	// Transient lets a classic queue lose the message when the broker restarts.
	Transient bool
	// AllowUnroutable counts the message as sent even if no queue is bound for it, so that it is gone.
	AllowUnroutable bool

	// UserID is the login that the broker has verified for the sender, and Redeliveries how often the
	// message has been delivered before. Senders ignore both.
	UserID       string
	Redeliveries int
}

func messageOf(d *amqp.Delivery) Message {
	return Message{
		Exchange: d.Exchange, RoutingKey: d.RoutingKey, Body: d.Body, Headers: d.Headers, MessageID: d.MessageId,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Type: d.Type, AppID: d.AppId, CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo,
		Expiration: d.Expiration, Timestamp: d.Timestamp, Priority: d.Priority, Transient: d.DeliveryMode != amqp.Persistent, UserID: d.UserId,
	}
}

func (m *Message) publishing() amqp.Publishing {
	p := amqp.Publishing{
		Body: m.Body, Headers: m.Headers, MessageId: m.MessageID,
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, Type: m.Type, AppId: m.AppID, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo,
		Expiration: m.Expiration, Timestamp: m.Timestamp, Priority: m.Priority, DeliveryMode: amqp.Persistent,
	}
	if m.Transient {
		p.DeliveryMode = amqp.Transient
	}
	if p.MessageId == "" {
		p.MessageId = rand.Text()
	}
	return p
}

// check returns about how many bytes the headers and the properties take, which must fit in one frame.
func (m *Message) check(frameSize int) (size int, err error) {
	const margin = 1 << 10 // for what the broker adds, such as x-death.
	size, ok := measure(m.Headers)
	for _, text := range m.texts() {
		size, ok = size+1+len(*text), ok && len(*text) <= maxName
	}
	if err := m.Headers.Validate(); err != nil {
		return 0, badMessage(ErrRefused, err)
	} else if !ok { // The client would break its connection over it.
		return 0, badMessage(ErrRefused, fmt.Errorf("a name or a property has more than %d bytes", maxName))
	} else if size > frameSize-margin {
		return 0, badMessage(ErrTooLarge, fmt.Errorf("the headers take %d bytes, and may take %d", size, frameSize-margin))
	}
	return size, nil
}
