package stream

import (
	"errors"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/internal/engine"
	"github.com/aloestream/aloe/internal/fault"
	streamerr "github.com/aloestream/aloe/internal/streamerr"
)

// The errors that a run can end with, and then those of the commands of a [Supervisor].
var (
	// ErrConfig marks a mistake in how a stream, a policy or a broker client is set up.
	// [Stream.ResubscribeOnError] does not retry it.
	ErrConfig = delegate.ErrConfig
	// ErrStopped marks a failure to which the Stop policy was applied.
	ErrStopped = engine.ErrStopped
	// ErrGraceExpired means that work was still going on when the grace period ended.
	// Its elements were not acked.
	ErrGraceExpired = engine.ErrGraceExpired
	// ErrInterrupted means that a finite stream was stopped before its end.
	ErrInterrupted = engine.ErrInterrupted
	// ErrEvicted is the failure of an element that [Supervisor.Evict] has removed.
	ErrEvicted = fault.ErrEvicted
	// ErrCrashed is the failure of a message that kills the process. The crash guard has found that
	// out, and does not run it again. See docs/crashes.md.
	ErrCrashed = fault.ErrCrashed
	// ErrInactive is the error of [Stream.EnforceActivity].
	ErrInactive = errors.New("the stream is inactive")
	// ErrSenderClosed is the error of a send through a sender that has been closed. It wraps [ErrConfig].
	ErrSenderClosed = engine.ErrSenderClosed

	// ErrUnknownDefinition means that a supervisor has no definition of the given name.
	ErrUnknownDefinition = errors.New("no such stream")
	// ErrNotRunning means that a definition has been stopped or has failed, or that its
	// supervisor has shut down.
	ErrNotRunning = errors.New("not running")
	// ErrNoSuchElement means that the element to evict is not in a step of this process.
	ErrNoSuchElement = engine.ErrNoSuchElement
	// ErrEvictionRefused means that the element to evict has been left where it is. The error says why.
	ErrEvictionRefused = engine.ErrEvictionRefused
)

// StepError is a failure of a step that no policy made good. A *StepError unwraps to Err.
//
//	Step     string        // the step's name; see Named
//	Position *alo.Position // where the element was read, or nil if it did not come from a broker
//	Attempts int           // the element's failed attempts at this step
//	Err      error         // the step's error, with that of any delegator, policy or move that failed too
type StepError = streamerr.StepError

// PanicError is a panic in user code, turned into an error. A *PanicError unwraps to Value if
// that is an error.
//
//	Value any    // what was passed to panic
//	Stack []byte // the stack of the goroutine that panicked
type PanicError = streamerr.PanicError

// MemberErrors is a slice of errors that a handler of [ConsumeBatches] or [MapBatches] returns to
// blame some members of its batch: one entry for each member, in the order given, and nil for those that succeeded.
type MemberErrors = streamerr.MemberErrors
