package confirm_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/rabbitmq/internal/confirm"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

var errBad = errors.New("bad message")

// silentChannel confirms nothing. Once it is closed, it takes a second to fail each message.
type silentChannel struct {
	closed    chan struct{}
	closing   sync.Once
	published chan<- int
}

func (c *silentChannel) Publish(_ context.Context, m int) (confirm.Confirmation[int], error) {
	c.published <- m
	return confirm.Confirmation[int]{Done: c.closed, Verdict: func() (int, error) {
		time.Sleep(time.Second)
		return m, broker.ErrSharedRefusal
	}}, nil
}

func (c *silentChannel) IsClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *silentChannel) Close() error { c.closing.Do(func() { close(c.closed) }); return nil }

func TestSender(t *testing.T) {
	type rig struct {
		*confirm.Sender[int, int]
		published chan int
		answers   chan error
		promise   broker.Promise[int]
		cut       func()
		down      error
	}
	test := func(name string, f func(*testing.T, *rig)) {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &rig{published: make(chan int, 2*confirm.MaxUnconfirmed), answers: make(chan error, 2*confirm.MaxUnconfirmed), cut: func() {}}
				r.promise = broker.NewPromise(func(_ int, err error) { r.answers <- err })
				r.Sender = confirm.NewSender(confirm.Channels[int, int]{
					Timeout: time.Minute, Name: func(int) string { return "" }, Disconnect: func() { r.cut() },
					Open: func(context.Context, bool) (confirm.Channel[int, int], error) {
						c := &silentChannel{closed: make(chan struct{}), published: r.published}
						r.cut = func() { _ = c.Close() }
						return c, r.down
					},
				})
				defer r.Close()
				f(t, r)
			})
		})
	}
	test("a new channel lets nothing overtake what the last one lost", func(t *testing.T, r *rig) {
		inOrder := r.promise.In(new(broker.Series))
		r.Send(t.Context(), 1, inOrder)
		r.cut()
		r.Send(t.Context(), 2, inOrder)
		require.ErrorIs(t, <-r.answers, broker.ErrSharedRefusal)
		require.ErrorIs(t, <-r.answers, broker.ErrUnsent)
		assert.Len(t, r.published, 1)
	})
	test("the window is bounded, and a silent broker is an outage", func(t *testing.T, r *rig) {
		for i := range confirm.MaxUnconfirmed {
			r.Send(t.Context(), i, r.promise)
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		r.Send(impatient, -1, r.promise)
		assert.Len(t, r.published, confirm.MaxUnconfirmed)
		for range confirm.MaxUnconfirmed + 1 {
			err := <-r.answers
			require.ErrorIs(t, err, broker.ErrUnconfirmed)
			require.ErrorIs(t, err, delegate.ErrUnavailable)
		}
	})
	test("an outage is waited out, and then named", func(t *testing.T, r *rig) {
		r.down = delegate.Unavailable(errBad)
		began := time.Now()
		_, err := r.SendAlone(t.Context(), 1)
		require.ErrorIs(t, err, errBad)
		assert.Equal(t, time.Minute, time.Since(began))
	})
	test("Close waits, and then fails what is left", func(t *testing.T, r *rig) {
		r.Send(t.Context(), 1, r.promise)
		began := time.Now()
		r.Close()
		assert.Equal(t, broker.CloseTimeout+time.Second, time.Since(began))
		r.Send(t.Context(), 2, r.promise)
		require.ErrorIs(t, <-r.answers, stream.ErrSenderClosed)
		require.ErrorIs(t, <-r.answers, stream.ErrSenderClosed)
	})
}
