package broker

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/aloestream/aloe/internal/fault"
	"github.com/aloestream/aloe/stream/observe"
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

// Login remembers since when a broker has refused the credentials, for a health check. The zero value is
// ready, and is safe for concurrent use.
type Login struct{ refused atomic.Pointer[time.Time] }

// Accepted notes that the credentials work.
func (l *Login) Accepted() { l.refused.Store(nil) }

// Refused returns err as an [observe.LoginError] that has lasted from the first refusal since they last worked.
func (l *Login) Refused(err error) error {
	now := time.Now()
	l.refused.CompareAndSwap(nil, &now)
	return &observe.LoginError{Since: *cmp.Or(l.refused.Load(), &now), Err: err}
}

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
