package mqtt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// Receive returns the stream of a subscription's messages, in one lane per connection.
//
// A message is acked once it has been processed, skipped or moved. Acks go out at once, in the
// order of arrival, so an unfinished message holds back those after it, at a stop too.
// Whatever is not acked is delivered again. A broker does not repeat QoS 0 messages, so a stop finishes
// those that have been read, and after a lost connection or a resubscription they come again from memory.
//
// A broker that cannot be reached at the start is an error. After that, Receive reconnects
// by itself, and shows the outage in the stream's status. That includes a broker that
// refuses a login or a filter which it has accepted earlier in the Run.
func Receive(config Config, subscription Subscription) stream.Stream[*Message] {
	srv, s, err := subscription.resolve(config)
	return stream.FromSource(func() broker.Source[*Message] {
		known := new(sessionState)
		return func(ctx context.Context, out *broker.Outlet[*Message]) error {
			if err != nil {
				return err
			}
			return (&receiver{server: srv, subscription: s, state: known, out: out}).run(ctx)
		}
	})
}

// sessionState is what one Run knows of its session on the broker.
type sessionState struct {
	created        atomic.Bool            // the broker has accepted the login
	granted        atomic.Bool            // the broker has granted the filters, at some time
	subscribed     atomic.Bool            // the session still has them, as far as is known
	address        atomic.Pointer[string] // of the server that last accepted the login
	filtersSettled atomic.Bool            // the old filters have been dealt with

	leftovers []*leftover // of the last connection; only the source's function uses them
}

// classify marks err. What the broker denies is the set-up's fault only if it has never worked.
func (s *sessionState) classify(err error) error {
	return session.Classify(err, s.created.Load(), s.granted.Load())
}

// receiver is one subscription of a stream, over any number of connections.
type receiver struct {
	server       *session.Server
	subscription *Subscription
	state        *sessionState
	out          *broker.Outlet[*Message]

	retired chan struct{} // closes when the work on the latest connection's lane has ended
	backoff broker.Backoff

	sessionFiles sessionFiles
	guarded      atomic.Pointer[inbox] // the one whose crash guard has yet to be released
}

func (r *receiver) run(ctx context.Context) error {
	defer r.logLeftovers()
	in, err := r.connect(ctx)
	if err != nil {
		return r.state.classify(err)
	}
	if err := r.out.Start(r.seekFiles(ctx), r.subscription.describe(r.server)); err != nil {
		_ = in.close()
		return err
	}
	defer func() {
		if ctx.Err() != nil { // otherwise the connection is lost, and consume releases the guard
			<-r.retired
			r.releaseGuard()
		}
	}()
	r.backoff.Connected()
	first := in
	r.out.Go(func() { first.removeOldFilters(ctx.Done()) })
	for {
		r.consume(ctx, in)
		select {
		case <-ctx.Done():
			return r.stop(ctx, in)
		case <-in.conn.Alive.Done():
		}
		lost := in.conn.Wait()
		_ = in.close()
		if in, err = r.reconnect(ctx, fmt.Errorf("mqtt: lost the connection to %s: %w", in.conn.Address, lost)); err != nil {
			return err
		}
	}
}

func (r *receiver) stop(ctx context.Context, in *inbox) error {
	r.out.Drain()
	if err := in.close(); err != nil {
		return delegate.Unavailable(fmt.Errorf("mqtt: the last acks were not sent to %s, so their messages will be delivered again: %w",
			in.conn.Address, err))
	}
	return ctx.Err()
}

// reconnect tries until it succeeds, ctx ends, or trying again would be wrong.
func (r *receiver) reconnect(ctx context.Context, lost error) (in *inbox, _ error) {
	judge := func(err error) error {
		if err = r.state.classify(err); errors.Is(err, ErrTakenOver) && ctx.Err() == nil {
			r.out.Fail(err) // If both clients took the session back, they would displace each other for ever.
		}
		return err
	}
	if err := r.out.Reconnect(ctx, &r.backoff, judge(lost), func() (err error) {
		in, err = r.connect(ctx)
		return judge(err)
	}); err != nil {
		return nil, err
	}
	r.out.Log(slog.LevelInfo, "reconnected to the MQTT broker", slog.String("broker", in.conn.Address))
	return in, nil
}

