package mqtt

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"golang.org/x/net/websocket"
)

const (
	bufferSize = 64 << 10
	maxConnack = 1 << 20
)

// hello is what a client asks of the broker.
type hello struct {
	clientID       string
	sessionExpiry  uint32 // in seconds; 0 is a clean session that ends with the connection
	receiveMaximum uint16
	unanswered     func() // if set, is called when an attempt fails that the broker may have accepted
}

// terms are the broker's answer.
type terms struct {
	sessionPresent bool
	sendMaximum    int
	maxPacket      int
	maxLevel       byte
	retains        bool
	keepAlive      time.Duration // 0 if the client's stands
	sessionExpiry  *uint32       // nil if the client's stands
}

func defaultTerms(sessionPresent bool) terms {
	return terms{sessionPresent: sessionPresent, sendMaximum: math.MaxUint16, maxPacket: maxPacket, maxLevel: 2, retains: true}
}

func turnedAway(why error) error { return fmt.Errorf("the broker refused the connection: %w", why) }

// connect returns a link that the broker has accepted. The caller must start it.
func (srv *server) connect(ctx context.Context, h hello) (*link, error) {
	attempt, cancel := context.WithTimeout(ctx, srv.ConnectTimeout)
	defer cancel()
	l, err := srv.open(attempt, h)
	switch {
	case err == nil:
		return l, nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case attempt.Err() != nil:
		err = fmt.Errorf("no answer within %v", srv.ConnectTimeout)
	}
	return nil, fmt.Errorf("mqtt: connect to %s: %w", srv.address, err)
}

func (srv *server) open(ctx context.Context, h hello) (*link, error) {
	socket, err := srv.Dial(ctx, "tcp", srv.address)
	if err != nil {
		return nil, err
	}
	l := newLink(socket, srv.dialect.disconnect())
	keep := context.AfterFunc(ctx, func() { l.fail(ctx.Err()) })
	if l.stream, err = srv.wrap(ctx, socket); err == nil {
		err = srv.greet(l, h)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		l.fail(err)
		if l.asked && h.unanswered != nil {
			h.unanswered()
		}
		return nil, err
	}
	return l, nil
}

// wrap puts the scheme's TLS and WebSocket over the socket.
func (srv *server) wrap(ctx context.Context, conn net.Conn) (io.ReadWriter, error) {
	if srv.scheme.tls {
		config, err := srv.TLS.load(srv.url.Hostname())
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS: %w", err)
		}
		conn = secure
	}
	if !srv.scheme.websocket {
		return conn, nil
	}
	origin := *srv.url
	origin.Scheme, origin.Path, origin.RawQuery = "http"+srv.url.Scheme[len("ws"):], "", ""
	ws, err := websocket.NewClient(&websocket.Config{
		Location: srv.url, Origin: &origin, Protocol: []string{"mqtt"}, Version: websocket.ProtocolVersionHybi13,
	}, conn)
	if err != nil {
		return nil, fmt.Errorf("WebSocket: %w", err)
	}
	ws.PayloadType = websocket.BinaryFrame
	return ws, nil
}

func (srv *server) greet(l *link, h hello) error {
	var request bytes.Buffer
	if err := srv.dialect.connect(&request, srv, h); err != nil {
		return err
	}
	l.asked = true
	if _, err := request.WriteTo(l.stream); err != nil {
		return err
	}
	l.in = bufio.NewReaderSize(l, bufferSize)
	head, err := l.in.Peek(1)
	if err != nil {
		return fmt.Errorf("%w; check the port, whether it needs TLS, and Config.Version", err)
	}
	if head[0] != packets.CONNACK<<4 {
		return errors.New("the answer is not MQTT; check the URL's scheme and port")
	}
	answer, err := readPacket(l.in, maxConnack)
	if err != nil {
		return err
	}
	if l.terms, err = srv.dialect.connack(answer); err != nil {
		l.asked = false
		return err
	}
	l.keepAlive = cmp.Or(l.terms.keepAlive, time.Duration(seconds(srv.KeepAlive))*time.Second)
	return nil
}

const (
	firstBackoff = 100 * time.Millisecond
	// longestBackoff is short enough that work resumes within 10 s of an outage's end, even
	// if a hold first waits 4 s for its next probe.
	longestBackoff = 3 * time.Second
	// stableAfter is how long a connection must last for the backoff to start over.
	stableAfter = 10 * time.Second
)

// backoff spaces out connections. The zero backoff starts from the shortest wait.
type backoff struct{ last time.Duration }

// next returns the next wait: twice the last, less up to a fifth of jitter.
func (b *backoff) next() time.Duration {
	b.last = min(max(2*b.last, firstBackoff), longestBackoff)
	return b.last - rand.N(b.last/5)
}

// await waits for done, for at most d. It reports false if ctx ended first.
func await(ctx context.Context, done <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
