package mqtt

import (
	"github.com/aloestream/aloe/mqtt/internal/session"
	"github.com/aloestream/aloe/stream/broker"
)

// These say what happened. An error says whose fault it was by also matching delegate.ErrBadData,
// delegate.ErrUnavailable or stream.ErrConfig. ErrTooLarge, ErrRefused and ErrUnconfirmed are the
// same values in every adapter.
var (
	// ErrNoSubscribers means that the broker had nobody to give a message to, and so discarded
	// it. See [CreateSession].
	ErrNoSubscribers = session.ErrNoSubscribers
	// ErrInvalidMessage marks a message that MQTT or the broker does not allow, such as one with
	// a wildcard in its topic. It was not sent.
	ErrInvalidMessage = session.ErrInvalidMessage
	// ErrTooLarge marks a message over the size limit of the broker or the protocol.
	ErrTooLarge = broker.ErrTooLarge
	// ErrRefused marks a message that the broker would not take.
	ErrRefused = broker.ErrRefused
	// ErrUnconfirmed marks a message that the broker did not confirm within [Config.SendTimeout].
	// It may have arrived nonetheless.
	ErrUnconfirmed = broker.ErrUnconfirmed

	// ErrTakenOver ends a subscription whose session another client has claimed.
	ErrTakenOver = session.ErrTakenOver
)

func configError(format string, args ...any) error {
	return broker.ConfigError(system, format, args...)
}