// connect returns the inbox of a new connection that is subscribed.
func (r *receiver) connect(ctx context.Context) (*inbox, error) {
	options := r.subscription.connectOptions(r.server)
	// If the broker had lost the session, a CONNECT whose answer never came has made an empty one.
	// The next CONNACK would then say that the session is present, though it has no filters.
	options.OnUnanswered = func() { r.state.subscribed.Store(false) }
	options.Will = r.server.Will
	conn, err := r.server.Connect(ctx, options)
	if err != nil {
		return nil, err
	}
	in := newInbox(r, conn)
	// Another server may have a session under this ID from long ago, with other filters.
	if last := r.state.address.Swap(new(conn.Address)); !conn.SessionPresent() || last != nil && *last != conn.Address {
		r.state.subscribed.Store(false)
	}
	if r.state.created.Swap(true) && !conn.SessionPresent() {
		r.reportLoss(conn)
	}
	// On MQTT 3.1.1, subscribing again would replay the retained messages.
	subscribed := r.state.subscribed.Load() || r.subscription.ResumeOnly
	conn.Start(in.handle)
	if r.subscription.ResumeOnly && !conn.SessionPresent() {
		_ = in.close()
		return nil, configError("the broker has no session for the client ID %q, or has lost it; "+
			"this attempt has left an empty one, so the next will not fail", r.server.ClientID)
	}
	if subscribed {
		return in, nil
	}
	if err := r.server.Subscribe(ctx, conn, r.subscription.request(), in.ready); err != nil {
		_ = in.close()
		return nil, err
	}
	if granted, shortened := conn.SessionExpiry(r.subscription.expiry()); shortened {
		r.out.Log(slog.LevelWarn, "the MQTT broker drops the session and its messages after a long absence; set Subscription.SessionExpiry to accept that",
			slog.String("broker", conn.Address), slog.Duration("session_expiry", granted))
	}
	return in, nil
}

func (r *receiver) reportLoss(conn *session.Conn) {
	r.out.Log(slog.LevelError, "the MQTT broker lost the session, and any messages that were waiting in it",
		slog.String("broker", conn.Address), slog.String("client_id", r.server.ClientID))
	if notify := r.subscription.OnSessionLost; notify != nil {
		if err := broker.Guard(func() error { notify(); return nil }); err != nil {
			r.out.Fail(fmt.Errorf("mqtt: OnSessionLost: %w", err))
		}
	}
}

// consume opens a lane for the inbox's messages. It first waits for the work of the previous
// connection to end, because the broker delivers that work's messages again on this one.
func (r *receiver) consume(ctx context.Context, in *inbox) {
	previous, retired := r.retired, make(chan struct{})
	r.retired = retired
	r.out.Go(func() {
		defer close(retired)
		if previous != nil {
			<-previous
		}
		in.lane = r.out.Open(lane.Info{
			System: system, Server: r.server.Host(), Topic: strings.Join(r.subscription.Filters, ","), Group: r.subscription.group(""),
			Partition: -1, Progress: in.progress, KeepsNacked: true, Irreplaceable: in.hasQoS0,
		})
		in.guardCrashes()
		feeding := make(chan struct{}, 1) // full while a feed runs
		in.lane.Feed(func() {
			feeding <- struct{}{}
			defer func() { <-feeding }()
			in.feed()
		})
		select {
		case <-ctx.Done():
		case <-in.conn.Alive.Done():
		}
		if in.conn.Alive.Err() == nil {
			return
		}
		r.out.Revoke(r.subscription.RevokeTimeout, in.lane)
		r.releaseGuard()
		select { // A step that was cancelled gets as long again to notice that.
		case feeding <- struct{}{}:
			<-feeding
		case <-time.After(r.subscription.RevokeTimeout):
		case <-ctx.Done():
		}
	})
}
