package mqtt

import (
	"cmp"
	"context"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// CreateSession subscribes the session of config.ClientID and disconnects, so that the broker
// keeps the matching messages until [Receive] reads them under the same client ID. It acks nothing,
// and may be called at every start, but it does disconnect a client that is using the session.
func CreateSession(ctx context.Context, config Config, subscription Subscription) error {
	srv, s, err := subscription.resolve(config)
	if err != nil {
		return err
	}
	conn, err := srv.Connect(ctx, s.connectOptions(srv))
	if err != nil {
		return session.Classify(err, false, false)
	}
	granted := broker.NewSignal()
	conn.Start(func(p session.Packet) (err error) {
		if p.Kind() == packets.SUBACK {
			if err = srv.CheckSuback(s.request(), p); err == nil {
				granted.Raise()
			}
		}
		return err
	})
	err = srv.Subscribe(ctx, conn, s.request(), granted)
	return session.Classify(cmp.Or(err, conn.Close()), false, false)
}

// DeleteSession makes the broker forget the session of config.ClientID: its filters, and the
// messages that wait in it.
func DeleteSession(ctx context.Context, config Config) error {
	srv, err := config.resolve()
	if err != nil {
		return err
	}
	if srv.ClientID == "" {
		return configError(missingClientID)
	}
	conn, err := srv.Connect(ctx, session.ConnectOptions{ClientID: srv.ClientID})
	if err != nil {
		return session.Classify(err, false, false)
	}
	conn.Start(session.Packet.Unexpected)
	return session.Classify(conn.Close(), false, false)
}
