package streamtest

import (
	"cmp"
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
//
// A Sender[*kafka.Record] is also a kafka.Producer, and a Sender[*mqtt.Message] an mqtt.Publisher.
type Sender[M any] struct {
	topic string

	mu        sync.Mutex
	sent      []M
	refuse    func(M) error
	key       func(M) []byte
	latency   time.Duration
	checkErr  error
	last      chan struct{} // closes once the latest delayed send has been answered
	endpoints map[string]*Endpoint
}

// NewSender returns a sender to the given topic. A Kafka record or an MQTT message that names a
// topic goes there instead.
func NewSender[M any](topic string) *Sender[M] { return &Sender[M]{topic: topic} }

// Refuse has f give the verdict on each later message: an error refuses it. Nil accepts all.
// To play an outage, mark the error with [delegate.Unavailable].
func (s *Sender[M]) Refuse(f func(M) error) { s.locked(func() { s.refuse = f }) }

// FailCheck makes the start-up check fail with err, or pass again if err is nil.
func (s *Sender[M]) FailCheck(err error) { s.locked(func() { s.checkErr = err }) }

// Delay makes each later verdict take d. Verdicts keep the order of the sends.
func (s *Sender[M]) Delay(d time.Duration) { s.locked(func() { s.latency = d }) }

// KeyBy gives the messages keys, in place of any of their own. See [broker.Address].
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
	own, _ := brokerMessage(m)
	to := broker.Address{System: system, Topic: cmp.Or(own.Topic, s.topic), Key: own.Key}
	if key != nil {
		to.Key = key(m)
	}
	return to
}

// Send implements [stream.Sender]. It adds the headers of [alo.Propagated] only to an [alo.Message].
func (s *Sender[M]) Send(ctx context.Context, m M, promise broker.Promise[M]) {
	if message, ok := any(&m).(*alo.Message); ok {
		*message = message.WithHeaders(alo.Propagated(ctx)...)
	}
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

// SendRecord is [Sender.SendValue] under the name that kafka.Producer has for it.
func (s *Sender[M]) SendRecord(ctx context.Context, m M) error { return s.SendValue(ctx, m) }

// SendMessage is [Sender.SendValue] under the name that mqtt.Publisher has for it.
func (s *Sender[M]) SendMessage(ctx context.Context, m M) error { return s.SendValue(ctx, m) }

// Endpoint is [Sender.EndpointFor] as the code under test calls it.
func (s *Sender[M]) Endpoint(topic string) delegate.Endpoint { return s.EndpointFor(topic) }

// EndpointFor returns the sender's endpoint for a topic, which is the same at each call. It keeps
// its own messages, and is made slow or to refuse apart from the sender.
func (s *Sender[M]) EndpointFor(topic string) *Endpoint {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endpoints == nil {
		s.endpoints = map[string]*Endpoint{}
	}
	if s.endpoints[topic] == nil {
		s.endpoints[topic] = NewEndpoint(topic)
	}
	return s.endpoints[topic]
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
