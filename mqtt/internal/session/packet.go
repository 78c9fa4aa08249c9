package session

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/eclipse/paho.golang/packets"
)

// The framing and the packets that come with every message are read and written by hand,
// because Paho would allocate a dozen times for each. Paho does the other packets.

const (
	maxBody   = 1<<28 - 1
	maxPacket = maxBody + 5

	flagRetain    = 1
	flagDuplicate = 8

	// failure is the lowest reason code that is an error.
	failure = 0x80
)

// pingPacket is the same in both versions.
var pingPacket = mustEncode(new(packets.Pingreq))

// mustEncode returns the bytes of a packet that has no content to be invalid.
func mustEncode(p io.WriterTo) []byte {
	var b bytes.Buffer
	if _, err := p.WriteTo(&b); err != nil {
		panic(err)
	}
	return b.Bytes()
}

// dialect is what differs between the versions of the protocol.
type dialect interface {
	writeConnect(w io.Writer, as Login, keepAlive uint16, options ConnectOptions) error
	parseConnack(p Packet) (connack, error)
	disconnect() []byte
	writeSubscribe(w io.Writer, id uint16, s Subscription) error
	writeUnsubscribe(w io.Writer, id uint16, filter string) error
	// parseUnsuback returns the reason code for the one filter.
	parseUnsuback(p Packet) (byte, error)
	// parseSuback returns the granted QoS, or a failure, for each filter.
	parseSuback(p Packet) ([]byte, error)
	// packProperties returns the property section of a PUBLISH, with its length.
	packProperties(p *packets.Properties) ([]byte, error)
	// cutProperties splits the rest of a PUBLISH into its properties, if any, and its payload.
	cutProperties(body []byte) (*packets.Properties, []byte, error)
}

// Packet is one packet as it was read.
type Packet struct {
	head byte // the type and the flags
	Body []byte
}

// Kind returns the type of the packet, such as packets.PUBLISH.
func (p Packet) Kind() byte { return p.head >> 4 }

// ID returns the identifier of an acknowledgement.
func (p Packet) ID() (uint16, error) {
	if len(p.Body) < 2 {
		return 0, errMalformed
	}
	return binary.BigEndian.Uint16(p.Body), nil
}

// Unexpected returns the error for a packet that the broker should not have sent.
func (p Packet) Unexpected() error {
	return fmt.Errorf("the broker sent an unexpected packet of type %d", p.Kind())
}

// ReadPacket reads a packet of at most limit bytes after its header.
func ReadPacket(r *bufio.Reader, limit uint64) (p Packet, err error) {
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
	p.Body = make([]byte, size)
	_, err = io.ReadFull(r, p.Body)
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
