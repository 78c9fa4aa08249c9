package session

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
	"net"
	"net/url"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"golang.org/x/net/websocket"

	"github.com/aloestream/aloe/stream/broker"
)

const (
	bufferSize = 64 << 10
	maxConnack = 1 << 20
)

// Server is how to reach a broker: an mqtt.Config that has been checked and given its defaults.
type Server struct {
	URL               *url.URL // without its credentials
	Address           string   // host:port
	Secure, WebSocket bool
	TLS               broker.TLS
	Dial              func(ctx context.Context, network, address string) (net.Conn, error)

	V311                                   bool
	ClientID, SenderID, Username, Password string
	Anonymous                              bool // there is no login that the broker could name a client after
	KeepAlive, ConnectTimeout, SendTimeout time.Duration
}

func (srv *Server) dialect() dialect {
	if srv.V311 {
		return v311{}
	}
	return v5{}
}

// ConnectOptions is what a client asks for in its CONNECT.
type ConnectOptions struct {
	ClientID       string
	SessionExpiry  uint32 // in seconds; 0 is a clean session that ends with the connection
	ReceiveMaximum uint16
	OnUnanswered   func() // if set, is called when an attempt fails that the broker may have accepted
}

// connack is the broker's answer to a CONNECT, with the limits that it sets.
type connack struct {
	sessionPresent bool
	sendMaximum    int
	maxPacket      int
	maxLevel       byte
	retains        bool
	keepAlive      time.Duration // 0 if the broker accepts the client's
	sessionExpiry  *uint32       // nil if the broker accepts the client's
}

func defaultConnack(sessionPresent bool) connack {
	return connack{sessionPresent: sessionPresent, sendMaximum: math.MaxUint16, maxPacket: maxPacket, maxLevel: 2, retains: true}
}

func connectionRefused(why error) error {
	return fmt.Errorf("the broker refused the connection: %w", why)
}

// Connect returns a connection that the broker has accepted. The caller must start it.
func (srv *Server) Connect(ctx context.Context, options ConnectOptions) (*Conn, error) {
	attempt, cancel := context.WithTimeout(ctx, srv.ConnectTimeout)
	defer cancel()
	c, err := srv.open(attempt, options)
	switch {
	case err == nil:
		return c, nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case attempt.Err() != nil:
		err = fmt.Errorf("no answer within %v", srv.ConnectTimeout)
	}
	return nil, fmt.Errorf("mqtt: connect to %s: %w", srv.Address, err)
}

func (srv *Server) open(ctx context.Context, options ConnectOptions) (*Conn, error) {
	socket, err := srv.Dial(ctx, "tcp", srv.Address)
	if err != nil {
		return nil, err
	}
	c := newConn(socket, srv.dialect().disconnect())
	keep := context.AfterFunc(ctx, func() { c.fail(ctx.Err()) })
	if c.stream, err = srv.wrap(ctx, socket); err == nil {
		err = srv.handshake(c, options)
	}
	if !keep() {
		err = ctx.Err()
	}
	if err != nil {
		c.fail(err)
		if c.connectSent && options.OnUnanswered != nil {
			options.OnUnanswered()
		}
		return nil, err
	}
	return c, nil
}

// wrap puts the scheme's TLS and WebSocket over the socket.
func (srv *Server) wrap(ctx context.Context, conn net.Conn) (io.ReadWriter, error) {
	if srv.Secure {
		config, err := srv.TLS.Load(srv.URL.Hostname())
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS: %w", err)
		}
		conn = secure
	}
	if !srv.WebSocket {
		return conn, nil
	}
	origin := *srv.URL
	origin.Scheme, origin.Path, origin.RawQuery = "http"+srv.URL.Scheme[len("ws"):], "", ""
	ws, err := websocket.NewClient(&websocket.Config{
		Location: srv.URL, Origin: &origin, Protocol: []string{"mqtt"}, Version: websocket.ProtocolVersionHybi13,
	}, conn)
	if err != nil {
		return nil, fmt.Errorf("WebSocket: %w", err)
	}
	ws.PayloadType = websocket.BinaryFrame
	return ws, nil
}

func (srv *Server) handshake(c *Conn, options ConnectOptions) error {
	var request bytes.Buffer
	if err := srv.dialect().writeConnect(&request, srv, options); err != nil {
		return err
	}
	c.connectSent = true
	if _, err := request.WriteTo(c.stream); err != nil {
		return err
	}
	c.in = bufio.NewReaderSize(c, bufferSize)
	head, err := c.in.Peek(1)
	if err != nil {
		return fmt.Errorf("%w; check the port, whether it needs TLS, and Config.Version", err)
	}
	if head[0] != packets.CONNACK<<4 {
		return errors.New("the answer is not MQTT; check the URL's scheme and port")
	}
	answer, err := ReadPacket(c.in, maxConnack)
	if err != nil {
		return err
	}
	if c.connack, err = srv.dialect().parseConnack(answer); err != nil {
		c.connectSent = false
		return err
	}
	c.persistent = options.SessionExpiry > 0
	c.keepAlive = cmp.Or(c.connack.keepAlive, time.Duration(Seconds(srv.KeepAlive))*time.Second)
	return nil
}

// Seconds rounds d up to whole seconds, as far as MQTT can count.
func Seconds(d time.Duration) uint32 {
	return uint32((min(d, math.MaxUint32*time.Second) + time.Second - 1) / time.Second)
}
