// Package stream declares the error types that the engine makes and the public package stream
// publishes. It has that package's name so that %T, and with it a dead letter's reason, names
// the types as users know them.
package stream

import (
	"fmt"
	"slices"

	"github.com/aloestream/aloe/alo"
)

// StepError is a failure of a step that no policy made good.
type StepError struct {
	Step     string
	Position *alo.Position
	Attempts int
	Err      error

	hint string
}

// WithHint returns e with a remark at the end of its text.
func WithHint(e StepError, hint string) *StepError {
	e.hint = hint
	return &e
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

// MemberErrors has one entry for each member of a batch, and nil for those that succeeded.
type MemberErrors []error

func (m MemberErrors) Error() string {
	failed := m.Unwrap()
	if len(failed) == 0 {
		return "no member of the batch failed"
	}
	return fmt.Sprintf("%d of %d members of the batch failed, the first with: %v", len(failed), len(m), failed[0])
}

// Unwrap returns the entries that are not nil.
func (m MemberErrors) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(m), func(err error) bool { return err == nil })
}
