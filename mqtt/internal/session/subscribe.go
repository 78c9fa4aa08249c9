package session

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/stream/broker"
)

// filtersPerPacket is the most that AWS IoT takes in one SUBSCRIBE.
const filtersPerPacket = 8

// Subscription is what a receiver asks for.
type Subscription struct {
	Filters      []string
	QoS          byte
	SkipRetained bool
	// MinExpiry is how long the broker must keep the session, or 0 if any time will do.
	MinExpiry time.Duration
}

// parts returns the content of each SUBSCRIBE packet. Their identifiers count from 1.
func (s Subscription) parts() (parts []Subscription) {
	for filters := range slices.Chunk(s.Filters, filtersPerPacket) {
		s.Filters = filters
		parts = append(parts, s)
	}
	return parts
}

// Subscribe asks for the filters on a connection that has been started, and waits for granted.
// The connection's handler passes each SUBACK to [Server.CheckSuback]. It raises granted after
// the last, or returns the error, which ends the connection.
func (srv *Server) Subscribe(ctx context.Context, c *Conn, s Subscription, granted broker.Signal) error {
	err := srv.sendSubscribe(c, s)
	if err == nil {
		err = srv.awaitSuback(ctx, c, granted)
	}
	if err != nil {
		return fmt.Errorf("mqtt: subscribe at %s: %w", c.Address, err)
	}
	return nil
}

func (srv *Server) sendSubscribe(c *Conn, s Subscription) error {
	if err := srv.checkTerms(c, s); err != nil {
		return err
	}
	var requests bytes.Buffer
	for i, part := range s.parts() {
		before := requests.Len()
		if err := srv.dialect().writeSubscribe(&requests, uint16(i+1), part); err != nil {
			return err
		}
		if size := requests.Len() - before; size > c.connack.maxPacket {
			return refuse(right, "the filters take %d bytes, and the broker accepts %d", size, c.connack.maxPacket)
		}
	}
	c.send(requests.Bytes())
	return nil
}

// checkTerms checks s against the CONNACK. A SUBACK is no substitute: RabbitMQ says that it has no
// shared subscriptions, and then grants one and delivers nothing.
func (srv *Server) checkTerms(c *Conn, s Subscription) error {
	if expiry := c.connack.sessionExpiry; expiry != nil && *expiry == 0 && s.QoS > 0 {
		return refuse(right, "the broker keeps no session for client ID %q, so unacked messages would be lost", srv.ClientID)
	}
	if granted, shortened := c.SessionExpiry(s.MinExpiry); shortened {
		return refuse(right, "the broker keeps the session for only %v and not %v; "+
			"raise the broker's limit, or lower Subscription.SessionExpiry", granted, s.MinExpiry)
	}
	for _, filter := range s.Filters {
		switch {
		case !c.connack.shares && strings.HasPrefix(filter, "$share/"):
			return refuse(right, "the broker has no shared subscriptions, which the filter %q needs", filter)
		case !c.connack.wildcards && strings.ContainsAny(filter, "+#"):
			return refuse(right, "the broker has no wildcard subscriptions, which the filter %q needs", filter)
		}
	}
	return nil
}

// CheckSuback checks that a SUBACK on c gives all that its packet asked for. It reports whether
// the whole subscription has now been granted.
func (srv *Server) CheckSuback(c *Conn, s Subscription, p Packet) (complete bool, _ error) {
	parts := s.parts()
	id, err := p.ID()
	if err != nil || id == 0 || int(id) > len(parts) {
		return false, errMalformed
	}
	filters := parts[id-1].Filters
	codes, err := srv.dialect().parseSuback(p)
	if err != nil || len(codes) != len(filters) {
		return false, cmp.Or(err, errMalformed)
	}
	for i, code := range codes {
		switch {
		case code >= failure:
			return false, fmt.Errorf("the broker refused the filter %q: %w", filters[i], refusalOf(packets.SUBACK, code, nil))
		case code < s.QoS:
			return false, refuse(right, "the broker granted the filter %q only QoS %d and not %d; "+
				"raise the broker's limit, or lower Subscription.QoS", filters[i], code, s.QoS)
		}
	}
	c.granted[id] = true
	return len(c.granted) == len(parts), nil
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
