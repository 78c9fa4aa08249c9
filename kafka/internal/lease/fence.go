package lease

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/aloestream/aloe/kafka/internal/cluster"
	"github.com/aloestream/aloe/stream/broker"
)

// ErrRecalled is no verdict on its record, so a stream that still owns the element sends it again.
var ErrRecalled = fmt.Errorf("%w: a consumer that uses this sender gave up a partition", broker.ErrSharedRefusal)

// Fence keeps a sender from writing while a [Lease] of its streams has lapsed. franz-go does not ask
// before each write, so the fence sits in the connections, and franz-go retries as it would after
// any broken connection. franz-go cannot take back single records, so a recall fails all that it
// holds.
type Fence struct {
	Abort func() // fails the client's records, and returns when it has none

	leases    sync.Map // of *lease
	recalls   atomic.Int64
	recalling atomic.Int64
}

// RecallCount returns how many recalls there have been.
func (f *Fence) RecallCount() int64 { return f.recalls.Load() }

// InRecall reports whether a recall is failing the client's records now.
func (f *Fence) InRecall() bool { return f.recalling.Load() > 0 }

// attach reports whether l is new to the fence.
func (f *Fence) attach(l *Lease) bool {
	_, known := f.leases.LoadOrStore(l, nil)
	return !known
}

func (f *Fence) detach(l *Lease) { f.leases.Delete(l) }

func (f *Fence) recall() {
	f.recalling.Add(1)
	f.recalls.Add(1)
	go func() {
		defer f.recalling.Add(-1)
		f.Abort()
	}()
}

// open reports whether records may be written now.
func (f *Fence) open() bool {
	for l := range f.leases.Range {
		if !l.(*Lease).holds() {
			return false
		}
	}
	return f.recalling.Load() == 0
}

// Options returns those that make a client with the given ones dial through the fence.
func (f *Fence) Options(common []kgo.Opt) ([]kgo.Opt, error) {
	plain, err := cluster.NewClient(common) // only a client knows its dialer, TLS included
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	dial := plain.OptValue(kgo.Dialer).(cluster.Dialer)
	return []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(cluster.WrapConns(dial, func(conn net.Conn) net.Conn { return fencedConn{conn, f} }))}, nil
}

type fencedConn struct {
	net.Conn
	fence *Fence
}

func (c fencedConn) Write(request []byte) (int, error) {
	if cluster.IsProduce(request) && !c.fence.open() {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(request)
}
