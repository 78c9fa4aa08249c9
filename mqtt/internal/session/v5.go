package session

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

// v5 is MQTT 5.
type v5 struct{}

func (v5) writeConnect(w io.Writer, as Login, keepAlive uint16, options ConnectOptions) error {
	// Without RequestProblemInfo, some brokers strip the user properties from messages.
	properties := &packets.Properties{SessionExpiryInterval: &options.SessionExpiry, RequestProblemInfo: new(byte(1))}
	if options.ReceiveMaximum > 0 {
		properties.ReceiveMaximum = &options.ReceiveMaximum
	}
	properties.AuthMethod, properties.AuthData = as.Auth.Method, as.Auth.Data
	request := packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, Properties: properties,
		ClientID: options.ClientID, CleanStart: options.SessionExpiry == 0, KeepAlive: keepAlive,
		UsernameFlag: as.Username != "", Username: as.Username,
		PasswordFlag: as.Password != "", Password: []byte(as.Password),
	}
	if will := options.Will; will != nil {
		request.WillFlag, request.WillTopic, request.WillMessage = true, will.Topic, will.Payload
		request.WillQOS, request.WillRetain = will.QoS, will.Retain
		request.WillProperties = &packets.Properties{WillDelayInterval: &will.Delay}
	}
	_, err := request.WriteTo(w)
	return err
}

func (v5) parseConnack(p Packet) (connack, error) {
	if len(p.Body) == 2 && p.Body[1] == 1 {
		return connack{}, connectionRefused(refuse(login, "it does not speak MQTT 5; set Config.Version to mqtt.V311"))
	}
	ack := packets.Connack{Properties: new(packets.Properties)}
	if len(p.Body) == 2 { // some brokers leave out the empty properties
		p.Body = append(p.Body, 0)
	}
	if err := unpack(p, &ack); err != nil {
		return connack{}, err
	}
	if ack.ReasonCode != packets.ConnackSuccess {
		return connack{}, connectionRefused(refusalOf(packets.CONNACK, ack.ReasonCode, ack.Properties))
	}
	t, given := defaultConnack(ack.SessionPresent), ack.Properties
	t.sendMaximum = max(1, int(valueOr(given.ReceiveMaximum, uint16(t.sendMaximum))))
	t.maxPacket = int(min(valueOr(given.MaximumPacketSize, maxPacket), maxPacket))
	t.maxLevel = valueOr(given.MaximumQOS, t.maxLevel)
	t.retains = valueOr(given.RetainAvailable, 1) == 1
	t.shares = valueOr(given.SharedSubAvailable, 1) == 1
	t.wildcards = valueOr(given.WildcardSubAvailable, 1) == 1
	t.sessionExpiry, t.authData = given.SessionExpiryInterval, given.AuthData
	t.keepAlive = time.Duration(valueOr(given.ServerKeepAlive, 0)) * time.Second
	return t, nil
}

func (v5) disconnect() []byte { return mustEncode(new(packets.Disconnect)) }

func (v5) writeSubscribe(w io.Writer, id uint16, s Subscription) error {
	const retainedIfNew, retainedNever = 1, 2
	options := packets.SubOptions{QoS: s.QoS, RetainHandling: retainedIfNew}
	if s.SkipRetained {
		options.RetainHandling = retainedNever
	}
	request := packets.Subscribe{PacketID: id}
	for _, options.Topic = range s.Filters {
		request.Subscriptions = append(request.Subscriptions, options)
	}
	_, err := request.WriteTo(w)
	return err
}

func (v5) writeUnsubscribe(w io.Writer, id uint16, filter string) error {
	_, err := (&packets.Unsubscribe{PacketID: id, Topics: []string{filter}}).WriteTo(w)
	return err
}

func (v5) parseUnsuback(p Packet) (byte, error) {
	ack := packets.Unsuback{Properties: new(packets.Properties)}
	if err := unpack(p, &ack); err != nil || len(ack.Reasons) != 1 {
		return 0, errMalformed
	}
	return ack.Reasons[0], nil
}

func (v5) parseSuback(p Packet) ([]byte, error) {
	ack := packets.Suback{Properties: new(packets.Properties)}
	err := unpack(p, &ack)
	return ack.Reasons, err
}

var noProperties = []byte{0}

func (v5) packProperties(p *packets.Properties) ([]byte, error) {
	if p == nil {
		return noProperties, nil
	}
	packed, err := p.Pack(packets.PUBLISH)
	return append(binary.AppendUvarint(nil, uint64(len(packed))), packed...), err
}

func (v5) cutProperties(body []byte) (*packets.Properties, []byte, error) {
	size, n := binary.Uvarint(body)
	if n <= 0 || size > uint64(len(body)-n) {
		return nil, nil, errMalformed
	}
	section, payload := body[:n+int(size)], body[n+int(size):]
	if size == 0 {
		return nil, payload, nil
	}
	p := new(packets.Properties)
	return p, payload, malformed(p.Unpack(bytes.NewBuffer(section), packets.PUBLISH))
}

// ackReason returns the reason code of a PUBACK, PUBREC or PUBCOMP, and an error if it is a
// refusal. On MQTT 3.1.1 there is none, which means success.
func ackReason(p Packet) (code byte, err error) {
	if len(p.Body) < 3 {
		return 0, nil
	}
	if code = p.Body[2]; code < failure {
		return code, nil
	}
	ack := packets.Puback{Properties: new(packets.Properties)}
	_ = unpack(p, &ack) // only for the broker's explanation, if it gives one
	return code, refusalOf(p.Kind(), code, ack.Properties)
}

// disconnectError returns the error that a DISCONNECT from the broker stands for.
func disconnectError(p Packet) error {
	disconnect := packets.Disconnect{Properties: new(packets.Properties)}
	_ = unpack(p, &disconnect) // the code and the properties are both optional
	if disconnect.ReasonCode == packets.DisconnectSessionTakenOver {
		return ErrTakenOver
	}
	return fmt.Errorf("the broker ended the connection: %w", refusalOf(packets.DISCONNECT, disconnect.ReasonCode, disconnect.Properties))
}

func unpack(p Packet, into packets.Packet) error {
	return malformed(into.Unpack(bytes.NewBuffer(p.Body)))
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
