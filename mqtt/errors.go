package mqtt

import (
	"errors"
	"fmt"

	"github.com/aloestream/aloe/stream"
)

// These say what happened. Whose fault it was, an error says by also matching delegate.ErrBadData,
// delegate.ErrUnavailable or [stream.ErrConfig].
var (
	// ErrNoSubscribers means that the broker had nobody to give a message to, and so discarded
	// it. See [CreateSession].
	ErrNoSubscribers = errors.New("no subscription matches the topic, so the broker discarded the message")
	// ErrInvalidMessage marks a message that MQTT or the broker does not allow, such as one with
	// a wildcard in its topic. It was not sent.
	ErrInvalidMessage = errors.New("invalid message")
	// ErrTooLarge marks a message over the size limit of the broker or the protocol.
	ErrTooLarge = errors.New("message too large")
	// ErrRefused marks a message that the broker would not take.
	ErrRefused = errors.New("refused by the broker")
	// ErrUnconfirmed marks a message that the broker did not confirm within [Config.SendTimeout].
	// It may have arrived nonetheless.
	ErrUnconfirmed = errors.New("not confirmed by the broker")

	// ErrTakenOver ends a subscription whose session another client has claimed.
	ErrTakenOver = errors.New("another client connected with the same client ID")

	errMalformed = errors.New("the broker sent a malformed packet")
	errSilent    = errors.New("the broker has been silent for longer than the keep-alive")
)

func configError(format string, args ...any) error {
	return fmt.Errorf("mqtt: %w: %w", stream.ErrConfig, fmt.Errorf(format, args...))
}
