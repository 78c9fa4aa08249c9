package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"math"
)

// errSessionInUse is the error of a sender whose connection is sent messages.
var errSessionInUse = refuse(login, "the sender was given a session that has subscriptions, and has left its messages there; "+
	"give the sender a Config.SenderID of its own, or a login of its own if the broker names clients after their login")

// identity is the client ID of a sender, and what it knows of the session behind that ID.
//
// A clean start erases a session, so a sender asks for one only where the session cannot be a
// receiver's. A random ID is not enough for that, since a broker may ignore it and name the client
// after its login. Everywhere else the sender resumes the session, and asks that it be kept for ever.
type identity struct {
	// clientID is the same for every connection, so that the broker ends the one before.
	// Otherwise messages that were held up in it could arrive after newer ones.
	clientID string
	resumes  bool
	probes   []ConnectOptions // the connections that are still needed to decide on resumes
}

// SenderSuffix makes a client ID that no other client has.
func SenderSuffix() string { return "-s" + rand.Text()[:10] }

func newIdentity(srv *Server) identity {
	if srv.SenderID != "" {
		return identity{clientID: srv.SenderID, resumes: true}
	}
	prefix := cmp.Or(srv.ClientID, "aloe")
	id := identity{clientID: prefix + SenderSuffix()}
	if !srv.Anonymous {
		// If neither of two new IDs finds a session, not even the one that the first has just made,
		// the broker tells clients apart by their IDs. The third probe removes the second session,
		// and the sender's own clean start the first.
		other := prefix + SenderSuffix()
		id.probes = []ConnectOptions{resuming(id.clientID), resuming(other), {ClientID: other}}
	}
	return id
}

func resuming(clientID string) ConnectOptions {
	return ConnectOptions{ClientID: clientID, SessionExpiry: math.MaxUint32}
}

// connect returns a connection for the sender. After an error, the next call goes on with the same probe.
func (id *identity) connect(ctx context.Context, srv *Server) (*Conn, error) {
	for len(id.probes) > 0 {
		probe, err := srv.Connect(ctx, id.probes[0])
		if err != nil {
			return nil, err
		}
		if id.probes = id.probes[1:]; probe.SessionPresent() {
			id.resumes, id.probes = true, nil
		}
		probe.Start(func(Packet) error { return nil })
		stop := context.AfterFunc(ctx, func() { probe.fail(ctx.Err()) })
		_ = probe.Close()
		stop()
	}
	options := ConnectOptions{ClientID: id.clientID}
	if id.resumes {
		options = resuming(id.clientID)
	}
	options.Will = srv.Will
	return srv.Connect(ctx, options)
}
