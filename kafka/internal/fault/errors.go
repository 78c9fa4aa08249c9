package fault

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloestream/aloe/stream/broker"
)

// Explain says what failed.
func Explain(what string, err error) error { return fmt.Errorf("kafka: %s: %w", what, err) }

// ConfigError returns an error that wraps stream.ErrConfig.
func ConfigError(format string, args ...any) error {
	return broker.ConfigError("kafka", format, args...)
}

// IsAny reports whether err matches one of the targets.
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// Has reports whether err wraps an error of type E.
func Has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// credentialError is the failure to get a token or a certificate.
type credentialError struct{ cause error }

func (e *credentialError) Error() string { return "cannot load the credential: " + e.cause.Error() }

func (e *credentialError) Unwrap() error { return e.cause }

// WrapCredentialError marks err as a failure to get a token or a certificate. It returns nil for
// nil.
func WrapCredentialError(err error) error {
	if err == nil {
		return nil
	}
	return &credentialError{err}
}

// mismatchError says that a client and a broker's port disagree about TLS or SASL.
type mismatchError struct {
	cause   string
	symptom error
}

func (e *mismatchError) Error() string { return fmt.Sprintf("%s (%v)", e.cause, e.symptom) }

func (e *mismatchError) Unwrap() error { return e.symptom }

// Mismatch explains a failed connection by a disagreement about TLS or SASL, which counts as a
// denied credential.
func Mismatch(cause string, symptom error) error { return &mismatchError{cause, symptom} }
