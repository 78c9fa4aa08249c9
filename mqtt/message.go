package mqtt

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// QoS is a quality of service. The zero QoS is AtLeastOnce, so that QoS 0 has to be asked
// for by name.
type QoS int8

// The qualities of service.
const (
	// AtMostOnce is QoS 0: nothing is acknowledged, and nothing is delivered again.
	AtMostOnce QoS = -1
	// AtLeastOnce is QoS 1.
	AtLeastOnce QoS = 1
	// ExactlyOnce is QoS 2. Processing is still at least once: a message that was
	// not finished when its connection ended is delivered again.
	ExactlyOnce QoS = 2
)

// level returns the number that the protocol uses.
func (q QoS) level() byte {
	if q == 0 {
		return 1
	}
	return byte(max(q, 0))
}

func (q QoS) valid() bool { return q >= AtMostOnce && q <= ExactlyOnce }

// UnmarshalText reads the protocol's number, so that "0" is AtMostOnce.
func (q *QoS) UnmarshalText(text []byte) error {
	parsed, ok := map[string]QoS{"0": AtMostOnce, "1": AtLeastOnce, "2": ExactlyOnce}[strings.TrimSpace(string(text))]
	if !ok {
		return fmt.Errorf("the QoS %q is not 0, 1 or 2", text)
	}
	*q = parsed
	return nil
}

// MarshalText is the inverse of [QoS.UnmarshalText].
func (q QoS) MarshalText() ([]byte, error) { return []byte{'0' + q.level()}, nil }

// Message is a message that was received, or is to be sent. A step may change a received
// one, down to its bytes: a dead letter is made from a copy.
type Message struct {
	Topic   string
	Payload []byte
	// QoS is how the message was delivered. A sender always has its messages confirmed, so it
	// uses QoS 1 for anything but ExactlyOnce.
	QoS QoS
	// Retain asks the broker to keep the message for future subscribers. On a received message
	// it means that this is such a kept copy, and not a live one.
	Retain bool
	// Duplicate is set if the broker has tried to deliver the message before. Senders ignore it.
	Duplicate bool

	// The rest are properties of MQTT 5. On MQTT 3.1.1 they are neither received nor sent.

	// UserProperties are in their original order, and keys may repeat. A sender escapes those
	// that MQTT does not allow, such as text with a line break.
	UserProperties  []UserProperty
	ContentType     string
	ResponseTopic   string
	CorrelationData []byte
	// PayloadIsText declares that Payload is UTF-8.
	PayloadIsText bool
	// Expiry is how much longer the broker may keep the message, in whole seconds. Zero is for ever.
	Expiry time.Duration
}

// UserProperty is a header of an MQTT 5 message.
type UserProperty struct{ Key, Value string }

// UserProperty returns the value of the last user property with the given key.
func (m *Message) UserProperty(key string) (string, bool) {
	for _, p := range slices.Backward(m.UserProperties) {
		if p.Key == key {
			return p.Value, true
		}
	}
	return "", false
}
