package cluster

import (
	"context"
	"encoding/binary"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Dialer is the value of kgo.Dialer.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// WrapConns returns a dialer that passes each connection of dial through wrap.
func WrapConns(dial Dialer, wrap func(net.Conn) net.Conn) Dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return wrap(conn), nil
	}
}

// IsProduce reports whether franz-go is writing a produce request. Each of its writes to a
// connection is one whole request, which begins with its size and its key.
func IsProduce(request []byte) bool {
	return len(request) >= 6 && kmsg.Key(binary.BigEndian.Uint16(request[4:])) == kmsg.Produce
}
