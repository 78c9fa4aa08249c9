package stream

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/aloestream/aloe/alo"
	"github.com/aloestream/aloe/delegate"
)

var (
	// ErrConfig marks a mistake in how a stream, a policy or a broker client is set up.
	// [Stream.ResubscribeOnError] does not retry it.
	ErrConfig = delegate.ErrConfig
	// ErrStopped marks a failure to which the Stop policy was applied.
	ErrStopped = errors.New("stopped by policy")
	// ErrGraceExpired means that work was still going on when the grace period ended.
	// Its elements were not acked.
	ErrGraceExpired = errors.New("the grace period expired")
	// ErrInterrupted means that a finite stream was stopped before its end.
	ErrInterrupted = errors.New("stopped before the end of the input")
)

// StepError is a failure of a step that no policy made good.
type StepError struct {
	// Step is the step's name. See [Named].
	Step string
	// Position is where the element was read, or nil if it did not come from a broker.
	Position *alo.Position
	// Attempts counts the element's failed attempts.
	Attempts int
	// Err is the step's error, joined with that of any delegator, policy or move that
	// failed to deal with it.
	Err error

	hint string
}

func (e *StepError) Error() string {
	text := "step " + e.Step + " failed"
	if e.Position != nil {
		text += " at " + e.Position.String()
	}
	if e.Attempts > 1 {
		text += fmt.Sprintf(" after %d attempts", e.Attempts)
	}
	text += ": " + e.Err.Error()
	if e.hint != "" {
		text += " (" + e.hint + ")"
	}
	return text
}

// Unwrap returns Err.
func (e *StepError) Unwrap() error { return e.Err }

// causeOf returns a nack's error as user code is given it: as the step returned it.
func causeOf(err error) error {
	if se, ok := err.(*StepError); ok { //nolint:errorlint // only the engine's own wrapping is removed
		return se.Err
	}
	return err
}

// withFurtherError adds to a failure the error met in dealing with it.
func withFurtherError(failure, further error) error {
	cause := causeOf(failure)
	if errors.Is(further, cause) {
		cause = further
	} else {
		cause = fmt.Errorf("%w; then %w", cause, further)
	}
	if se, ok := failure.(*StepError); ok { //nolint:errorlint // as in causeOf
		return &StepError{Step: se.Step, Position: se.Position, Attempts: se.Attempts, Err: cause}
	}
	return cause
}

// PanicError is a panic in user code, turned into an error.
type PanicError struct {
	// Value is what was passed to panic.
	Value any
	// Stack is the stack of the goroutine that panicked.
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v\n%s", e.Value, e.Stack) }

// Unwrap returns Value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// catch, when deferred, stores a panic in *err.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = panicked(value)
	}
}

func panicked(value any) error { return &PanicError{Value: value, Stack: debug.Stack()} }

// safely calls f and returns its error or its panic.
func safely(f func() error) (err error) {
	defer catch(&err)
	return f()
}

// isFinal reports whether subscribing again is pointless or forbidden after err.
func isFinal(err error) bool {
	return errors.Is(err, ErrStopped) || errors.Is(err, ErrConfig)
}
