package mqtt

import (
	"cmp"
	"context"

	"github.com/eclipse/paho.golang/packets"
)

// CreateSession subscribes the session of config.ClientID and disconnects, so that the broker
// keeps the matching messages until [Receive] reads them under the same client ID. This is how
// a topic comes to hold dead letters. It acks nothing, and may be called at every start,
// but it does disconnect a client that is using the session.
func CreateSession(ctx context.Context, config Config, subscription Subscription) error {
	srv, s, err := subscription.resolve(config)
	if err != nil {
		return err
	}
	l, err := srv.connect(ctx, s.hello(srv))
	if err != nil {
		return classifySession(err, false)
	}
	granted := newSignal()
	l.start(func(p packet) (err error) {
		if p.kind() == packets.SUBACK {
			if err = s.granted(srv, p); err == nil {
				granted.raise()
			}
		}
		return err
	})
	err = srv.subscribe(ctx, l, s, granted)
	return classifySession(cmp.Or(err, l.close()), false)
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
	l, err := srv.connect(ctx, hello{clientID: srv.ClientID})
	if err != nil {
		return classifySession(err, false)
	}
	l.start(packet.unexpected)
	return classifySession(l.close(), false)
}
