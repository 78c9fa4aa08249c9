package mqtt

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// CreateSession subscribes the session of config.ClientID and disconnects, so that the broker
// keeps the matching messages until [Receive] reads them under the same client ID. It acks nothing,
// and may be called at every start, but it does disconnect a client that is using the session.
//
// Several processes may call it at once: it tries again for [Config.ConnectTimeout] if the broker
// is busy or hangs up.
func CreateSession(ctx context.Context, config Config, subscription Subscription) error {
	srv, s, err := subscription.resolve(config)
	if err != nil {
		return err
	}
	var backoff broker.Backoff
	for deadline := time.Now().Add(srv.ConnectTimeout); ; {
		err := subscribeOnce(ctx, srv, s)
		if !session.Displaced(err) || time.Now().After(deadline) {
			return session.Classify(err, false, false)
		}
		// The whole wait is random, so that replicas which have displaced each other draw apart.
		if !broker.Sleep(ctx.Done(), rand.N(backoff.Next())) {
			return session.Classify(fmt.Errorf("%w: %w", ctx.Err(), err), false, false)
		}
	}
}

func subscribeOnce(ctx context.Context, srv *session.Server, s *Subscription) error {
	conn, err := srv.Connect(ctx, s.connectOptions(srv))
	if err != nil {
		return err
	}
	granted := broker.NewSignal()
	conn.Start(func(p session.Packet) error {
		if p.Kind() != packets.SUBACK {
			return nil
		}
		complete, err := srv.CheckSuback(conn, s.request(), p)
		if complete {
			granted.Raise()
		}
		return err
	})
	err = srv.Subscribe(ctx, conn, s.request(), granted)
	return cmp.Or(err, conn.Close())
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
