package fault

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloestream/aloe/stream"
)

// Explain says what failed.
func Explain(what string, err error) error { return fmt.Errorf("kafka: %s: %w", what, err) }

func ConfigError(format string, args ...any) error {
	return fmt.Errorf("kafka: %w: %w", stream.ErrConfig, fmt.Errorf(format, args...))
}

func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func Has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// credentialError is the failure to get a token or a certificate.
type credentialError struct{ cause error }

func (e *credentialError) Error() string { return "cannot load the credential: " + e.cause.Error() }

func (e *credentialError) Unwrap() error { return e.cause }

func WrapCredentialError(err error) error {
	if err == nil {
		return nil
	}
	return &credentialError{err}
}
