// Package alo defines the element of an Aloe stream: a value that carries its own
// acknowledgement, its context and the broker message that it came from.
//
// An [Alo] must be settled: acked once it has been dealt with, or nacked if it cannot be. A stream
// does that for its steps, so most programs meet an Alo only in Subscribe or in an operator of
// their own. In any step, [SourceOf] returns the [Message] that the value came from.
package alo

import (
	"context"
	"errors"
	"sync/atomic"
)

// ErrNacked stands in for the cause when an element is nacked with a nil error.
var ErrNacked = errors.New("nacked without a cause")

// Alo is a value that must be settled: acked once it has been dealt with, or nacked if
// it cannot be. The first settlement wins, from any goroutine, and later ones do nothing.
// An element that is never acked is delivered again by its broker.
//
// Copies of an Alo share one settlement. The zero Alo is not usable.
type Alo[T any] struct {
	value  T
	handle Handle
}

// Handle is the part of an element that does not depend on its value.
// Streams implement it; most programs need only [New].
type Handle interface {
	// Settle records what became of the element, unless it is already settled.
	Settle(Outcome, error)
	// Context returns the element's context.
	Context() context.Context
}

// New returns an element that calls ack or nack, whichever is asked for first.
// Either may be nil.
func New[T any](value T, ack func(), nack func(error)) Alo[T] {
	return Of(value, &callbacks{ack: ack, nack: nack})
}

// Of returns an element that is settled through h. Of(u, a.Handle()) gives a a new value.
func Of[T any](value T, h Handle) Alo[T] {
	return Alo[T]{value: value, handle: h}
}

// Value returns the element's value.
func (a Alo[T]) Value() T { return a.value }

// Handle returns the element without its value.
func (a Alo[T]) Handle() Handle { return a.handle }

// Ack settles the element as processed.
func (a Alo[T]) Ack() { a.handle.Settle(Processed, nil) }

// Nack settles the element as failed because of err.
func (a Alo[T]) Nack(err error) {
	if err == nil {
		err = ErrNacked
	}
	a.handle.Settle(Nacked, err)
}

// Context returns the element's context. Inside a stream it is cancelled when work on the
// element must end: once the grace period of a shutdown or a revocation has run out.
func (a Alo[T]) Context() context.Context { return a.handle.Context() }

// WithContext returns the same element with another context. The steps of a stream see
// the values of that context, but not its cancellation.
func (a Alo[T]) WithContext(ctx context.Context) Alo[T] {
	return Of(a.value, &recontexted{Handle: a.handle, ctx: ctx})
}

// Source returns the broker message that the element came from. See [SourceOf].
func (a Alo[T]) Source() (Message, bool) { return SourceOf(a.Context()) }

type callbacks struct {
	settled atomic.Bool
	ack     func()
	nack    func(error)
}

func (c *callbacks) Context() context.Context { return context.Background() }

func (c *callbacks) Settle(o Outcome, err error) {
	// Any other outcome leaves the element open, so that it can be delivered again.
	if !o.Acked() && o != Nacked || c.settled.Swap(true) {
		return
	}
	if o == Nacked && c.nack != nil {
		c.nack(err)
	} else if o != Nacked && c.ack != nil {
		c.ack()
	}
}

type recontexted struct {
	Handle
	ctx context.Context
}

// Unwrap lets a stream find its own handle again.
func (r *recontexted) Unwrap() Handle { return r.Handle }

func (r *recontexted) Context() context.Context { return r.ctx }
