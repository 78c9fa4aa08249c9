package session

import (
	"bytes"
	"io"

	packets5 "github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

// v311 is MQTT 3.1.1.
type v311 struct{}

func (v311) writeConnect(w io.Writer, as Login, keepAlive uint16, options ConnectOptions) error {
	request := packets.ConnectPacket{
		FixedHeader:  packets.FixedHeader{MessageType: packets.Connect},
		ProtocolName: "MQTT", ProtocolVersion: 4,
		ClientIdentifier: options.ClientID, CleanSession: options.SessionExpiry == 0, Keepalive: keepAlive,
		UsernameFlag: as.Username != "", Username: as.Username,
		PasswordFlag: as.Password != "", Password: []byte(as.Password),
	}
	if will := options.Will; will != nil {
		request.WillFlag, request.WillTopic, request.WillMessage = true, will.Topic, will.Payload
		request.WillQos, request.WillRetain = will.QoS, will.Retain
	}
	return request.Write(w)
}

func (v311) parseConnack(p Packet) (connack, error) {
	var ack packets.ConnackPacket
	if err := ack.Unpack(bytes.NewReader(p.Body)); err != nil {
		return connack{}, malformed(err)
	}
	if ack.ReturnCode != packets.Accepted {
		return connack{}, connectionRefused(refusalOf311(ack.ReturnCode))
	}
	return defaultConnack(ack.SessionPresent), nil
}

func (v311) disconnect() []byte {
	var b bytes.Buffer
	_ = packets.NewControlPacket(packets.Disconnect).Write(&b) // A buffer does not fail.
	return b.Bytes()
}

func (v311) writeSubscribe(w io.Writer, id uint16, s Subscription) error {
	return (&packets.SubscribePacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Subscribe, Qos: 1},
		MessageID:   id, Topics: s.Filters, Qoss: bytes.Repeat([]byte{s.QoS}, len(s.Filters)),
	}).Write(w)
}

func (v311) writeUnsubscribe(w io.Writer, id uint16, filter string) error {
	return (&packets.UnsubscribePacket{
		FixedHeader: packets.FixedHeader{MessageType: packets.Unsubscribe, Qos: 1}, MessageID: id, Topics: []string{filter},
	}).Write(w)
}

func (v311) parseUnsuback(Packet) (byte, error) { return 0, nil }

func (v311) parseSuback(p Packet) ([]byte, error) {
	var ack packets.SubackPacket
	err := ack.Unpack(bytes.NewReader(p.Body))
	return ack.ReturnCodes, malformed(err)
}

func (v311) packProperties(*packets5.Properties) ([]byte, error) { return nil, nil }

func (v311) cutProperties(body []byte) (*packets5.Properties, []byte, error) { return nil, body, nil }
