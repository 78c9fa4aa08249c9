package testenv

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy forwards TCP connections to one address, and breaks them on demand.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup
	// send copies what a client sends to the target.
	send func(target, client net.Conn)

	mu       sync.Mutex
	refusing bool
	accepted int
	clients  map[net.Conn]context.CancelFunc
}

// StartProxy starts a proxy to target on a free port. The caller must close it.
func StartProxy(target string) (*Proxy, error) { return startProxy(target, copyAll) }

func copyAll(to, from net.Conn) { _, _ = io.Copy(to, from) }

func startProxy(target string, send func(target, client net.Conn)) (*Proxy, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, send: send, clients: map[net.Conn]context.CancelFunc{}}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.admit(client)
		}
	})
	return p, nil
}

// NewProxy is [StartProxy] for a test, which closes the proxy when it ends.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := StartProxy(target)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// Addr returns the host:port for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Accepted returns how many connections clients have made, refused ones included.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Cut closes every open connection. Clients may connect again at once.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for client, cancel := range p.clients {
		_ = client.Close()
		cancel()
	}
}

// Refuse cuts every open connection, and closes new ones unanswered until [Proxy.Heal].
func (p *Proxy) Refuse() {
	p.setRefusing(true)
	p.Cut()
}

// Heal lets new connections through again.
func (p *Proxy) Heal() { p.setRefusing(false) }

// Close stops the proxy and waits for its goroutines.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Refuse()
	p.running.Wait()
}

func (p *Proxy) setRefusing(refusing bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = refusing
}

func (p *Proxy) admit(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted++
	if p.refusing {
		_ = client.Close()
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.clients[client] = cancel
	p.running.Go(func() {
		p.forward(ctx, client)
		cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.clients, client)
	})
}

// forward copies both ways until both directions have ended or ctx is cancelled.
func (p *Proxy) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	upstream, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer upstream.Close()
	defer context.AfterFunc(ctx, func() { _ = upstream.Close() })()
	var copying sync.WaitGroup
	pipe := func(to, from net.Conn, copyBytes func(to, from net.Conn)) {
		copying.Go(func() {
			copyBytes(to, from)
			_ = to.(*net.TCPConn).CloseWrite() // what is still on its way back is delivered
		})
	}
	pipe(upstream, client, p.send)
	pipe(client, upstream, copyAll)
	copying.Wait()
}
