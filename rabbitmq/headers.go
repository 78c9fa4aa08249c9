package rabbitmq

import (
	"slices"
	"strconv"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// The headers that stand for the rest of a message, in its source message and on other brokers.
const (
	headerExchange, headerRoutingKey = "rabbitmq-exchange", "rabbitmq-routing-key"
	headerExpiration, headerUserID   = "rabbitmq-expiration", "rabbitmq-user-id"
	headerPriority, headerTimestamp  = "rabbitmq-priority", "rabbitmq-timestamp"
	headerTypes                      = "rabbitmq-types"
)

// textHeaders names the results of [Message.texts].
var textHeaders = [...]string{
	headerExchange, headerRoutingKey, headerUserID, headerExpiration, "rabbitmq-message-id", "rabbitmq-content-type",
	"rabbitmq-content-encoding", "rabbitmq-type", "rabbitmq-app-id", "rabbitmq-correlation-id", "rabbitmq-reply-to",
}

func (m *Message) texts() [len(textHeaders)]*string {
	return [...]*string{
		&m.Exchange, &m.RoutingKey, &m.UserID, &m.Expiration, &m.MessageID, &m.ContentType,
		&m.ContentEncoding, &m.Type, &m.AppID, &m.CorrelationID, &m.ReplyTo,
	}
}

// Source returns m in the form that any broker can send on, which is what a move sends.
func (m *Message) Source() alo.Message {
	s := alo.Message{
		Position: alo.Position{System: system, Topic: m.RoutingKey, Partition: -1, Offset: -1},
		ID:       m.MessageID, Redeliveries: m.Redeliveries, Timestamp: m.Timestamp, Value: m.Body,
	}
	if s.Value == nil {
		s.Value = []byte{}
	}
	flat, types := encodeTable(m.Headers)
	add := func(name, text string, set bool) {
		if _, taken := flat[name]; set && !taken {
			flat[name] = []byte(text)
		}
	}
	for i, text := range m.texts() {
		add(textHeaders[i], *text, *text != "" && (text != &m.RoutingKey || m.Exchange != ""))
	}
	add(headerPriority, strconv.Itoa(int(m.Priority)), m.Priority != 0)
	add(headerTimestamp, m.Timestamp.UTC().Format(time.RFC3339), !m.Timestamp.IsZero())
	add(headerTypes, string(types), types != nil)
	return restoreHeaders(s, flat)
}

// fromSource returns the message that carries the key, value and headers of s to a queue.
func fromSource(s alo.Message, queue string) *Message {
	m := &Message{RoutingKey: queue, Body: s.Value}
	types, _ := s.Header(headerTypes)
	s.Topic = queue // it is a letter only if its failure headers count where it is going
	_, letter := delegate.PriorHeader(s, delegate.HeaderFailedAttempts)
	s.Headers = slices.DeleteFunc(slices.Clone(s.Headers), func(h alo.Header) bool { return h.Key == headerTypes || m.restore(h, letter) })
	m.Headers = decodeTable(headerMap(s), types)
	return m
}

// restore sets the property that h stands for, if it is still unset and can have the value.
// A dead letter must not expire, so its expiration stays a header.
func (m *Message) restore(h alo.Header, letter bool) bool {
	i, text := slices.Index(textHeaders[:], h.Key), string(h.Value)
	switch {
	case h.Key == headerPriority && m.Priority == 0:
		if n, err := strconv.ParseUint(text, 10, 8); err == nil {
			m.Priority = uint8(n)
		}
		return m.Priority != 0
	case h.Key == headerTimestamp && m.Timestamp.IsZero():
		m.Timestamp, _ = time.Parse(time.RFC3339, text)
		return !m.Timestamp.IsZero()
	case h.Key == headerExpiration:
		if _, err := strconv.ParseUint(text, 10, 32); err != nil || letter {
			return false
		}
	}
	if i < slices.Index(textHeaders[:], headerExpiration) || text == "" || len(text) > maxName || *m.texts()[i] != "" {
		return false
	}
	*m.texts()[i] = text
	return true
}
