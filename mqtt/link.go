package mqtt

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
)

// farewell bounds the wait for the broker to hang up after a DISCONNECT.
const farewell = 5 * time.Second

var errHungUp = errors.New("the broker closed the connection")

// link is one connection to a broker, with a goroutine that reads and one that writes.
// Whatever is sent while a write is under way goes out together in the next.
type link struct {
	socket    net.Conn
	stream    io.ReadWriter // the socket, or the TLS or WebSocket over it
	in        *bufio.Reader
	goodbye   []byte // the DISCONNECT
	asked     bool   // a CONNECT has been sent, and not refused
	terms     terms
	keepAlive time.Duration // 0 during the handshake

	alive    context.Context // its cause is why the link ended
	end      context.CancelCauseFunc
	running  sync.WaitGroup
	wake     signal
	received atomic.Int64 // bytes
	cut      bool         // a write failed; the writer's, until it has ended

	mu      sync.Mutex // taken last
	pending []byte
	closing bool
}

func newLink(socket net.Conn, goodbye []byte) *link {
	l := &link{socket: socket, goodbye: goodbye, wake: newSignal()}
	l.alive, l.end = context.WithCancelCause(context.Background())
	return l
}

// start passes the broker's packets to handle, whose error ends the link. While handle
// blocks, the pings go on and the broker's silence is not held against it.
func (l *link) start(handle func(packet) error) {
	l.running.Go(func() { l.fail(l.readAll(handle)) })
	l.running.Go(func() {
		if err := l.writeAll(); err != nil {
			// The broker may have said why before it hung up, so let the reader get that far.
			await(l.alive, nil, firstBackoff)
			l.fail(err)
		}
	})
}

func (l *link) readAll(handle func(packet) error) error {
	for {
		p, err := readPacket(l.in, maxBody)
		switch {
		case err != nil:
		case p.kind() == packets.DISCONNECT:
			err = dismissal(p)
		case p.kind() != packets.PINGRESP:
			err = handle(p)
		}
		if err != nil {
			return err
		}
	}
}

// Read fills the read buffer. Pings are answered, so a live broker is never silent for long.
func (l *link) Read(b []byte) (int, error) {
	if l.keepAlive > 0 {
		_ = l.socket.SetReadDeadline(l.deadline())
	}
	n, err := l.stream.Read(b)
	l.received.Add(int64(n))
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("%w of %v", errSilent, l.keepAlive)
	case errors.Is(err, io.EOF):
		err = errHungUp
	}
	return n, err
}

func (l *link) deadline() time.Time { return time.Now().Add(l.keepAlive * 3 / 2) }

// send queues whole packets. It does not block, and does nothing once the link is closing.
func (l *link) send(packets []byte) {
	l.mu.Lock()
	first := len(l.pending) == 0
	if !l.closing {
		l.pending = append(l.pending, packets...)
	}
	l.mu.Unlock()
	if first {
		l.wake.raise()
	}
}

func (l *link) ack(kind byte, id uint16) {
	p := ackPacket(kind, id)
	l.send(p[:])
}

func (l *link) writeAll() error {
	pings := time.NewTicker(l.keepAlive / 2)
	defer pings.Stop()
	var batch []byte
	for {
		select {
		case <-l.alive.Done():
			return nil
		case <-pings.C:
			l.send(pingPacket)
		case <-l.wake:
		}
		if cap(batch) > 16*bufferSize {
			batch = nil
		}
		l.mu.Lock()
		batch, l.pending = l.pending, batch[:0]
		last := l.closing
		l.mu.Unlock()
		for piece := range slices.Chunk(batch, bufferSize) {
			_ = l.socket.SetWriteDeadline(l.deadline())
			if _, err := l.stream.Write(piece); err != nil {
				l.cut = !last || len(batch) > len(l.goodbye)
				return err
			}
		}
		if last {
			if half, ok := l.stream.(interface{ CloseWrite() error }); ok {
				_ = half.CloseWrite()
			}
			return nil
		}
	}
}

// fail ends the link because of err, unless it has ended already.
func (l *link) fail(err error) {
	l.end(err)
	_ = l.socket.Close()
}

// wait returns why the link ended, once its goroutines have.
func (l *link) wait() error {
	<-l.alive.Done()
	l.running.Wait()
	return context.Cause(l.alive)
}

// close writes what is queued and a DISCONNECT, and reads on until the broker hangs up:
// closing a socket that has unread data resets it, and the broker could lose the last acks.
// It returns an error if something before the DISCONNECT was not written.
func (l *link) close() error {
	l.mu.Lock()
	l.pending, l.closing = append(l.pending, l.goodbye...), true
	l.mu.Unlock()
	l.wake.raise()
	await(l.alive, nil, farewell)
	l.fail(os.ErrDeadlineExceeded)
	if err := l.wait(); l.cut || len(l.pending) > len(l.goodbye) {
		return err
	}
	return nil
}

// signal wakes one goroutine, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
