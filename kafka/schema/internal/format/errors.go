package format

import (
	"fmt"

	"github.com/aloestream/aloe/delegate"
	"github.com/aloestream/aloe/stream/codec"
)

// The text of an error goes into logs and dead letters, so these never quote a payload.

// ErrTooDeep is the error of a payload that goes past [MaxDepth].
var ErrTooDeep = Malformed("it is nested more than %d levels deep", MaxDepth)

// Malformed returns an error that matches codec.ErrMalformed.
func Malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %w", codec.ErrMalformed, fmt.Errorf(format, args...))
}

// Unfit returns the error for a value that its schema cannot hold.
func Unfit(cause error) error {
	return delegate.BadData(fmt.Errorf("the value does not fit its schema: %w", cause))
}

// Redact gives a cause that may quote a payload a text of its own. errors.As still finds the cause.
func Redact(cause error, format string, args ...any) error {
	return &redactedError{fmt.Sprintf(format, args...), cause}
}

type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }
