package session

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/broker"
)

// Publish is the content of a PUBLISH packet.
type Publish struct {
	ID                uint16 // 0 at QoS 0, and in a message that is to be sent
	QoS               byte
	Retain, Duplicate bool
	Topic             string
	Properties        *packets.Properties // nil if there are none, as always on MQTT 3.1.1
	Payload           []byte
}

// ParsePublish returns the content of p, which shares its bytes. If the topic is lastTopic,
// that string is used again, which saves most messages an allocation.
func (srv *Server) ParsePublish(p Packet, lastTopic string) (m Publish, err error) {
	m = Publish{QoS: p.head >> 1 & 3, Retain: p.head&flagRetain != 0, Duplicate: p.head&flagDuplicate != 0, Topic: lastTopic}
	if m.QoS == 3 || len(p.Body) < 2 {
		return m, errMalformed
	}
	size, rest := int(binary.BigEndian.Uint16(p.Body)), p.Body[2:]
	if size > len(rest) || m.QoS > 0 && size+2 > len(rest) {
		return m, errMalformed
	}
	if string(rest[:size]) != m.Topic {
		m.Topic = string(rest[:size])
	}
	if rest = rest[size:]; m.QoS > 0 {
		m.ID, rest = binary.BigEndian.Uint16(rest), rest[2:]
	}
	m.Properties, m.Payload, err = srv.dialect().cutProperties(rest)
	return m, err
}

// Encoded is a PUBLISH packet that has yet to be given its identifier.
type Encoded struct {
	bytes     []byte
	idAt      int
	payloadAt int
}

func (e Encoded) payload() []byte { return e.bytes[e.payloadAt:] }
func (e Encoded) flags() byte     { return e.bytes[0] & 0x0F }
func (e Encoded) level() byte     { return e.bytes[0] >> 1 & 3 }
func (e Encoded) retained() bool  { return e.bytes[0]&flagRetain != 0 }

// WithID returns the whole packet.
func (e Encoded) WithID(id uint16) []byte {
	binary.BigEndian.PutUint16(e.bytes[e.idAt:], id)
	return e.bytes
}

// Encode encodes a message with a valid topic and a QoS of 1 or 2. The result shares nothing with it.
func (srv *Server) Encode(m Publish) (Encoded, error) {
	properties, err := srv.dialect().packProperties(m.Properties)
	if err != nil {
		return Encoded{}, err
	}
	size := 2 + len(m.Topic) + 2 + len(properties) + len(m.Payload)
	if size > maxBody {
		return Encoded{}, fmt.Errorf("%w: it takes %d bytes, and MQTT allows %d", broker.ErrTooLarge, size, maxBody)
	}
	head := packets.PUBLISH<<4 | m.QoS<<1
	if m.Retain {
		head |= flagRetain
	}
	b := append(slices.Grow([]byte(nil), 5+size), head)
	b = binary.AppendUvarint(b, uint64(size))
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(m.Topic))), m.Topic...)
	idAt := len(b)
	b = append(append(append(b, 0, 0), properties...), m.Payload...)
	return Encoded{bytes: b, idAt: idAt, payloadAt: len(b) - len(m.Payload)}, nil
}
