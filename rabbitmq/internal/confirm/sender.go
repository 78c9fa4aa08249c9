// Package confirm sends messages on channels, and waits for the broker to confirm each.
// It does not link the client, so its tests run in virtual time.
package confirm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream"
	"github.com/aloestream/aloe/stream/broker"
)

// MaxUnconfirmed is how many messages a [Sender] has in flight at most. Large ones are fewer, and take up to 32 MiB.
const MaxUnconfirmed = 1024

const maxUnconfirmedBytes = 32 << 20

// Channel is an ordered path to a broker that confirms each message, and that may close the whole
// path over one of them. No method is called concurrently with itself.
type Channel[M, R any] interface {
	// Publish starts sending m, with the headers of alo.Propagated. It does not wait for the broker.
	Publish(ctx context.Context, m M) (Confirmation[R], error)
	IsClosed() bool
	Close() error
}

// Confirmation is the broker's coming answer to one message.
type Confirmation[R any] struct {
	// Bytes is the size of the message.
	Bytes int
	// Done closes when the broker has answered, or the channel has closed.
	Done <-chan struct{}
	// Verdict is called then, in the order of the messages. If the channel has closed and the message
	// may not be the cause, its error matches [broker.ErrSharedRefusal].
	Verdict func() (R, error)
}

// Channels is an adapter's side of a [Sender]. Open and Disconnect are called one at a time.
type Channels[M, R any] struct {
	// Timeout is how long a message may wait for a channel and for its confirmation.
	Timeout time.Duration
	// Name says which messages share a channel.
	Name func(M) string
	// Open returns a new channel, and connects first if need be. It is called again after an outage. If
	// alone is set the channel carries one message, so whatever closes it is a verdict on that.
	Open func(ctx context.Context, alone bool) (Channel[M, R], error)
	// Disconnect closes the connection, and so every channel.
	Disconnect func()
}

// Sender has the Send, SendAlone and Close of a [broker.Sender] whose broker has channels. It bounds
// what is in flight, times sends out, and replaces a channel that has closed without letting
// a message overtake one of its [broker.Series]. It is safe for concurrent use.
type Sender[M, R any] struct {
	channels Channels[M, R]
	closing  context.Context // ends when Close begins
	refuse   context.CancelFunc
	window   broker.Budget
	watching sync.WaitGroup

	turn   *semaphore.Weighted // guards shared, and all publishing
	shared map[string]*watchedChannel[M, R]
}

// watchedChannel is a channel with the sends that wait for their confirmations.
type watchedChannel[M, R any] struct {
	Channel[M, R]
	pending  chan unconfirmed[R]
	answered chan struct{} // closes after pending has, and all have been answered
}

type unconfirmed[R any] struct {
	Confirmation[R]
	promise  broker.Promise[R]
	deadline time.Time
}

// weight is the send's share of the window.
func (u *unconfirmed[R]) weight() int64 {
	return int64(max(u.Bytes, maxUnconfirmedBytes/MaxUnconfirmed))
}

// NewSender returns a sender that opens its channels on first use.
func NewSender[M, R any](channels Channels[M, R]) *Sender[M, R] {
	s := &Sender[M, R]{channels: channels, turn: semaphore.NewWeighted(1), shared: map[string]*watchedChannel[M, R]{}}
	s.closing, s.refuse = context.WithCancel(context.Background())
	return s
}

// Err returns stream.ErrSenderClosed once Close has been called, and nil before.
func (s *Sender[M, R]) Err() error {
	if s.closing.Err() != nil {
		return stream.ErrSenderClosed
	}
	return nil
}

// Send starts sending m, and resolves the promise exactly once.
func (s *Sender[M, R]) Send(ctx context.Context, m M, promise broker.Promise[R]) {
	s.send(ctx, m, false, promise)
}

// SendAlone sends m until it has a verdict of its own: first among the others, and then on channels of its own.
func (s *Sender[M, R]) SendAlone(ctx context.Context, m M) (R, error) {
	ctx, cancel := context.WithTimeout(ctx, s.channels.Timeout)
	defer cancel()
	for backoff, alone := new(broker.Backoff), false; ; alone = true {
		result, err := broker.SendAndWait(ctx, func(promise broker.Promise[R]) { s.send(ctx, m, alone, promise) })
		switch inconclusive := errors.Is(err, broker.ErrSharedRefusal); {
		case inconclusive && (!alone || broker.Sleep(ctx.Done(), backoff.Next())):
		case inconclusive:
			return result, notConfirmed(fmt.Errorf("%w after: %s", ctx.Err(), err.Error()))
		case err != nil && err == ctx.Err(): //nolint:errorlint // only the bare error has no mark yet
			return result, notConfirmed(err)
		default:
			return result, err
		}
	}
}

