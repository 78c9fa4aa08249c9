package mqtt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/eclipse/paho.golang/packets"
)

// v5 is MQTT 5.
type v5 struct{}

func (v5) connect(w io.Writer, srv *server, h hello) error {
	// Without RequestProblemInfo, some brokers strip the user properties from messages.
	properties := &packets.Properties{SessionExpiryInterval: &h.sessionExpiry, RequestProblemInfo: new(byte(1))}
	if h.receiveMaximum > 0 {
		properties.ReceiveMaximum = &h.receiveMaximum
	}
	_, err := (&packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: byte(V5), Properties: properties,
		ClientID: h.clientID, CleanStart: h.sessionExpiry == 0, KeepAlive: uint16(seconds(srv.KeepAlive)),
		UsernameFlag: srv.Username != "", Username: srv.Username,
		PasswordFlag: srv.Password != "", Password: []byte(srv.Password),
	}).WriteTo(w)
	return err
}

func (v5) connack(p packet) (terms, error) {
	if len(p.body) == 2 && p.body[1] == 1 {
		return terms{}, turnedAway(refuse(login, "it does not speak MQTT 5; set Config.Version to mqtt.V311"))
	}
	ack := packets.Connack{Properties: new(packets.Properties)}
	if len(p.body) == 2 { // some brokers leave out the empty properties
		p.body = append(p.body, 0)
	}
	if err := unpack(p, &ack); err != nil {
		return terms{}, err
	}
	if ack.ReasonCode != packets.ConnackSuccess {
		return terms{}, turnedAway(refusalOf(packets.CONNACK, ack.ReasonCode, ack.Properties))
	}
	t, given := defaultTerms(ack.SessionPresent), ack.Properties
	t.sendMaximum = max(1, int(valueOr(given.ReceiveMaximum, uint16(t.sendMaximum))))
	t.maxPacket = int(min(valueOr(given.MaximumPacketSize, maxPacket), maxPacket))
	t.maxLevel = valueOr(given.MaximumQOS, t.maxLevel)
	t.retains = valueOr(given.RetainAvailable, 1) == 1
	t.sessionExpiry = given.SessionExpiryInterval
	t.keepAlive = time.Duration(valueOr(given.ServerKeepAlive, 0)) * time.Second
	return t, nil
}

func (v5) disconnect() []byte { return []byte{packets.DISCONNECT << 4, 2, 0, 0} }

func (v5) subscribe(w io.Writer, s *Subscription) error {
	const retainedIfNew, retainedNever = 1, 2
	options := packets.SubOptions{QoS: s.QoS.level(), RetainHandling: retainedIfNew}
	if s.SkipRetained {
		options.RetainHandling = retainedNever
	}
	request := packets.Subscribe{PacketID: 1}
	for _, options.Topic = range s.Filters {
		request.Subscriptions = append(request.Subscriptions, options)
	}
	_, err := request.WriteTo(w)
	return err
}

func (v5) suback(p packet) ([]byte, error) {
	ack := packets.Suback{Properties: new(packets.Properties)}
	err := unpack(p, &ack)
	return ack.Reasons, err
}

var noProperties = []byte{0}

func (v5) properties(m *Message) ([]byte, error) {
	if len(m.UserProperties)+len(m.ContentType)+len(m.ResponseTopic)+len(m.CorrelationData) == 0 &&
		!m.PayloadIsText && m.Expiry == 0 {
		return noProperties, nil
	}
	if err := checkProperties(m); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	p := packets.Properties{ContentType: m.ContentType, ResponseTopic: m.ResponseTopic, CorrelationData: m.CorrelationData}
	if m.PayloadIsText {
		p.PayloadFormat = new(byte(1))
	}
	if m.Expiry > 0 {
		p.MessageExpiry = new(seconds(m.Expiry))
	}
	for _, u := range legalise(m.UserProperties) {
		if len(u.Key) > maxString {
			return nil, fmt.Errorf("%w: the key of a user property takes %d bytes, and MQTT allows %d", ErrTooLarge, len(u.Key), maxString)
		}
		p.User = append(p.User, packets.User(u))
	}
	packed, err := p.Pack(packets.PUBLISH)
	return append(binary.AppendUvarint(nil, uint64(len(packed))), packed...), err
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

func (v5) takeProperties(m *Message, body []byte) ([]byte, error) {
	size, n := binary.Uvarint(body)
	if n <= 0 || size > uint64(len(body)-n) {
		return nil, errMalformed
	}
	section, payload := body[:n+int(size)], body[n+int(size):]
	if size == 0 {
		return payload, nil
	}
	var p packets.Properties
	if err := p.Unpack(bytes.NewBuffer(section), packets.PUBLISH); err != nil {
		return nil, malformed(err)
	}
	m.ContentType, m.ResponseTopic, m.CorrelationData = p.ContentType, p.ResponseTopic, p.CorrelationData
	m.PayloadIsText = valueOr(p.PayloadFormat, 0) == 1
	if p.MessageExpiry != nil { // a message in its last second must not come to last for ever
		m.Expiry = time.Duration(max(*p.MessageExpiry, 1)) * time.Second
	}
	for _, u := range p.User {
		m.UserProperties = append(m.UserProperties, UserProperty(u))
	}
	return payload, nil
}

// verdict returns the reason code of a PUBACK, PUBREC or PUBCOMP, and an error if it is a
// refusal. On MQTT 3.1.1 there is none, which means success.
func verdict(p packet) (code byte, err error) {
	if len(p.body) < 3 {
		return 0, nil
	}
	if code = p.body[2]; code < failure {
		return code, nil
	}
	ack := packets.Puback{Properties: new(packets.Properties)}
	_ = unpack(p, &ack) // only for the broker's explanation, if it gives one
	return code, refusalOf(p.kind(), code, ack.Properties)
}

// dismissal returns the error that a DISCONNECT from the broker stands for.
func dismissal(p packet) error {
	bye := packets.Disconnect{Properties: new(packets.Properties)}
	_ = unpack(p, &bye) // the code and the properties are both optional
	if bye.ReasonCode == packets.DisconnectSessionTakenOver {
		return ErrTakenOver
	}
	return fmt.Errorf("the broker ended the connection: %w", refusalOf(packets.DISCONNECT, bye.ReasonCode, bye.Properties))
}

func unpack(p packet, into packets.Packet) error {
	return malformed(into.Unpack(bytes.NewBuffer(p.body)))
}

func malformed(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %s", errMalformed, err.Error())
	}
	return nil
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
