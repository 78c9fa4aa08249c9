package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/mqtt/internal/session"
)

// encode checks m and makes a PUBLISH packet of it.
func (m *Message) encode(srv *session.Server) (_ session.Encoded, err error) {
	if err := checkTopic(m.Topic); err != nil {
		return session.Encoded{}, fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	if !m.QoS.valid() {
		return session.Encoded{}, session.NoSuchQoS(int(m.QoS))
	}
	p := session.Publish{Topic: m.Topic, Payload: m.Payload, QoS: max(m.QoS.level(), 1), Retain: m.Retain}
	if !srv.V311 {
		if p.Properties, err = m.properties(); err != nil {
			return session.Encoded{}, err
		}
	}
	return srv.Encode(p)
}

// properties returns nil if m has none.
func (m *Message) properties() (*packets.Properties, error) {
	if len(m.UserProperties)+len(m.ContentType)+len(m.ResponseTopic)+len(m.CorrelationData) == 0 &&
		!m.PayloadIsText && m.Expiry == 0 {
		return nil, nil
	}
	if err := checkProperties(m); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	p := &packets.Properties{ContentType: m.ContentType, ResponseTopic: m.ResponseTopic, CorrelationData: m.CorrelationData}
	if m.PayloadIsText {
		p.PayloadFormat = new(byte(1))
	}
	if m.Expiry > 0 {
		p.MessageExpiry = new(session.Seconds(m.Expiry))
	}
	for _, u := range legalise(m.UserProperties) {
		if len(u.Key) > maxString {
			return nil, fmt.Errorf("%w: the key of a user property takes %d bytes, and MQTT allows %d", ErrTooLarge, len(u.Key), maxString)
		}
		p.User = append(p.User, packets.User(u))
	}
	return p, nil
}

func checkProperties(m *Message) error {
	switch {
	case !legal(m.ContentType):
		return errors.New("the content type " + illegalText)
	case len(m.CorrelationData) > maxString:
		return fmt.Errorf("the correlation data is longer than %d bytes", maxString)
	case m.PayloadIsText && !utf8.Valid(m.Payload):
		return errors.New("PayloadIsText is set, but the payload is not UTF-8")
	case m.Expiry < 0:
		return fmt.Errorf("the expiry %v is negative", m.Expiry)
	case m.ResponseTopic == "":
		return nil
	}
	if err := checkTopic(m.ResponseTopic); err != nil {
		return fmt.Errorf("the response %w", err)
	}
	return nil
}

// messageOf returns a received PUBLISH as a message, which shares its bytes.
func messageOf(p session.Publish) Message {
	m := Message{Topic: p.Topic, Payload: p.Payload, QoS: cmp.Or(QoS(p.QoS), AtMostOnce), Retain: p.Retain, Duplicate: p.Duplicate}
	given := p.Properties
	if given == nil {
		return m
	}
	m.ContentType, m.ResponseTopic, m.CorrelationData = given.ContentType, given.ResponseTopic, given.CorrelationData
	m.PayloadIsText = given.PayloadFormat != nil && *given.PayloadFormat == 1
	if given.MessageExpiry != nil { // A message in its last second has an expiry of 0, which here would mean never.
		m.Expiry = time.Duration(max(*given.MessageExpiry, 1)) * time.Second
	}
	for _, u := range given.User {
		m.UserProperties = append(m.UserProperties, UserProperty(u))
	}
	return m
}
