package mqtt

import (
	"bytes"
	"time"

	"github.com/aloestream/aloe/mqtt/internal/session"
)

// Will is a message that the broker publishes when a connection is lost. An orderly stop withdraws it.
type Will struct {
	Topic string
	// Payload may take up to 65,535 bytes.
	Payload []byte
	// QoS is AtLeastOnce by default.
	QoS    QoS
	Retain bool
	// Delay is how long a receiver has to reconnect before its will is published. It needs MQTT 5.
	// A sender with a clean session has its will published at once.
	Delay time.Duration
}

// resolve checks the will, which may be nil.
func (w *Will) resolve(version Version) (*session.Will, error) {
	switch {
	case w == nil:
		return nil, nil
	case !w.QoS.valid():
		return nil, configError("Will.QoS is %d; use mqtt.AtMostOnce, mqtt.AtLeastOnce or mqtt.ExactlyOnce", w.QoS)
	case len(w.Payload) > maxString:
		return nil, configError("Will.Payload is longer than %d bytes", maxString)
	case w.Delay < 0:
		return nil, configError("Will.Delay must not be negative")
	case w.Delay > 0 && version == V311:
		return nil, configError("MQTT 3.1.1 has no Will.Delay")
	}
	will := &session.Will{Topic: w.Topic, Payload: bytes.Clone(w.Payload), QoS: w.QoS.level(), Retain: w.Retain, Delay: session.Seconds(w.Delay)}
	return will, checkFixedTopic("Config.Will", w.Topic)
}
