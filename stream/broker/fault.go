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
