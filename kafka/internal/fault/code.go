package fault

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// codedError is a broker.CodedError. It adds no text.
type codedError struct {
	error
	code string
}

func (e *codedError) ErrorType() string { return e.code }

func (e *codedError) Unwrap() error { return e.error }

// withCode lets telemetry name the error code of Kafka that err wraps.
func withCode(err error) error {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return &codedError{err, refusal.Message}
	}
	return err
}
