package mqtt

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt/internal/session"
)

// The headers that stand for a message's MQTT 5 properties, in its source message and on
// other brokers. An endpoint of this package makes properties of them again.
const (
	HeaderContentType     = "mqtt-content-type"
	HeaderResponseTopic   = "mqtt-response-topic"
	HeaderCorrelationData = "mqtt-correlation-data" // the bytes as they are
	HeaderPayloadFormat   = "mqtt-payload-format"   // "1" if the payload is declared to be UTF-8
	HeaderMessageExpiry   = "mqtt-message-expiry"   // decimal seconds; not applied to a dead letter
)

// Source returns m in the form that any broker can send on, which is what a move sends.
func (m *Message) Source() alo.Message {
	s := alo.Message{Position: alo.Position{System: system, Topic: m.Topic, Partition: -1, Offset: -1}, Value: m.Payload}
	add := func(key, value string) {
		if value != "" {
			s.Headers = append(s.Headers, alo.Header{Key: key, Value: []byte(value)})
		}
	}
	add(HeaderContentType, m.ContentType)
	add(HeaderResponseTopic, m.ResponseTopic)
	add(HeaderCorrelationData, string(m.CorrelationData))
	if m.PayloadIsText {
		add(HeaderPayloadFormat, "1")
	}
	if m.Expiry > 0 {
		add(HeaderMessageExpiry, strconv.FormatUint(uint64(session.Seconds(m.Expiry)), 10))
	}
	for rest := m.UserProperties; len(rest) > 0; {
		n, decoded := decodeProperty(&s, rest)
		if !decoded {
			for _, p := range rest[:n] {
				s.Headers = append(s.Headers, alo.Header{Key: p.Key, Value: []byte(p.Value)})
			}
		}
		rest = rest[n:]
	}
	return s
}

// decodeProperty looks at the first n properties. If they are a well-formed encoding of
// something, it puts that in s.
func decodeProperty(s *alo.Message, properties []UserProperty) (n int, decoded bool) {
	p := properties[0]
	if !reserved(p.Key) {
		return 1, false
	}
	value, n, ok := takeEscaped(properties)
	_, name, _ := strings.Cut(p.Key, ":")
	key, named := unescape(name)
	switch {
	case !ok || !named:
		return n, false
	case p.Key == propertyKey && s.Key == nil:
		s.Key = []byte(value)
	case p.Key == propertyNullPayload && value == "true" && len(s.Value) == 0:
		s.Value = nil
	case strings.HasPrefix(p.Key, prefixEscaped):
		s.Headers = append(s.Headers, alo.Header{Key: key, Value: []byte(value)})
	case strings.HasPrefix(p.Key, prefixNull) && value == "":
		s.Headers = append(s.Headers, alo.Header{Key: key})
	default:
		return n, false
	}
	return n, true
}

// fromSource returns the message that carries the key, value and headers of s to topic.
func fromSource(s alo.Message, topic string) *Message {
	m := &Message{Topic: topic, Payload: s.Value, UserProperties: make([]UserProperty, 0, len(s.Headers)+1)}
	if s.Key != nil {
		m.UserProperties = appendEscaped(m.UserProperties, propertyKey, string(s.Key))
	}
	if s.Value == nil {
		m.UserProperties = append(m.UserProperties, UserProperty{propertyNullPayload, "true"})
	}
	s.Topic = topic // it is a letter only if its failure headers count where it is going
	_, letter := delegate.PriorHeader(s, delegate.HeaderFailedAttempts)
	for i, h := range s.Headers {
		switch {
		case m.restore(h, letter):
		case needsProtecting(s.Headers, i):
			m.UserProperties = appendEscaped(m.UserProperties, prefixEscaped+escape(h.Key), string(h.Value))
		default:
			m.UserProperties = appendHeader(m.UserProperties, h)
		}
	}
	return m
}

// needsProtecting reports whether the header at index i is one of the application's that
// legalise would mistake for the text of an error, and rewrite.
func needsProtecting(headers []alo.Header, i int) bool {
	h := headers[i]
	if h.Key != delegate.HeaderErrorMessage && h.Key != delegate.HeaderFailureReason || legal(string(h.Value)) {
		return false
	}
	for j := range delegate.FailureHeaders(headers) {
		if j == i {
			return false
		}
	}
	return true
}

func appendHeader(to []UserProperty, h alo.Header) []UserProperty {
	switch {
	case h.Value == nil:
		return append(to, UserProperty{Key: prefixNull + escape(h.Key)})
	case reserved(h.Key):
		return appendEscaped(to, prefixEscaped+escape(h.Key), string(h.Value))
	}
	return append(to, UserProperty{h.Key, string(h.Value)})
}

// restore sets the property that h stands for, if it is still unset and MQTT allows the value.
// A dead letter must not expire, so its expiry stays a header.
func (m *Message) restore(h alo.Header, letter bool) bool {
	if !strings.HasPrefix(h.Key, "mqtt-") || len(h.Value) == 0 || len(h.Value) > maxString {
		return false
	}
	switch text := string(h.Value); {
	case h.Key == HeaderContentType && m.ContentType == "" && legal(text):
		m.ContentType = text
	case h.Key == HeaderResponseTopic && m.ResponseTopic == "" && checkTopic(text) == nil:
		m.ResponseTopic = text
	case h.Key == HeaderCorrelationData && m.CorrelationData == nil:
		m.CorrelationData = h.Value
	case h.Key == HeaderPayloadFormat && !m.PayloadIsText && text == "1" && utf8.Valid(m.Payload):
		m.PayloadIsText = true
	case h.Key == HeaderMessageExpiry && m.Expiry == 0 && !letter:
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil || text[0] == '0' {
			return false
		}
		m.Expiry = time.Duration(n) * time.Second
	default:
		return false
	}
	return true
}

// withHeaders returns a copy of m that ends with the headers, in place of any user
// properties with the same keys.
func (m *Message) withHeaders(headers []alo.Header) *Message {
	if len(headers) == 0 {
		return m
	}
	c := *m
	c.UserProperties = slices.DeleteFunc(slices.Clone(m.UserProperties), func(p UserProperty) bool {
		return slices.ContainsFunc(headers, func(h alo.Header) bool { return h.Key == p.Key })
	})
	for _, h := range headers {
		c.UserProperties = appendHeader(c.UserProperties, h)
	}
	return &c
}
