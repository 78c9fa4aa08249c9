package mqtt

import (
	"bytes"
	"io"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

// v311 is MQTT 3.1.1.
type v311 struct{}

func (v311) connect(w io.Writer, srv *server, h hello) error {
	return (&packets.ConnectPacket{
		FixedHeader:  packets.FixedHeader{MessageType: packets.Connect},
		ProtocolName: "MQTT", ProtocolVersion: byte(V311),
		ClientIdentifier: h.clientID, CleanSession: h.sessionExpiry == 0, Keepalive: uint16(seconds(srv.KeepAlive)),
		UsernameFlag: srv.Username != "", Username: srv.Username,
		PasswordFlag: srv.Password != "", Password: []byte(srv.Password),
	}).Write(w)
}

func (v311) connack(p packet) (terms, error) {
	var ack packets.ConnackPacket
	if err := ack.Unpack(bytes.NewReader(p.body)); err != nil {
		return terms{}, malformed(err)
	}
	if ack.ReturnCode != packets.Accepted {
		return terms{}, turnedAway(refusalOf311(ack.ReturnCode))
	}
	return defaultTerms(ack.SessionPresent), nil
}

func (v311) disconnect() []byte { return []byte{packets.Disconnect << 4, 0} }

func (v311) subscribe(w io.Writer, s *Subscription) error {
	return (&packets.SubscribePacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Subscribe, Qos: 1},
		MessageID:   1, Topics: s.Filters, Qoss: bytes.Repeat([]byte{s.QoS.level()}, len(s.Filters)),
	}).Write(w)
}

func (v311) suback(p packet) ([]byte, error) {
	var ack packets.SubackPacket
	err := ack.Unpack(bytes.NewReader(p.body))
	return ack.ReturnCodes, malformed(err)
}

func (v311) properties(*Message) ([]byte, error) { return nil, nil }

func (v311) takeProperties(_ *Message, body []byte) ([]byte, error) { return body, nil }
