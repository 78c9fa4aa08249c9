package mqtt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
)

// revokeTimeout is how long the work of a lost connection has to finish. It then has as long
// again to notice that it has been cancelled.
const revokeTimeout = 5 * time.Second

// Receive returns the stream of a subscription's messages, in one lane per connection.
//
// A message is acked once it has been processed, skipped or moved. Acks go out at once, in the
// order of arrival, so an unfinished message holds back those after it, at a stop too.
// Whatever is not acked is delivered again.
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
			return (&receiver{server: srv, subscription: s, session: known, out: out}).run(ctx)
		}
	})
}

// sessionState is what one Run knows of its session on the broker.
type sessionState struct {
	created    atomic.Bool // the broker has accepted the login
	granted    atomic.Bool // the broker has granted the filters, at some time
	subscribed atomic.Bool // the session still has them, as far as is known
}

// classify marks err. What the broker denies is the set-up's fault only if it has never worked.
func (s *sessionState) classify(err error) error {
	if causeOf(err) == login {
		return classifySession(err, s.created.Load())
	}
	return classifySession(err, s.granted.Load())
}

// receiver is one subscription of a stream, over any number of connections.
type receiver struct {
	server       *server
	subscription *Subscription
	session      *sessionState
	out          *broker.Outlet[*Message]

	retired chan struct{} // closes when the latest connection's lane is out of the way
	backoff backoff
}

func (r *receiver) run(ctx context.Context) error {
	in, err := r.connect(ctx)
	if err != nil {
		return r.session.classify(err)
	}
	if err := r.out.Start(ctx, r.subscription.describe(r.server)); err != nil {
		_ = in.close()
		return err
	}
	for {
		r.consume(ctx, in)
		began := time.Now()
		select {
		case <-ctx.Done():
			return r.stop(ctx, in)
		case <-in.link.alive.Done():
		}
		lost := in.link.wait()
		_ = in.close()
		if time.Since(began) >= stableAfter {
			r.backoff = backoff{}
		}
		if in, err = r.reconnect(ctx, fmt.Errorf("mqtt: lost the connection to %s: %w", r.server.address, lost)); err != nil {
			return err
		}
	}
}

func (r *receiver) stop(ctx context.Context, in *inbox) error {
	r.out.Drain()
	if err := in.close(); err != nil {
		return delegate.Unavailable(fmt.Errorf("mqtt: the last acks were not sent to %s, so their messages will be delivered again: %w",
			r.server.address, err))
	}
	return ctx.Err()
}

// reconnect tries until it succeeds, ctx ends, or trying again would be wrong.
func (r *receiver) reconnect(ctx context.Context, err error) (in *inbox, _ error) {
	for err != nil {
		err = r.session.classify(err)
		// Taking the session back would start a fight that both clients lose.
		if ctx.Err() == nil && (errors.Is(err, stream.ErrConfig) || errors.Is(err, ErrTakenOver)) {
			return nil, err
		}
		if ctx.Err() == nil {
			r.out.Report(err)
		}
		if !await(ctx, nil, r.backoff.next()) {
			return nil, ctx.Err()
		}
		in, err = r.connect(ctx)
	}
	r.out.Report(nil)
	r.out.Log(slog.LevelInfo, "reconnected to the MQTT broker", slog.String("broker", r.server.address))
	return in, nil
}

// connect returns the inbox of a new connection that is subscribed.
func (r *receiver) connect(ctx context.Context) (*inbox, error) {
	h := r.subscription.hello(r.server)
	// If the session was lost, such a CONNECT has made an empty one, which the next will resume.
	h.unanswered = func() { r.session.subscribed.Store(false) }
	l, err := r.server.connect(ctx, h)
	if err != nil {
		return nil, err
	}
	in := newInbox(r, l)
	if !l.terms.sessionPresent {
		r.session.subscribed.Store(false)
	}
	if r.session.created.Swap(true) && !l.terms.sessionPresent {
		r.reportLoss()
	}
	// On MQTT 3.1.1, subscribing again would replay the retained messages.
	subscribed := r.session.subscribed.Load()
	l.start(in.handle)
	if subscribed {
		return in, nil
	}
	if err := r.server.subscribe(ctx, l, r.subscription, in.ready); err != nil {
		_ = in.close()
		return nil, err
	}
	return in, nil
}

// subscribe asks for the filters on a link that has been started, and waits for ready.
func (srv *server) subscribe(ctx context.Context, l *link, s *Subscription, ready signal) error {
	err := s.request(srv, l)
	if err == nil {
		err = srv.awaitSuback(ctx, l, ready)
	}
	if err != nil {
		return fmt.Errorf("mqtt: subscribe at %s: %w", srv.address, err)
	}
	return nil
}

// awaitSuback waits for ready. A refusal arrives as the end of the link. A resumed session's
// backlog comes before the answer, so the wait is extended while that is arriving.
func (srv *server) awaitSuback(ctx context.Context, l *link, ready signal) error {
	const moreThanPings = 1 << 10 // bytes
	for l.alive.Err() == nil {
		before := l.received.Load()
		select {
		case <-ready:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(srv.ConnectTimeout):
			if l.received.Load()-before < moreThanPings {
				l.fail(fmt.Errorf("no answer within %v", srv.ConnectTimeout))
			}
		case <-l.alive.Done():
		}
	}
	err := l.wait()
	select {
	case <-ready: // The answer came just before the end.
		return nil
	default:
		return err
	}
}

func (r *receiver) reportLoss() {
	r.out.Log(slog.LevelError, "the MQTT broker lost the session, and any messages that were waiting in it",
		slog.String("broker", r.server.address), slog.String("client_id", r.server.ClientID))
	if notify := r.subscription.OnSessionLost; notify != nil {
		r.out.Fail(guard("OnSessionLost", func() error { notify(); return nil }))
	}
}

// consume pushes the inbox's messages into a lane of their own, once the work of the
// connection before has ended: these are the same messages again.
func (r *receiver) consume(ctx context.Context, in *inbox) {
	previous, retired := r.retired, make(chan struct{})
	r.retired = retired
	r.out.Go(func() {
		defer close(retired)
		if previous != nil {
			<-previous
		}
		in.lane = r.out.Open(lane.Info{
			System: system, Topic: strings.Join(r.subscription.Filters, ","), Group: r.subscription.group(""),
			Partition: -1, Progress: in.progress, KeepsNacked: true,
		})
		pushed := make(chan struct{})
		r.out.Go(func() {
			defer close(pushed)
			in.pushAll()
		})
		select {
		case <-ctx.Done():
		case <-in.link.alive.Done():
			r.out.Revoke(revokeTimeout, in.lane)
			await(ctx, pushed, revokeTimeout)
		}
	})
}

// guard calls one of the user's callbacks, and returns its error or its panic.
func guard(name string, f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("mqtt: %s: %w", name, &stream.PanicError{Value: value, Stack: debug.Stack()})
		}
	}()
	return f()
}
