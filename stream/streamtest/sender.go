package streamtest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

// Sender is an in-memory [stream.Sender] that confirms each message with the message itself.
// Until told otherwise it accepts everything at once. It is safe for concurrent use, and may
// be changed while a stream runs.
type Sender[M any] struct {
	topic string

	mu       sync.Mutex
	sent     []M
	refuse   func(M) error
	key      func(M) []byte
	latency  time.Duration
	checkErr error
	last     chan struct{} // closes once the latest delayed send has been answered
}

// NewSender returns a sender to the given topic.
func NewSender[M any](topic string) *Sender[M] { return &Sender[M]{topic: topic} }

// Refuse has f give the verdict on each later message: an error refuses it. Nil accepts all.
// To play an outage, mark the error with [delegate.Unavailable].
func (s *Sender[M]) Refuse(f func(M) error) { s.locked(func() { s.refuse = f }) }

// FailCheck makes the start-up check fail with err, or pass again if err is nil.
func (s *Sender[M]) FailCheck(err error) { s.locked(func() { s.checkErr = err }) }

// Delay makes each later verdict take d. Verdicts keep the order of the sends.
func (s *Sender[M]) Delay(d time.Duration) { s.locked(func() { s.latency = d }) }

// KeyBy gives the messages keys. See [broker.Address].
func (s *Sender[M]) KeyBy(key func(M) []byte) { s.locked(func() { s.key = key }) }

// Sent returns the messages that have been accepted, in order.
func (s *Sender[M]) Sent() (sent []M) {
	s.locked(func() { sent = slices.Clone(s.sent) })
	return sent
}

// Check implements [stream.Sender].
func (s *Sender[M]) Check(context.Context) (err error) {
	s.locked(func() { err = s.checkErr })
	return err
}

// Address implements [stream.Sender].
func (s *Sender[M]) Address(m M) broker.Address {
	var key func(M) []byte
	s.locked(func() { key = s.key })
	to := broker.Address{System: system, Topic: s.topic}
	if key != nil {
		to.Key = key(m)
	}
	return to
}

// Send implements [stream.Sender].
func (s *Sender[M]) Send(ctx context.Context, m M, promise broker.Promise[M]) {
	s.mu.Lock()
	earlier, latency := s.last, s.latency
	if earlier == nil && latency <= 0 {
		s.mu.Unlock()
		promise.Resolve(m, fault.FromUser(s.verdict(ctx, m)))
		return
	}
	answered := make(chan struct{})
	s.last = answered
	s.mu.Unlock()

	go func() {
		pause(ctx, latency)
		if earlier != nil {
			<-earlier
		}
		promise.Resolve(m, fault.FromUser(s.verdict(ctx, m)))
		s.locked(func() {
			if s.last == answered {
				s.last = nil
			}
		})
		close(answered)
	}()
}

// SendValue sends m and waits for the verdict. It fits [delegate.Sending].
func (s *Sender[M]) SendValue(ctx context.Context, m M) error {
	if _, err := s.SendAlone(ctx, m); err != nil {
		return fault.FromAdapter(err)
	}
	return nil
}

// SendAlone implements [stream.Sender].
func (s *Sender[M]) SendAlone(ctx context.Context, m M) (M, error) {
	verdict := make(chan error, 1)
	s.Send(ctx, m, broker.NewPromise(func(_ M, err error) { verdict <- err }))
	select {
	case err := <-verdict:
		return m, err
	case <-ctx.Done():
		return m, fault.FromUser(ctx.Err())
	}
}

func (s *Sender[M]) verdict(ctx context.Context, m M) error {
	var refuse func(M) error
	s.locked(func() { refuse = s.refuse })
	err := ctx.Err()
	if err == nil && refuse != nil {
		err = refuse(m)
	}
	if err == nil {
		s.locked(func() { s.sent = append(s.sent, m) })
	}
	return err
}

func (s *Sender[M]) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// pause waits for d, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}

// Endpoint is an in-memory [delegate.Endpoint]. It can be changed like a [Sender].
type Endpoint struct{ sender Sender[alo.Message] }

// NewEndpoint returns an endpoint for the given topic.
func NewEndpoint(topic string) *Endpoint { return &Endpoint{Sender[alo.Message]{topic: topic}} }

// Refuse has f give the verdict on each later message: an error refuses it. Nil accepts all.
// To play an outage, mark the error with [delegate.Unavailable].
func (e *Endpoint) Refuse(f func(alo.Message) error) { e.sender.Refuse(f) }

// FailCheck makes the start-up check fail with err, or pass again if err is nil.
func (e *Endpoint) FailCheck(err error) { e.sender.FailCheck(err) }

// Delay makes each later verdict take d. Verdicts keep the order of the sends.
func (e *Endpoint) Delay(d time.Duration) { e.sender.Delay(d) }

// Sent returns the messages that have been accepted, in order. Each has the position that it
// was read from.
func (e *Endpoint) Sent() []alo.Message { return e.sender.Sent() }

// Destination implements [delegate.Endpoint].
func (e *Endpoint) Destination() delegate.Destination {
	return delegate.Destination{System: system, Topic: e.sender.topic, Delays: true}
}

// Check implements [delegate.Endpoint].
func (e *Endpoint) Check(ctx context.Context) error { return e.sender.Check(ctx) }

// Send implements [delegate.Endpoint].
func (e *Endpoint) Send(ctx context.Context, m alo.Message, done func(error)) {
	e.sender.Send(ctx, m.WithHeaders(alo.Propagated(ctx)...), broker.NewPromise(func(_ alo.Message, err error) { done(err) }))
}
