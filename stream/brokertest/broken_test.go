package brokertest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/brokertest"
	"github.com/aloestream/aloe/stream/lane"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBrokenAdaptersFailTheRuleThatTheyBreak(t *testing.T) {
	const log, queue = brokertest.Log, brokertest.Queue
	for _, test := range []struct {
		flaw    string
		profile brokertest.Profile
		rule    string
	}{
		{"never acks", queue, "a clean stop causes no duplicates"},
		{"never acks", queue, "acks in any order all count"},
		{"never acks", queue, "a skipped message is acked"},
		{"acks failures", queue, "a failed message is delivered again"},
		{"acks failures", queue, "a failed batch comes back whole"},
		{"acks failures", queue, "a resubscription resumes at the failure"},
		{"acks the abandoned", queue, "a stop during a backoff settles nothing"},
		{"acks the abandoned", queue, "an expired grace leaves the message"},
		{"acks the abandoned", queue, "later acks do not cover an earlier message"},
		{"acks the abandoned", queue, "a rewind delivers the unfinished again"},
		{"cannot rewind", queue, "a rewind delivers the unfinished again"},
		{"loses what it could not push", queue, "a stop midway loses and repeats nothing"},
		{"acks nacks", queue, "a nacked message comes again"},
		{"acks nacks", log, "a nack ends the subscription"},
		{"ignores the delay", queue, "a nack waits for its delay"},
		{"numbers deliveries", queue, "a message keeps an ID of its own"},
		{"does not count", queue, "redeliveries are counted"},
		{"drops headers", queue, "a moved message arrives with its failure"},
		{"drops keys", queue, "a moved message keeps its key"},
		{"shares the payload", queue, "a step cannot alter a dead letter"},
		{"shares the key", queue, "a step cannot alter a dead letter"},
		{"does not propagate", queue, "a send carries the propagated headers"},
		{"does not propagate", queue, "a move carries the propagated headers"},
		{"hides what it reads", queue, "an endless move is refused"},
		{"confirms in an outage", queue, "a send outlasts an outage"},
		{"confirms in an outage", queue, "a move outlasts an outage"},
		{"blames the message", queue, "a send outlasts an outage"},
		{"blames the message", queue, "a move outlasts an outage"},
	} {
		t.Run(test.flaw+"/"+test.rule, func(t *testing.T) {
			if test.profile == queue {
				assert.Empty(t, failureOf(t, queue, test.rule, ""), "without the flaw")
			}
			assert.Contains(t, failureOf(t, test.profile, test.rule, test.flaw), fmt.Sprintf("breaks the rule %q", test.rule))
		})
	}
}

// failureOf checks one rule in virtual time, and returns the failure if there is one.
func failureOf(t *testing.T, profile brokertest.Profile, rule, flaw string) string {
	var caught catcher
	synctest.Test(t, func(t *testing.T) {
		caught.TB = t
		done := make(chan struct{})
		go func() {
			defer close(done)
			brokertest.Check(&caught, profile, rule, flawed(flaw))
		}()
		<-done
	})
	return caught.failure
}

type catcher struct {
	testing.TB
	failure string
}

