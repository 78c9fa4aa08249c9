package session

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/broker"
)

const (
	// disconnectTimeout bounds the wait for the broker to hang up after a DISCONNECT.
	disconnectTimeout = 5 * time.Second
	// lastReadTimeout is how long the reader may go on after a write has failed.
	lastReadTimeout = 100 * time.Millisecond
)

var errHungUp = errors.New("the broker closed the connection")

// Conn is one connection to a broker, with a goroutine that reads and one that writes.
// Whatever is sent while a write is under way goes out together in the next.
type Conn struct {
	Address string // of the server, as host:port

	socket       net.Conn
	stream       io.ReadWriter // the socket, or the TLS or WebSocket over it
	in           *bufio.Reader
	disconnect   []byte // the DISCONNECT
	connectSent  bool   // a CONNECT has been sent, and not refused
	persistent   bool   // the session outlasts the connection
	connack      connack
	keepAlive    time.Duration   // 0 during the handshake
	onDisconnect func(why error) // is called with the broker's DISCONNECT
	granted      map[uint16]bool // the SUBSCRIBE packets that were granted; only the reader uses it

	Alive       context.Context // its cause is why the connection ended
	end         context.CancelCauseFunc
	running     sync.WaitGroup
	wake        broker.Signal
	received    atomic.Int64 // bytes
	writeFailed bool         // more than a DISCONNECT was lost; read only after the writer has ended

	mu        sync.Mutex // guards the fields below
	unwritten []byte
	closing   bool
}

func newConn(socket net.Conn, address string, disconnect []byte) *Conn {
	c := &Conn{Address: address, socket: socket, granted: map[uint16]bool{}, disconnect: disconnect, wake: broker.NewSignal()}
	c.Alive, c.end = context.WithCancelCause(context.Background())
	return c
}

// SessionPresent reports whether the broker has resumed a session.
func (c *Conn) SessionPresent() bool { return c.connack.sessionPresent }

// SessionExpiry returns how long the broker says that it keeps the session, if that is less than asked.
func (c *Conn) SessionExpiry(asked time.Duration) (granted time.Duration, shortened bool) {
	seconds := valueOr(c.connack.sessionExpiry, Seconds(asked))
	return time.Duration(seconds) * time.Second, seconds < Seconds(asked)
}

// Start passes the broker's packets to handle, whose error ends the connection. While handle
// blocks, the pings go on and the broker's silence is not held against it.
func (c *Conn) Start(handle func(Packet) error) {
	c.running.Go(func() { c.fail(c.readAll(handle)) })
	c.running.Go(func() {
		if err := c.writeAll(); err != nil {
			// The broker may have said why before it hung up, so let the reader get that far.
			broker.Sleep(c.Alive.Done(), lastReadTimeout)
			c.fail(err)
		}
	})
}

func (c *Conn) readAll(handle func(Packet) error) error {
	for {
		p, err := ReadPacket(c.in, maxBody)
		switch {
		case err != nil:
		case p.Kind() == packets.DISCONNECT:
			err = disconnectError(p)
			c.onDisconnect(err)
		case p.Kind() != packets.PINGRESP:
			err = handle(p)
		}
		if err != nil {
			return err
		}
	}
}

// Read fills the read buffer. Pings are answered, so a live broker is never silent for long.
func (c *Conn) Read(b []byte) (int, error) {
	if c.keepAlive > 0 {
		_ = c.socket.SetReadDeadline(c.deadline())
	}
	n, err := c.stream.Read(b)
	c.received.Add(int64(n))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("%w of %v", errSilent, c.keepAlive)
	case errors.Is(err, io.EOF):
		err = errHungUp
	}
	return n, err
}

func (c *Conn) deadline() time.Time { return time.Now().Add(c.keepAlive * 3 / 2) }

// send queues whole packets. It does not block, and does nothing once the connection is closing.
func (c *Conn) send(packets []byte) {
	c.mu.Lock()
	first := len(c.unwritten) == 0
	if !c.closing {
		c.unwritten = append(c.unwritten, packets...)
	}
	c.mu.Unlock()
	if first {
		c.wake.Raise()
	}
}

// Ack queues a PUBACK, PUBREC, PUBREL or PUBCOMP. It does not block.
func (c *Conn) Ack(kind byte, id uint16) {
	p := ackPacket(kind, id)
	c.send(p[:])
}

func (c *Conn) writeAll() error {
	pings := time.NewTicker(c.keepAlive / 2)
	defer pings.Stop()
	var batch []byte
	for {
		select {
		case <-c.Alive.Done():
			return nil
		case <-pings.C:
			c.send(pingPacket)
		case <-c.wake:
		}
		if cap(batch) > 16*bufferSize {
			batch = nil
		}
		c.mu.Lock()
		batch, c.unwritten = c.unwritten, batch[:0]
		last := c.closing
		c.mu.Unlock()
		for piece := range slices.Chunk(batch, bufferSize) {
			_ = c.socket.SetWriteDeadline(c.deadline())
			if _, err := c.stream.Write(piece); err != nil {
				c.writeFailed = !last || len(batch) > len(c.disconnect)
				return err
			}
		}
		if last {
			return nil
		}
	}
}

// fail ends the connection because of err, unless it has ended already.
func (c *Conn) fail(err error) {
	c.end(err)
	_ = c.socket.Close()
}

// Wait returns why the connection ended, once its goroutines have.
func (c *Conn) Wait() error {
	<-c.Alive.Done()
	c.running.Wait()
	return context.Cause(c.Alive)
}

// Close writes what is queued and a DISCONNECT, and reads on until the broker hangs up:
// closing a socket that has unread data resets it, and the broker could lose the last acks.
// It does not close its own half first, which makes Artemis drop the acks that it has not read.
// It returns an error if something before the DISCONNECT was not written.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.unwritten, c.closing = append(c.unwritten, c.disconnect...), true
	c.mu.Unlock()
	c.wake.Raise()
	broker.Sleep(c.Alive.Done(), disconnectTimeout)
	c.fail(os.ErrDeadlineExceeded)
	if err := c.Wait(); c.writeFailed || len(c.unwritten) > len(c.disconnect) {
		return err
	}
	return nil
}
