package session

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/coder/websocket"
)

// wrap puts the scheme's TLS and WebSocket over the socket of c.
func (srv *Server) wrap(ctx context.Context, c *Conn, as Login) (io.ReadWriter, error) {
	conn := c.socket
	if as.Target.Secure {
		config, err := srv.TLS.Load(as.Target.URL.Hostname())
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS: %w", err)
		}
		conn = secure
	}
	if !as.Target.WebSocket {
		return conn, nil
	}
	ws, err := upgrade(ctx, conn, as)
	if err != nil {
		return nil, fmt.Errorf("WebSocket: %w", err)
	}
	context.AfterFunc(c.Alive, func() { _ = ws.CloseNow() })
	return websocket.NetConn(context.Background(), ws, websocket.MessageBinary), nil
}

// upgrade makes a WebSocket of a connection that already has its TLS.
func upgrade(ctx context.Context, conn net.Conn, as Login) (*websocket.Conn, error) {
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := &http.Client{
		Transport:     &http.Transport{DialContext: dial, DialTLSContext: dial},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	ws, response, err := websocket.Dial(ctx, as.Target.URL.String(), //nolint:bodyclose // Dial closes it
		&websocket.DialOptions{HTTPClient: client, HTTPHeader: as.Header, Subprotocols: []string{"mqtt"}})
	if request, ok := errors.AsType[*url.Error](err); ok {
		return nil, request.Err // The rest quotes the URL, whose query may be a secret.
	}
	if err != nil && response != nil && (response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden) {
		return nil, connectionRefused(refuse(login, "HTTP %d %s", response.StatusCode, http.StatusText(response.StatusCode)))
	}
	return ws, err
}
