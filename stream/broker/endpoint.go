package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

// NewEndpoint returns an endpoint that moves messages through a sender, after convert has
// made them the sender's kind. destination is the endpoint's Destination method.
//
// Letters are sent without waiting for each other. One that fails with [ErrSharedRefusal] or
// [ErrTooLarge] is sent again alone, with fewer diagnostics for as long as it is too large, and
// new letters wait for that. So a sender that knows its size limit should fail a letter before
// Send returns: no later letter can then overtake it.
func NewEndpoint[M, R any](sender Sender[M, R], convert func(alo.Message) M, destination func() delegate.Destination) delegate.Endpoint {
	return &endpoint[M, R]{sender: sender, convert: convert, destination: destination}
}

type endpoint[M, R any] struct {
	sender      Sender[M, R]
	convert     func(alo.Message) M
	destination func() delegate.Destination

	count     atomic.Int64
	pipelined Budget // the letters that await their first answer
	setAside  Budget // the letters that are to be sent alone, or are being so

	mu       sync.Mutex
	aside    []*letter
	draining bool
}

// letter is a message on its way to an endpoint.
type letter struct {
	number   int64
	ctx      context.Context
	message  alo.Message
	done     func(error)
	answered atomic.Bool
}

func (e *endpoint[M, R]) Destination() delegate.Destination { return e.destination() }

func (e *endpoint[M, R]) Check(ctx context.Context) error { return e.sender.Check(ctx) }

func (e *endpoint[M, R]) Send(ctx context.Context, m alo.Message, done func(error)) {
	if err := e.setAside.WaitBelow(ctx, 1); err != nil {
		done(delegate.Unavailable(err))
		return
	}
	l, converted := &letter{number: e.count.Add(1), ctx: ctx, message: m, done: done}, e.convert(m)
	e.pipelined.Take(1)
	e.sender.Send(ctx, converted, NewPromise(func(_ R, err error) {
		if l.answered.Swap(true) {
			return
		}
		defer e.pipelined.Release(1)
		if errors.Is(err, ErrSharedRefusal) || errors.Is(err, ErrTooLarge) {
			e.putAside(l)
		} else {
			l.done(err)
		}
	}))
}

func (e *endpoint[M, R]) putAside(l *letter) {
	e.setAside.Take(1)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.aside = append(e.aside, l)
	if !e.draining {
		e.draining = true
		go e.drain()
	}
}

// drain sends the letters that were set aside, in their original order.
func (e *endpoint[M, R]) drain() {
	for more := true; more; {
		// An earlier letter that is still on its way may yet be set aside too.
		_ = e.pipelined.WaitBelow(context.Background(), 1)
		e.mu.Lock()
		letters := e.aside
		e.aside = nil
		e.mu.Unlock()
		slices.SortFunc(letters, func(a, b *letter) int { return cmp.Compare(a.number, b.number) })
		e.sendEachAlone(letters)
		e.mu.Lock()
		more = len(e.aside) > 0
		e.draining = more
		e.mu.Unlock()
		e.setAside.Release(int64(len(letters)))
	}
}

// sendEachAlone stops at an outage, and fails the remaining letters with it. Otherwise each
// would take as long to find the outage, or would overtake the letter before it.
func (e *endpoint[M, R]) sendEachAlone(letters []*letter) {
	var outage error
	for _, l := range letters {
		err := outage
		if err == nil {
			err = e.sendAlone(l)
		}
		if !errors.Is(err, delegate.ErrBadData) && l.ctx.Err() == nil {
			outage = err
		}
		l.done(err)
	}
}

func (e *endpoint[M, R]) sendAlone(l *letter) error {
	for m := l.message; ; {
		_, err := e.sender.SendAlone(l.ctx, e.convert(m))
		smaller, ok := delegate.Shrink(m)
		if !ok || !errors.Is(err, ErrTooLarge) {
			return err
		}
		m = smaller
	}
}