func notConfirmed(cause error) error {
	return delegate.Unavailable(fmt.Errorf("%w: %w", broker.ErrUnconfirmed, cause))
}

// Close refuses further sends, waits up to [broker.CloseTimeout] for the pending ones, and disconnects. It may be called again.
func (s *Sender[M, R]) Close() {
	s.refuse()
	ctx, cancel := context.WithTimeout(context.Background(), broker.CloseTimeout)
	defer cancel()
	_ = s.turn.Acquire(context.Background(), 1)
	defer s.turn.Release(1)
	_ = s.window.WaitBelow(ctx, 1)
	s.channels.Disconnect()
	for name := range s.shared {
		s.retire(name)
	}
	s.watching.Wait()
}

func (s *Sender[M, R]) send(ctx context.Context, m M, alone bool, promise broker.Promise[R]) {
	send, err := unconfirmed[R]{promise: promise, deadline: time.Now().Add(s.channels.Timeout)}, error(nil)
	if s.turn.TryAcquire(1) || s.turn.Acquire(ctx, 1) == nil {
		err = s.publish(ctx, m, alone, send)
		s.turn.Release(1)
	} else {
		err = notConfirmed(ctx.Err())
	}
	if err != nil {
		promise.Resolve(*new(R), cmp.Or(s.Err(), err))
	}
}

func (s *Sender[M, R]) publish(ctx context.Context, m M, alone bool, send unconfirmed[R]) (err error) {
	name := s.channels.Name(m)
	c := s.shared[name]
	if alone || c == nil || c.IsClosed() || !s.window.Below(maxUnconfirmedBytes) || s.Err() != nil {
		if c, err = s.prepare(ctx, name, alone, send); err != nil {
			return err
		}
		if alone {
			defer close(c.pending)
		}
	}
	if send.promise.Series().Broken() {
		return broker.ErrUnsent
	}
	if send.Confirmation, err = c.Publish(ctx, m); err == nil {
		s.window.Take(send.weight())
		c.pending <- send
	}
	return err
}

// prepare waits until there is room for one more message, and returns an open channel for it.
func (s *Sender[M, R]) prepare(ctx context.Context, name string, alone bool, send unconfirmed[R]) (*watchedChannel[M, R], error) {
	ctx, cancel := context.WithDeadline(ctx, send.deadline)
	defer cancel()
	defer context.AfterFunc(s.closing, cancel)()
	if err := cmp.Or(s.Err(), s.window.WaitBelow(ctx, maxUnconfirmedBytes)); err != nil {
		return nil, notConfirmed(err)
	}
	if c := s.shared[name]; c != nil && c.IsClosed() {
		s.retire(name)
	} else if c != nil && !alone {
		return c, nil
	}
	for backoff := new(broker.Backoff); !send.promise.Series().Broken(); {
		opened, err := s.channels.Open(ctx, alone)
		if err == nil {
			return s.watch(opened, name, alone), nil
		}
		if !errors.Is(err, delegate.ErrUnavailable) || !broker.Sleep(ctx.Done(), backoff.Next()) {
			return nil, err
		}
	}
	return nil, broker.ErrUnsent
}

// retire waits until the sends of a closed channel have failed, and so have broken their series.
func (s *Sender[M, R]) retire(name string) {
	close(s.shared[name].pending)
	<-s.shared[name].answered
	delete(s.shared, name)
}

// watch starts the goroutine that answers a new channel's sends, in their order.
func (s *Sender[M, R]) watch(opened Channel[M, R], name string, alone bool) *watchedChannel[M, R] {
	c := &watchedChannel[M, R]{Channel: opened, answered: make(chan struct{})}
	if alone {
		c.pending = make(chan unconfirmed[R], 1)
	} else {
		c.pending, s.shared[name] = make(chan unconfirmed[R], MaxUnconfirmed), c
	}
	s.watching.Go(func() {
		timeout := time.NewTimer(0)
		for send := range c.pending {
			send.promise.Resolve(s.await(&send, timeout))
			s.window.Release(send.weight())
		}
		close(c.answered)
		_ = c.Close()
	})
	return c
}

func (s *Sender[M, R]) await(send *unconfirmed[R], timeout *time.Timer) (result R, err error) {
	select {
	case <-send.Done:
	default:
		timeout.Reset(time.Until(send.deadline))
		select {
		case <-send.Done:
		case <-timeout.C:
			return result, notConfirmed(fmt.Errorf("%v have passed", s.channels.Timeout))
		}
	}
	if result, err = send.Verdict(); errors.Is(err, broker.ErrSharedRefusal) {
		err = cmp.Or(s.Err(), err)
	}
	return result, err
}
