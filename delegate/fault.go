package delegate

import (
	"time"

	"github.com/aloestream/aloe/internal/fault"
)

// An error says whose fault it is by matching one of these. An error that matches none may be
// anybody's fault, and the policies treat it as the message's.
var (
	// ErrBadData marks the fault of the message itself, so that trying again cannot help.
	// See [BadData].
	ErrBadData = fault.ErrBadData
	// ErrUnavailable marks the fault of a dependency that is down, slow, throttled or refusing.
	// See [Unavailable].
	ErrUnavailable = fault.ErrUnavailable
	// ErrConfig marks a mistake in how a stream, a policy or a broker client is set up, such as
	// a topic, a right or a credential that has not worked since Run began. No catch-all policy
	// but Stop applies to it, and a resubscription does not retry it. It is the same error as
	// stream.ErrConfig.
	ErrConfig = fault.ErrConfig
)

// BadData marks err as the message's own fault. The result matches [ErrBadData] in place of any
// earlier mark, and keeps the text and the causes of err. BadData(nil) is nil.
func BadData(err error) error { return fault.Mark(err, fault.BadData) }

// Unavailable marks err as the fault of a dependency, so that a catch-all policy holds the
// element and does not give it up. The result matches [ErrUnavailable] in place of any earlier
// mark, and keeps the text and the causes of err. Unavailable(nil) is nil.
func Unavailable(err error) error { return fault.Mark(err, fault.Unavailable) }

// RetryAfter is [Unavailable] for a dependency that has said when to come back, as with HTTP's
// Retry-After. The step that failed is not called again, for any element, until d has passed.
func RetryAfter(err error, d time.Duration) error { return fault.Throttle(err, d) }
