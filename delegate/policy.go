package delegate

import (
	"context"
	"time"

	"github.com/aloestream/aloe/alo"
)

// Policy decides what to do about a failed step. Lanes call it concurrently.
//
// To write one, implement Decide or use [PolicyFunc], and wrap it in [Custom] to get the
// rules, the limit and Publish that the built-in policies have.
type Policy interface {
	// Decide returns the zero Decision to leave the failure to the next policy.
	// An error ends the subscription, and the element is delivered again.
	Decide(ctx context.Context, f Failure) (Decision, error)
}

// PolicyFunc adapts a function to [Policy].
type PolicyFunc func(ctx context.Context, f Failure) (Decision, error)

// Decide calls p.
func (p PolicyFunc) Decide(ctx context.Context, f Failure) (Decision, error) { return p(ctx, f) }

// Failure is one failed attempt of a step.
type Failure struct {
	// Err is the error as the step returned it.
	Err error
	// Step is the step's name.
	Step string
	// Input is the value that the step was given.
	Input any
	// Attempts counts the element's failed attempts at this step, this one included, starting
	// from its x-failed-attempts header and its Redeliveries.
	Attempts int
	// Redeliveries is how often a queue broker has delivered the message before (for a batch,
	// the most of any member).
	Redeliveries int
	// LastDelivery is set if the broker would destroy the message if it were handed back.
	LastDelivery bool
	// Source is the message as it was received (for a batch, the first member's), or nil
	// if the element did not come from a broker.
	Source *alo.Message
	// Applied counts how often the policy now being asked has already been applied to
	// this element at this step. For a Requeue, the broker's count stands in for that.
	Applied int
	// Held is how long the element has been held, and Probes how many rounds of probes have
	// failed during the present hold. See [Hold].
	Held   time.Duration
	Probes int
	// HoldExpired is set if a Hold has passed this failure on because its WithMaxHold had run out.
	HoldExpired bool
	// Divisible is set for a batch that can be split to find the members at fault.
	Divisible bool

	applied map[*link]int
}

// Action is what a [Decision] asks the stream to do.
type Action uint8

// The actions, each named after the built-in policy that takes it.
const (
	ActionPass    Action = iota // ask the next policy
	ActionRetry                 // call the step again after Delay
	ActionHold                  // stop the step for all lanes, and probe it after Delay
	ActionSkip                  // log the failure and ack
	ActionMove                  // send the source message to Endpoint, then ack
	ActionStop                  // end Run with the error
	ActionSplit                 // try the halves of a divisible batch; only a [Chain] decides this
	ActionRequeue               // have the broker deliver the source message again after Delay
)

// Decision is a policy's answer to a [Failure].
type Decision struct {
	Action Action
	// Delay is the wait before a retry or a probe, or until a moved or requeued message is due.
	Delay time.Duration
	// Timeout, if positive, is how much longer the element may be held before the
	// policies are asked again.
	Timeout time.Duration
	// Endpoint is where a move goes.
	Endpoint Endpoint
	// Transform, if set, changes each moved message before it is sent.
	Transform func(alo.Message, error) alo.Message
	// Done, if set, is called once the action has been taken.
	Done func()
	// OverBudget names a policy that was passed over because its budget was spent.
	OverBudget string

	holdExpired bool
}
