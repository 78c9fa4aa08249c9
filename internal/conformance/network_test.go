package conformance_test

import (
	"context"
	"net"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/aloestream/aloe/stream/brokertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func unchanged(payload []byte) ([]byte, error) { return payload, nil }

// network is the connections of one test to its broker.
type network struct{ subscribers, senders dialer }

func (n *network) describe(newTopic func() brokertest.Topic) brokertest.Broker {
	return brokertest.Broker{
		NewTopic: newTopic,
		SenderOutage: func() func() {
			n.senders.cut(true)
			return func() { n.senders.cut(false) }
		},
		CutConnections: func() {
			n.subscribers.cut(false)
			n.senders.cut(false)
		},
	}
}

// dialer makes connections that it can cut.
type dialer struct {
	mu   sync.Mutex
	open []net.Conn
	down bool
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		d.open = append(d.open, conn)
	}
	return conn, err
}

// cut closes the open connections. New ones are refused if stayDown is set.
func (d *dialer) cut(stayDown bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.open {
		_ = conn.Close()
	}
	d.open, d.down = nil, stayDown
}
