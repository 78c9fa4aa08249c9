package engine

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/aloestream/aloe/delegate"
	streamerr "github.com/aloestream/aloe/internal/streamerr"
)

// The errors that package stream publishes and explains.
var (
	ErrStopped      = errors.New("stopped by policy")
	ErrGraceExpired = errors.New("the grace period expired")
	ErrInterrupted  = errors.New("stopped before the end of the input")
	ErrSenderClosed = ConfigError("the sender is closed")
)

// CauseOf returns a nack's error as user code is given it: as the step returned it.
func CauseOf(err error) error {
	if se, ok := err.(*streamerr.StepError); ok { //nolint:errorlint // only the engine's own wrapping is removed
		return se.Err
	}
	return err
}

// withFurtherError adds to a failure the error met in dealing with it.
func withFurtherError(failure, further error) error {
	cause := CauseOf(failure)
	if errors.Is(further, cause) {
		cause = further
	} else {
		cause = fmt.Errorf("%w; then %w", cause, further)
	}
	if se, ok := failure.(*streamerr.StepError); ok { //nolint:errorlint // as in CauseOf
		return &streamerr.StepError{Step: se.Step, Position: se.Position, Attempts: se.Attempts, Err: cause}
	}
	return cause
}

// catch, when deferred, stores a panic in *err.
func catch(err *error) {
	if value := recover(); value != nil {
		*err = panicked(value)
	}
}

func panicked(value any) error { return &streamerr.PanicError{Value: value, Stack: debug.Stack()} }

// Safely calls f and returns its error or its panic.
func Safely(f func() error) (err error) {
	defer catch(&err)
	return f()
}

// RulesOutRestart reports whether subscribing again is pointless or forbidden after err.
func RulesOutRestart(err error) bool {
	return errors.Is(err, ErrStopped) || errors.Is(err, delegate.ErrConfig)
}

// ConfigError returns an error that matches delegate.ErrConfig.
func ConfigError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", delegate.ErrConfig, fmt.Sprintf(format, args...))
}
