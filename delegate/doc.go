// Package delegate says what to do about a failure.
//
// A [Policy] is given to a stream's OnError and covers the steps before it:
//
//	OnError(delegate.Production(deadLetters))
//
// [Production] is a chain of some of the built-in policies, which are [Retry], [RetryForever], [Hold],
// [MoveTo], [Requeue], [Skip] and [Stop]. They are immutable: each method returns a changed copy. [Chain]
// has the rules by which one of several is chosen.
//
// [BadData], [Unavailable] and [RetryAfter] mark whose fault an error is. A message is never
// given up for a fault that is known not to be its own, unless a rule asks for that.
//
// An [ErrorDelegator] is given to a stream's AddErrorDelegation, and receives the values
// that the steps after it nack.
//
// Both select errors with a matcher, which is any func(error) bool. See [Is] and [As].
//
// An application needs no more than that. A stream calls [NewChain] and [Letter] itself, and the
// author of an [Endpoint] calls [Shrink]. The Header constants name what a move adds to a message.
package delegate