func (c *catcher) Fatalf(format string, args ...any) {
	c.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

// flawed returns a queue broker with the named flaw.
func flawed(flaw string) brokertest.Broker {
	down, topics := new(atomic.Bool), 0
	return brokertest.Broker{
		NewTopic: func() brokertest.Topic {
			topics++
			q := &flawedQueue{flaw: flaw, name: strconv.Itoa(topics), down: down, ready: make(chan alo.Message, 1000)}
			endpoint := broker.NewEndpoint(q, func(m alo.Message) alo.Message { return m }, q.destination)
			return brokertest.NewTopic(stream.FromSource(func() broker.Source[*alo.Message] { return q.serve }), endpoint,
				func(payloads stream.Stream[[]byte]) stream.Stream[int] {
					return stream.Send(payloads, q, func(v []byte) (alo.Message, error) { return alo.Message{Value: v}, nil })
				})
		},
		SenderOutage: func() func() {
			down.Store(true)
			return func() { down.Store(false) }
		},
	}
}

type flawedQueue struct {
	flaw, name string
	down       *atomic.Bool
	ready      chan alo.Message
	ids        atomic.Int64
}

func (q *flawedQueue) destination() delegate.Destination { return delegate.Destination{Topic: q.name} }
func (q *flawedQueue) newID() string                     { return fmt.Sprint(q.ids.Add(1)) }
func (*flawedQueue) Check(context.Context) error         { return nil }
func (*flawedQueue) Address(alo.Message) broker.Address  { return broker.Address{} }

func (q *flawedQueue) Send(ctx context.Context, m alo.Message, promise broker.Promise[int]) {
	promise.Resolve(q.SendAlone(ctx, m))
}

func (q *flawedQueue) SendAlone(ctx context.Context, m alo.Message) (int, error) {
	if q.flaw != "does not propagate" {
		m = m.WithHeaders(alo.Propagated(ctx)...)
	}
	switch down := q.down.Load(); {
	case down && q.flaw == "confirms in an outage":
		return 0, nil
	case down && q.flaw == "blames the message":
		return 0, delegate.BadData(errors.New("down"))
	case down:
		return 0, errors.New("down")
	case q.flaw == "drops headers":
		m.Headers = nil
	case q.flaw == "drops keys":
		m.Key = nil
	}
	q.ready <- alo.Message{Position: alo.Position{Topic: q.name}, ID: q.newID(), Key: m.Key, Value: m.Value, Headers: m.Headers}
	return 0, nil
}

func (q *flawedQueue) serve(ctx context.Context, out *broker.Outlet[*alo.Message]) error {
	reads := func(to delegate.Destination) bool { return to == q.destination() && q.flaw != "hides what it reads" }
	if err := out.Start(ctx, delegate.Subscription{Reads: reads}); err != nil {
		return err
	}
	l, unacked := out.Open(lane.Info{}), make(chan alo.Message, 1000)
	feed := func() {
		for {
			select {
			case m := <-q.ready:
				d := &flawedDelivery{queue: q, message: m, unacked: unacked}
				if l.Push(q.element(m), &d.Delivery, d) {
					continue
				}
				if q.flaw != "loses what it could not push" {
					q.ready <- m
				}
				return
			case <-l.Done():
				if q.flaw == "loses what it could not push" && len(q.ready) > 0 {
					<-q.ready
				}
				return
			}
		}
	}
	if q.flaw == "cannot rewind" {
		out.Go(feed)
	} else {
		l.Feed(feed)
	}
	out.Drain()
	for len(unacked) > 0 {
		q.ready <- <-unacked
	}
	return ctx.Err()
}

// element returns what the steps get for m.
func (q *flawedQueue) element(m alo.Message) *alo.Message {
	if q.flaw != "shares the key" {
		m.Key = bytes.Clone(m.Key)
	}
	if q.flaw != "shares the payload" {
		m.Value = bytes.Clone(m.Value)
	}
	return &m
}

type flawedDelivery struct {
	broker.Delivery
	queue   *flawedQueue
	message alo.Message
	unacked chan alo.Message
}

func (d *flawedDelivery) Message() (alo.Message, bool) { return d.message, true }

func (d *flawedDelivery) Settled(outcome alo.Outcome, err error) {
	q, m := d.queue, d.message
	if q.flaw != "does not count" {
		m.Redeliveries++
	}
	if q.flaw == "numbers deliveries" {
		m.ID = q.newID()
	}
	lost := map[string]alo.Outcome{"acks failures": alo.Failed, "acks the abandoned": alo.Abandoned, "acks nacks": alo.Nacked}
	switch delay := broker.NackDelay(err); {
	case q.flaw == "never acks":
		d.unacked <- m
	case outcome.Acked(), outcome == lost[q.flaw]:
	case delay > 0 && q.flaw != "ignores the delay":
		time.AfterFunc(delay, func() { q.ready <- m })
	default:
		q.ready <- m
	}
}
