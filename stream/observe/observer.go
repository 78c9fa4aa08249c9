package observe

import (
	"context"

	"github.com/aloestream/aloe/alo"
)

// Observer watches a stream run, for metrics and traces. Its methods are called from many
// goroutines and must be quick. A stream without one pays nothing for the possibility.
type Observer interface {
	// Watch is called as a Run begins, with a function that returns its present status.
	// The Run calls stop as it ends, when the status has its final totals.
	Watch(status func() Status) (stop func())

	// Begin is called as work on one message begins. The steps or the sender see the values
	// of the context that it returns. The stream calls report with [alo.Retried] for each
	// attempt that is repeated, and then exactly once with the outcome; a send ends as
	// [alo.Processed] or [alo.Failed]. To ignore the operation, return ctx and nil.
	Begin(ctx context.Context, op Operation) (_ context.Context, report func(alo.Outcome, error))
}

// BindingObserver is an [Observer] that needs neither a message nor its context, as for
// metrics. It can look its instruments up once, and not for every message.
type BindingObserver interface {
	Observer

	// Bind returns a function that the stream may call in place of Begin, for any operation
	// with the same fields as op.
	Bind(op Operation) (begin func() (report func(alo.Outcome, error)))
}

// OperationKind is the kind of work that an [Operation] is.
type OperationKind uint8

// The kinds of operation.
const (
	OperationProcess OperationKind = iota // an element's way from its source to its settlement
	OperationSend                         // one attempt of a Send step
	OperationMove                         // the move of one message by a policy
)

// Operation is a piece of work on one message.
type Operation struct {
	Kind OperationKind
	// Stream is the name given by [WithName], and Step that of the step that sends or failed.
	Stream, Step string
	// System, Server and Topic are where the message was read, or where it is sent.
	System, Server, Topic string
	// Tombstone is set if a message that is sent or moved has no value. A [BindingObserver] is not told.
	Tombstone bool
	// Group is the consumer group of a message being processed.
	Group string

	// Source is where the message being processed came from, or nil.
	Source interface{ Message() (alo.Message, bool) }
}

// Message returns the message being processed, if the operation has one.
func (op Operation) Message() (alo.Message, bool) {
	if op.Source == nil {
		return alo.Message{}, false
	}
	return op.Source.Message()
}
