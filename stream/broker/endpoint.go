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
	"github.com/aloestream/aloe/internal/engine"
)

// NewEndpoint returns an endpoint that moves messages through a sender, after convert has
// made them the sender's kind. destination is the endpoint's Destination method.
//
// Letters are sent without waiting for each other, in one [Series]. Those that fail with
// [ErrSharedRefusal] or [ErrTooLarge] are sent again in their order, and new letters wait for
// that. A letter that is too large even alone is sent with fewer and fewer diagnostics.
func NewEndpoint[M, R any](sender Sender[M, R], convert func(alo.Message) M, destination func() delegate.Destination, opts ...EndpointOption) delegate.Endpoint {
	e := &endpoint[M, R]{sender: sender, convert: convert, destination: destination, series: new(Series)}
	for _, opt := range opts {
		opt(&e.endpointOptions)
	}
	return e
}

// EndpointOption configures [NewEndpoint].
type EndpointOption func(*endpointOptions)

type endpointOptions struct{ keepSource bool }

// KeepSource has a letter refused as too large rather than sent without the headers that say where it came from.
func KeepSource() EndpointOption { return func(o *endpointOptions) { o.keepSource = true } }

type endpoint[M, R any] struct {
	endpointOptions
	sender      Sender[M, R]
	convert     func(alo.Message) M
	destination func() delegate.Destination
	unanswered  Budget    // counts the letters that are with the sender
	spare       sync.Pool // of the letters that have been confirmed

	series   *Series                  // changes only while no letter is unanswered
	recovery atomic.Pointer[recovery] // nil unless a letter has failed

	mu     sync.Mutex
	failed []*letter[R]
}

// recovery lasts from a failure until all the failed letters have been seen through.
type recovery struct {
	over   chan struct{}
	outage error // what the last letters were failed with, if anything. It is final once over has closed
}

// letter is a message on its way to an endpoint.
type letter[R any] struct {
	answers engine.Answers[R]
	number  int64
	ctx     context.Context
	message alo.Message
	done    func(error)
	err     error // of the last send
}

// inconclusive reports whether the letter's last answer was no verdict on it.
func (l *letter[R]) inconclusive() bool {
	return errors.Is(l.err, ErrSharedRefusal) || errors.Is(l.err, ErrTooLarge)
}

// due reports whether the letter is to be sent again. One whose context has ended is not: its
// message may have a new owner, and a sender heeds the context only while it waits.
func (l *letter[R]) due() bool { return l.inconclusive() && l.ctx.Err() == nil }

func (e *endpoint[M, R]) Destination() delegate.Destination { return e.destination() }

func (e *endpoint[M, R]) Check(ctx context.Context) error { return e.sender.Check(ctx) }

func (e *endpoint[M, R]) Send(ctx context.Context, m alo.Message, done func(error)) {
	converted := e.convert(m)
	l, ok := e.spare.Get().(*letter[R])
	if !ok {
		l = new(letter[R])
		l.answers.F = func(_ R, err error) { e.answered(l, err) }
	}
	l.ctx, l.message, l.done = ctx, m, done
	series, err := e.admit(l)
	if err != nil {
		done(err)
		return
	}
	e.sender.Send(ctx, converted, l.answers.Promise(series))
}

// admit numbers a new letter, once no earlier one is waiting to be sent again. If the earlier
// ones fail with an outage meanwhile, so does this one, or it would overtake them.
func (e *endpoint[M, R]) admit(l *letter[R]) (*Series, error) {
	for {
		// Counted before the check, so that a recovery either stops this letter or waits for it.
		e.unanswered.Take(1)
		r := e.recovery.Load()
		if r == nil {
			l.number = e.unanswered.Taken()
			return e.series, nil
		}
		e.unanswered.Release(1)
		select {
		case <-r.over:
			if r.outage != nil {
				return nil, r.outage
			}
		case <-l.ctx.Done():
			return nil, delegate.Unavailable(l.ctx.Err())
		}
	}
}

// answered takes the answer for a letter that has been counted as unanswered.
func (e *endpoint[M, R]) answered(l *letter[R], err error) {
	defer e.unanswered.Release(1)
	done := l.done
	if l.err = err; err == nil {
		l.ctx, l.message, l.done = nil, alo.Message{}, nil
		e.spare.Put(l)
	} else if e.noteFailure(l); l.inconclusive() {
		return
	}
	done(err)
}

func (e *endpoint[M, R]) noteFailure(l *letter[R]) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failed = append(e.failed, l)
	if e.recovery.Load() == nil {
		e.recovery.Store(&recovery{over: make(chan struct{})})
		go e.recover(e.recovery.Load())
	}
}

// awaitFailed waits until every letter has its answer, and returns the failed ones in their order.
func (e *endpoint[M, R]) awaitFailed() []*letter[R] {
	_ = e.unanswered.WaitBelow(context.Background(), 1)
	e.mu.Lock()
	defer e.mu.Unlock()
	letters := e.failed
	e.failed = nil
	slices.SortFunc(letters, func(a, b *letter[R]) int { return cmp.Compare(a.number, b.number) })
	return letters
}

// recover sends the failed letters again in groups. A group doubles after a success and halves
// after a failure, so a culprit soon ends up alone. At an outage it fails the remaining letters
// with it. Otherwise each would take as long to find the outage, or would overtake the letter before it.
func (e *endpoint[M, R]) recover(r *recovery) {
	for letters, group := e.awaitFailed(), 1; len(letters) > 0; {
		l := letters[0]
		switch {
		case !l.inconclusive(): // it has had its answer
		case !l.due():
			l.done(delegate.Unavailable(l.ctx.Err()))
		case r.outage != nil:
			l.done(r.outage)
		case group > 1:
			letters, group = e.resend(letters, group)
			continue
		default:
			l.err, group = e.sendAlone(l), 2
			l.done(l.err)
		}
		if r.outage == nil && !errors.Is(l.err, delegate.ErrBadData) && l.ctx.Err() == nil {
			r.outage = l.err
		}
		letters = letters[1:]
	}
	e.series = new(Series)
	e.recovery.Store(nil)
	close(r.over)
}

// resend sends a group of the first letters. It returns the letters that are left, and the size of the next group.
func (e *endpoint[M, R]) resend(letters []*letter[R], group int) ([]*letter[R], int) {
	series, sent := new(Series), 0
	for ; sent < min(group, len(letters)) && letters[sent].due() && !series.Broken(); sent++ {
		e.unanswered.Take(1)
		e.sender.Send(letters[sent].ctx, e.convert(letters[sent].message), letters[sent].answers.Promise(series))
	}
	failed := e.awaitFailed()
	left := letters[sent-len(failed):]
	if copy(left, failed) > 0 {
		return left, sent / 2
	}
	return left, 2 * sent
}

func (e *endpoint[M, R]) sendAlone(l *letter[R]) error {
	for m := l.message; ; {
		_, err := e.sender.SendAlone(l.ctx, e.convert(m))
		smaller, ok := delegate.Shrink(m)
		if !ok || !errors.Is(err, ErrTooLarge) || e.keepSource && !hasSource(smaller) {
			return err
		}
		m = smaller
	}
}

func hasSource(letter alo.Message) bool {
	for _, h := range delegate.FailureHeaders(letter.Headers) {
		if h.Key == delegate.HeaderSourceTopic {
			return true
		}
	}
	return false
}
