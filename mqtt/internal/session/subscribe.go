package session

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/broker"
)

// Subscription is the content of a SUBSCRIBE packet.
type Subscription struct {
	Filters      []string
	QoS          byte
	SkipRetained bool
}

// Subscribe asks for the filters on a connection that has been started, and waits for granted.
// The connection's handler passes the SUBACK to [Server.CheckSuback], and either raises granted
// or returns the error, which ends the connection.
func (srv *Server) Subscribe(ctx context.Context, c *Conn, s Subscription, granted broker.Signal) error {
	err := srv.sendSubscribe(c, s)
	if err == nil {
		err = srv.awaitSuback(ctx, c, granted)
	}
	if err != nil {
		return fmt.Errorf("mqtt: subscribe at %s: %w", srv.Address, err)
	}
	return nil
}

func (srv *Server) sendSubscribe(c *Conn, s Subscription) error {
	if expiry := c.connack.sessionExpiry; expiry != nil && *expiry == 0 && s.QoS > 0 {
		return refuse(right, "the broker keeps no session for client ID %q, so unacked messages would be lost", srv.ClientID)
	}
	var request bytes.Buffer
	if err := srv.dialect().writeSubscribe(&request, s); err != nil {
		return err
	}
	if request.Len() > c.connack.maxPacket {
		return refuse(right, "the filters take %d bytes, and the broker accepts %d", request.Len(), c.connack.maxPacket)
	}
	c.send(request.Bytes())
	return nil
}

// CheckSuback checks that a SUBACK gives all that was asked for.
func (srv *Server) CheckSuback(s Subscription, p Packet) error {
	codes, err := srv.dialect().parseSuback(p)
	if err != nil || len(codes) != len(s.Filters) {
		return cmp.Or(err, errMalformed)
	}
	for i, code := range codes {
		switch {
		case code >= failure:
			return fmt.Errorf("the broker refused the filter %q: %w", s.Filters[i], refusalOf(packets.SUBACK, code, nil))
		case code < s.QoS:
			return refuse(right, "the broker granted the filter %q only QoS %d and not %d; "+
				"raise the broker's limit, or lower Subscription.QoS", s.Filters[i], code, s.QoS)
		}
	}
	return nil
}

// awaitSuback waits for granted. A resumed session's backlog comes before the SUBACK,
// so the wait is extended while that is arriving.
func (srv *Server) awaitSuback(ctx context.Context, c *Conn, granted broker.Signal) error {
	const moreThanPings = 1 << 10 // bytes
	for c.Alive.Err() == nil {
		before := c.received.Load()
		select {
		case <-granted:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(srv.ConnectTimeout):
			if c.received.Load()-before < moreThanPings {
				c.fail(fmt.Errorf("no answer within %v", srv.ConnectTimeout))
			}
		case <-c.Alive.Done():
		}
	}
	err := c.Wait()
	select {
	case <-granted: // The answer came just before the end.
		return nil
	default:
		return err
	}
}
