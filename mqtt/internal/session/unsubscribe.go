package session

import (
	"bytes"
	"math"

	"github.com/eclipse/paho.golang/packets"
)

// unsubscribeID is an identifier that no SUBSCRIBE has, since those count from 1.
const unsubscribeID = math.MaxUint16

// Unsubscribe asks the broker to take a filter out of the session. It does not block. The connection's
// handler passes the answer to [Server.CheckUnsuback], and only then may the next be asked for.
func (srv *Server) Unsubscribe(c *Conn, filter string) error {
	var request bytes.Buffer
	err := srv.dialect().writeUnsubscribe(&request, unsubscribeID, filter)
	if err == nil {
		c.send(request.Bytes())
	}
	return err
}

// CheckUnsuback returns nil if the session no longer has the filter.
func (srv *Server) CheckUnsuback(p Packet) error {
	code, err := srv.dialect().parseUnsuback(p)
	if code >= failure {
		return refusalOf(packets.UNSUBACK, code, nil)
	}
	return err
}
