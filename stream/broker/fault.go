package broker

import (
	"time"

	"github.com/aloestream/aloe/internal/fault"
)

// Denied marks the error for a topic, a right or a credential that does not work. worked is
// when that very thing last did work, or the zero time if it never has. Denied(nil, t) is nil.
//
// The error matches stream.ErrConfig. But a stream whose Run had begun by then takes it for
// an outage, and its policies and its caller see delegate.ErrUnavailable instead.
//
// An adapter marks a broker's verdict on one very message with delegate.BadData. A stream takes
// every error of a sender or an endpoint that has no mark for unavailable.
func Denied(err error, worked time.Time) error { return fault.Deny(err, worked) }

// AsOutage returns an error that is [Denied] for something that has ever worked as an outage, and any
// other error as it is. A source asks it whether to keep trying.
func AsOutage(err error) error { return fault.Since(time.Unix(0, 0), err) }

// CodedError is an error that carries a broker's own code. An adapter may wrap one in any error that
// it returns, and telemetry then reports the code, as OpenTelemetry's error.type.
type CodedError interface {
	error
	// ErrorType returns the name of the code, such as "TOPIC_AUTHORIZATION_FAILED", or "" if there
	// is none. It becomes a metric label, so it comes from a fixed list and never from a message.
	ErrorType() string
}

// WithCode returns err as a [CodedError].
func WithCode(err error, code string) error { return codedError{err, code} }

type codedError struct {
	error
	code string
}

func (e codedError) Unwrap() error     { return e.error }
func (e codedError) ErrorType() string { return e.code }
