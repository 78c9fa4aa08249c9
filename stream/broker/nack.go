package broker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aloestream/aloe/internal/fault"
)

// NackMode says what a queue's source does with a nack that no delegator has taken.
type NackMode uint8

const (
	// NackEmit ends the subscription with the failure, and leaves the message unfinished. It is the default.
	NackEmit NackMode = iota
	// NackRequeue hands the message back to the broker, and goes on. Nothing limits how often, but the broker.
	NackRequeue
	// NackReject tells the broker not to deliver the message again. The broker then puts it in a
	// dead-letter queue of its own if it has been set up to, and otherwise discards it.
	NackReject
)

var nackModeNames = []string{NackEmit: "emit", NackRequeue: "requeue", NackReject: "reject"}

// For returns what to do with a message that was nacked with err. That is NackRequeue whatever the
// mode, if delegate.Requeue has decided so. A message is not rejected for a fault that is known to
// be someone else's: it is requeued for an outage, and a configuration error is emitted.
func (m NackMode) For(err error) NackMode {
	_, requeued := fault.Requeued(err)
	switch kind := fault.Of(err); {
	case requeued, m == NackReject && kind == fault.Unavailable:
		return NackRequeue
	case kind == fault.Config:
		return NackEmit
	}
	return m
}

// Validate returns an error unless m is one of the constants.
func (m NackMode) Validate() error {
	if int(m) >= len(nackModeNames) {
		return fmt.Errorf("%d is not a NackMode", m)
	}
	return nil
}

// String returns "emit", "requeue" or "reject".
func (m NackMode) String() string {
	if m.Validate() != nil {
		return fmt.Sprintf("NackMode(%d)", m)
	}
	return nackModeNames[m]
}

// MarshalText returns what String does.
func (m NackMode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads what String returns, in any case.
func (m *NackMode) UnmarshalText(text []byte) error {
	i := slices.Index(nackModeNames, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("%q is none of %s", text, strings.Join(nackModeNames, ", "))
	}
	*m = NackMode(i)
	return nil
}

// NackDelay returns how long a queue should wait before it delivers a message again that was
// nacked with err. That is 0 unless the error comes from delegate.Requeue or delegate.RetryAfter.
func NackDelay(err error) time.Duration {
	delay, _ := fault.Requeued(err)
	return max(delay, fault.RetryAfter(err))
}
