package testenv

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Fate is what a proxy does with a Kafka request.
type Fate int

// The fates of a request. Each but the first also closes the client's connection.
const (
	Forwarded   Fate = iota
	RequestLost      // the broker never sees it
	AnswerLost       // the broker carries it out, and the client never hears so
)

// StartKafkaProxy is [StartProxy] to a Kafka listener without TLS. It asks fate about each request.
func StartKafkaProxy(target string, fate func(kmsg.Key) Fate) (*Proxy, error) {
	return startProxy(target, func(broker, client net.Conn) {
		for requests := bufio.NewReader(client); ; {
			head, err := requests.Peek(6) // the size of the rest, and the key
			if err != nil {
				return
			}
			request := make([]byte, 4+binary.BigEndian.Uint32(head))
			key := kmsg.Key(binary.BigEndian.Uint16(head[4:]))
			if _, err := io.ReadFull(requests, request); err != nil {
				return
			}
			decided := fate(key)
			if decided != Forwarded {
				_ = client.Close()
			}
			if decided != RequestLost {
				_, err = broker.Write(request)
			}
			if decided != Forwarded || err != nil {
				return
			}
		}
	})
}
