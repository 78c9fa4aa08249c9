package session

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/broker"
)

const (
	bufferSize = 64 << 10
	maxConnack = 1 << 20
)

// ConnectOptions is what a client asks for in its CONNECT.
type ConnectOptions struct {
	ClientID       string
	SessionExpiry  uint32 // in seconds; 0 is a clean session that ends with the connection
	ReceiveMaximum uint16
	Will           *Will
	OnUnanswered   func() // if set, is called when an attempt fails that the broker may have accepted
}

// connack is the broker's answer to a CONNECT, with the limits that it sets.
type connack struct {
	sessionPresent    bool
	sendMaximum       int
	maxPacket         int
	maxLevel          byte
	retains           bool
	shares, wildcards bool          // it has such subscriptions
	keepAlive         time.Duration // 0 if the broker accepts the client's
	sessionExpiry     *uint32       // nil if the broker accepts the client's
	authData          []byte
}

func defaultConnack(sessionPresent bool) connack {
	return connack{
		sessionPresent: sessionPresent, sendMaximum: math.MaxUint16, maxPacket: maxPacket, maxLevel: 2,
		retains: true, shares: true, wildcards: true,
	}
}

func connectionRefused(why error) error {
	return fmt.Errorf("the broker refused the connection: %w", why)
}

// connectTo makes one attempt to connect.
func (srv *Server) connectTo(ctx context.Context, target Target, options ConnectOptions) (*Conn, error) {
	attempt, cancel := context.WithTimeout(ctx, srv.ConnectTimeout)
	defer cancel()
	as, err := srv.Login(attempt, target)
	if err != nil {
		return nil, fmt.Errorf("mqtt: get the credentials for %s: %w", target.Address, err)
	}
	c, err := srv.open(attempt, as, options)
	switch {
	case err == nil:
		c.onDisconnect = func(why error) { srv.noteReferral(target, why) }
		return c, nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case attempt.Err() != nil:
		err = fmt.Errorf("no answer within %v", srv.ConnectTimeout)
	}
	return nil, fmt.Errorf("mqtt: connect to %s: %w", as.Target.Address, err)
}

func (srv *Server) open(ctx context.Context, as Login, options ConnectOptions) (*Conn, error) {
	socket, err := srv.Dial(ctx, "tcp", as.Target.Address)
	if err != nil {
		return nil, err
	}
	c := newConn(socket, as.Target.Address, srv.dialect().disconnect())
	keep := context.AfterFunc(ctx, func() { c.fail(ctx.Err()) })
	if c.stream, err = srv.wrap(ctx, c, as); err == nil {
		err = srv.handshake(ctx, c, as, options)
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

func (srv *Server) handshake(ctx context.Context, c *Conn, as Login, options ConnectOptions) error {
	var request bytes.Buffer
	keepAlive := Seconds(srv.KeepAlive)
	if err := srv.dialect().writeConnect(&request, as, uint16(keepAlive), options); err != nil {
		return err
	}
	c.connectSent = true
	if _, err := request.WriteTo(c.stream); err != nil {
		return err
	}
	c.in = bufio.NewReaderSize(c, bufferSize)
	answer, err := c.awaitConnack(ctx, as.Auth)
	if err != nil {
		return err
	}
	if c.connack, err = srv.dialect().parseConnack(answer); err != nil {
		c.connectSent = false
		return err
	}
	if verify := as.Auth.Verify; verify != nil {
		if err := broker.Guard(func() error { return verify(c.connack.authData) }); err != nil {
			return fmt.Errorf("%w: %w", refuse(login, "the broker did not prove who it is"), err)
		}
	}
	c.persistent = options.SessionExpiry > 0
	c.keepAlive = cmp.Or(c.connack.keepAlive, time.Duration(keepAlive)*time.Second)
	return nil
}

// awaitConnack returns the CONNACK, and answers the challenges that come before it.
func (c *Conn) awaitConnack(ctx context.Context, auth Auth) (Packet, error) {
	for {
		head, err := c.in.Peek(1)
		if err != nil {
			return Packet{}, fmt.Errorf("%w; check the port, whether it needs TLS, and Config.Version", err)
		}
		if head[0] != packets.CONNACK<<4 && (head[0] != packets.AUTH<<4 || auth.Method == "") {
			return Packet{}, errors.New("the answer is not MQTT; check the URL's scheme and port")
		}
		p, err := ReadPacket(c.in, maxConnack)
		if err != nil || p.Kind() == packets.CONNACK {
			return p, err
		}
		response, err := auth.answer(ctx, p)
		if err != nil {
			return p, err
		}
		if _, err := c.stream.Write(response); err != nil {
			return p, err
		}
	}
}

// answer returns the AUTH packet that answers the broker's.
func (a Auth) answer(ctx context.Context, p Packet) ([]byte, error) {
	challenge := packets.Auth{Properties: new(packets.Properties)}
	if err := unpack(p, &challenge); err != nil {
		return nil, err
	}
	if a.Respond == nil {
		return nil, refuse(login, "the broker sent a challenge, and Auth.Respond is nil")
	}
	properties := &packets.Properties{AuthMethod: a.Method}
	if err := broker.Guard(func() (err error) {
		properties.AuthData, err = a.Respond(ctx, challenge.Properties.AuthData)
		return err
	}); err != nil {
		return nil, fmt.Errorf("Auth.Respond: %w", err)
	}
	if len(properties.AuthData) > math.MaxUint16 {
		return nil, refuse(login, "Auth.Respond returned more than %d bytes", math.MaxUint16)
	}
	var response bytes.Buffer
	_, err := (&packets.Auth{ReasonCode: packets.AuthContinueAuthentication, Properties: properties}).WriteTo(&response)
	return response.Bytes(), err
}
