package broker_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
	"github.com/aloestream/aloe/stream/lane"
	"github.com/aloestream/aloe/stream/streamtest"
)

var (
	quiet  = stream.WithLogger(slog.New(slog.DiscardHandler))
	errBad = errors.New("bad message")
)

// manual is a sender and an endpoint whose answers the test gives.
type manual struct {
	mu      sync.Mutex
	answers []func(error)
	alone   func(alo.Message) error
}

func (*manual) Check(context.Context) error        { return nil }
func (*manual) Address(alo.Message) broker.Address { return broker.Address{} }
func (*manual) Destination() delegate.Destination  { return delegate.Destination{Topic: "dead"} }

func (m *manual) SendAlone(_ context.Context, message alo.Message) (int, error) {
	return 0, m.alone(message)
}

func (m *manual) Send(_ context.Context, _ alo.Message, promise broker.Promise[int]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.answers = append(m.answers, func(err error) { promise.Resolve(0, err) })
}

// answer answers the send with the given number, and waits for the consequences.
func (m *manual) answer(number int, err error) {
	synctest.Wait()
	m.mu.Lock()
	answer := m.answers[number]
	m.mu.Unlock()
	answer(err)
	synctest.Wait()
}

func (m *manual) endpoint() delegate.Endpoint {
	return broker.NewEndpoint(m, func(m alo.Message) alo.Message { return m }, m.Destination)
}

// unguarded is an endpoint that passes on every answer.
type unguarded struct{ *manual }

func (e unguarded) Send(ctx context.Context, m alo.Message, done func(error)) {
	e.manual.Send(ctx, m, broker.NewPromise(func(_ int, err error) { done(err) }))
}

// reporting is a sender whose answers are looked at as they come.
type reporting struct{ *manual }

func (reporting) Discarded(alo.Message, int) error { return nil }

func emptyMessage(int) (alo.Message, error) { return alo.Message{}, nil }

func TestALateRefusalOfAConfirmedSendHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, m, ended := streamtest.NewOpenSource(0, 1), new(manual), make(chan error)
		go func() { ended <- stream.Send(source.Stream(), m, emptyMessage).Run(t.Context(), quiet) }()
		m.answer(1, nil)
		m.answer(1, errBad) // while it waits for its turn
		m.answer(0, nil)
		m.answer(0, errBad) // once nothing is pending
		source.Add(2)
		m.answer(2, nil)
		source.Close()
		require.NoError(t, <-ended)
		streamtest.AssertOutcome(t, source, alo.Processed, 0, 1, 2)
	})
}

func TestSecondAnswerAcksNothingElse(t *testing.T) {
	move := func(s stream.Stream[int], to delegate.Endpoint) stream.Pipeline {
		return s.Consume(func(context.Context, int) error { return errBad }).OnError(delegate.MoveTo(to))
	}
	for name, forward := range map[string]func(stream.Stream[int], *manual) stream.Pipeline{
		"send": func(s stream.Stream[int], m *manual) stream.Pipeline {
			return stream.Send(s, m, emptyMessage)
		},
		"send that is reported": func(s stream.Stream[int], m *manual) stream.Pipeline {
			return stream.Send(s, reporting{m}, emptyMessage)
		},
		"move":                     func(s stream.Stream[int], m *manual) stream.Pipeline { return move(s, unguarded{m}) },
		"move through NewEndpoint": func(s stream.Stream[int], m *manual) stream.Pipeline { return move(s, m.endpoint()) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const answered = 200 // enough for the stream to use its records of sends again
				source, m, ended := streamtest.NewOpenSource[int](), new(manual), make(chan error)
				go func() { ended <- forward(source.Stream(), m).Run(t.Context(), quiet) }()
				for i := range answered {
					source.Add(i)
					for earlier := max(0, i-70); earlier < i; earlier++ {
						m.answer(earlier, nil)
					}
					synctest.Wait()
					require.Zero(t, source.Elements()[i].Outcome, "element %d was settled by the answer to another", i)
					m.answer(i, nil)
					require.True(t, source.Elements()[i].Outcome.Acked())
				}
				source.Close()
				require.NoError(t, <-ended)
			})
		})
	}
}

type origin struct{ broker.Delivery }

func (*origin) Settled(alo.Outcome, error)   {}
func (*origin) Message() (alo.Message, bool) { return alo.Message{}, false }

func fromSource(source broker.Source[int]) stream.Stream[int] {
	return stream.FromSource(func() broker.Source[int] { return source })
}

func TestRevokeKeepsItsTimeoutWithASlowOnDiscard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = time.Second
		var took time.Duration
		source := fromSource(func(ctx context.Context, out *broker.Outlet[int]) error {
			l := out.Open(lane.Info{})
			l.Feed(func() {
				for i := range 500 {
					o := new(origin)
					l.Push(i, &o.Delivery, o)
				}
			})
			synctest.Wait()
			began := time.Now()
			out.Revoke(timeout, l)
			took = time.Since(began)
			out.Drain()
			return ctx.Err()
		})
		slow := source.OnDiscard(func(int) { time.Sleep(20 * time.Millisecond) })
		require.NoError(t, stream.Batch(slow, 1000, time.Hour).Run(t.Context(), quiet))
		assert.GreaterOrEqual(t, took, timeout, "the hook was not slow enough to test anything")
		assert.LessOrEqual(t, took, timeout+100*time.Millisecond)
	})
}
