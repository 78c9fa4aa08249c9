package mqtt

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/eclipse/paho.golang/packets"
)

// This file has what the two versions of the protocol share: the framing, and the packets
// that come with every message. Those are read and written in place, where Paho would
// allocate a dozen times for each.

const (
	maxBody   = 1<<28 - 1
	maxPacket = maxBody + 5

	flagRetain    = 1
	flagDuplicate = 8

	// failure is the lowest reason code that is an error.
	failure = 0x80
)

var pingPacket = []byte{packets.PINGREQ << 4, 0}

// dialect is what differs between the versions of the protocol.
type dialect interface {
	connect(w io.Writer, srv *server, h hello) error
	connack(p packet) (terms, error)
	disconnect() []byte
	subscribe(w io.Writer, s *Subscription) error
	// suback returns the granted QoS, or a failure, for each filter.
	suback(p packet) ([]byte, error)
	// properties returns a PUBLISH's property section, with its length.
	properties(m *Message) ([]byte, error)
	// takeProperties fills in m from the section at the start of body, and returns the rest.
	takeProperties(m *Message, body []byte) ([]byte, error)
}

var dialects = map[Version]dialect{V5: v5{}, V311: v311{}}

// packet is one packet as it was read.
type packet struct {
	head byte // the type and the flags
	body []byte
}

func (p packet) kind() byte { return p.head >> 4 }

// id returns the identifier of an acknowledgement.
func (p packet) id() (uint16, error) {
	if len(p.body) < 2 {
		return 0, errMalformed
	}
	return binary.BigEndian.Uint16(p.body), nil
}

func (p packet) unexpected() error {
	return fmt.Errorf("the broker sent an unexpected packet of type %d", p.kind())
}

// readPacket reads a packet of at most limit bytes after its header.
func readPacket(r *bufio.Reader, limit uint64) (p packet, err error) {
	if p.head, err = r.ReadByte(); err != nil {
		return p, err
	}
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return p, err
	}
	if size > limit {
		return p, errMalformed
	}
	p.body = make([]byte, size)
	_, err = io.ReadFull(r, p.body)
	return p, err
}

// ackPacket returns a PUBACK, PUBREC, PUBREL or PUBCOMP that reports success.
func ackPacket(kind byte, id uint16) [4]byte {
	head := kind << 4
	if kind == packets.PUBREL {
		head |= 2
	}
	return [4]byte{head, 2, byte(id >> 8), byte(id)}
}

// parsePublish fills in m, whose bytes are those of p, and returns the packet's identifier.
// If m already has the right topic, that string is kept.
func parsePublish(d dialect, p packet, m *Message) (id uint16, err error) {
	level := p.head >> 1 & 3
	if level == 3 || len(p.body) < 2 {
		return 0, errMalformed
	}
	size, rest := int(binary.BigEndian.Uint16(p.body)), p.body[2:]
	if size > len(rest) || level > 0 && size+2 > len(rest) {
		return 0, errMalformed
	}
	if string(rest[:size]) != m.Topic {
		m.Topic = string(rest[:size])
	}
	rest, m.QoS = rest[size:], AtMostOnce
	if level > 0 {
		id, rest, m.QoS = binary.BigEndian.Uint16(rest), rest[2:], QoS(level)
	}
	m.Retain, m.Duplicate = p.head&flagRetain != 0, p.head&flagDuplicate != 0
	m.Payload, err = d.takeProperties(m, rest)
	return id, err
}

// publication is an encoded PUBLISH that has yet to be given its identifier.
type publication struct {
	bytes     []byte
	idAt      int
	payloadAt int
}

func (p publication) payload() []byte { return p.bytes[p.payloadAt:] }
func (p publication) flags() byte     { return p.bytes[0] & 0x0F }
func (p publication) level() byte     { return p.bytes[0] >> 1 & 3 }
func (p publication) retained() bool  { return p.bytes[0]&flagRetain != 0 }

func (p publication) withID(id uint16) []byte {
	binary.BigEndian.PutUint16(p.bytes[p.idAt:], id)
	return p.bytes
}

// encodePublish checks and encodes m. The result shares nothing with it.
func encodePublish(d dialect, m *Message) (publication, error) {
	if err := checkTopic(m.Topic); err != nil {
		return publication{}, fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	if !m.QoS.valid() {
		return publication{}, fmt.Errorf("%w: %w", ErrInvalidMessage, refuse(qos, "there is no QoS %d", m.QoS))
	}
	properties, err := d.properties(m)
	if err != nil {
		return publication{}, err
	}
	size := 2 + len(m.Topic) + 2 + len(properties) + len(m.Payload)
	if size > maxBody {
		return publication{}, fmt.Errorf("%w: it takes %d bytes, and MQTT allows %d", ErrTooLarge, size, maxBody)
	}
	head := packets.PUBLISH<<4 | max(m.QoS.level(), 1)<<1
	if m.Retain {
		head |= flagRetain
	}
	b := append(slices.Grow([]byte(nil), 5+size), head)
	b = binary.AppendUvarint(b, uint64(size))
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(m.Topic))), m.Topic...)
	idAt := len(b)
	b = append(append(append(b, 0, 0), properties...), m.Payload...)
	return publication{bytes: b, idAt: idAt, payloadAt: len(b) - len(m.Payload)}, nil
}
