package session

import (
	"hash/maphash"
	"strings"
	"time"
)

const (
	maxSuspects = maxInFlight
	// suspectLifetime is how long a suspect that is not sent again is remembered.
	suspectLifetime = 5 * time.Minute
)

// suspects remembers the messages that were refused in a way that may or may not be their own
// fault. A broker that hangs up without a reason may dislike the message, forbid its topic, or
// be failing. One that calls a topic invalid may mean the part that came from the message, or
// the part that every message has.
//
// So the first refusal is never the message's fault. A later one is, if the broker has confirmed
// a comparable message in between. If the broker ever accepts a message that it had refused, its
// refusals prove nothing, and all suspects are forgotten.
type suspects map[fingerprint]*suspect

// fingerprint recognises a message that is sent again. It leaves out the properties, because
// tracing headers differ from one attempt to the next.
type fingerprint struct {
	topic   string
	payload uint64
}

type suspect struct {
	cause      cause // unexplained or topicName
	route      *Route
	flags      byte // the QoS and the retain flag
	refused    time.Time
	singledOut bool // the broker has confirmed a comparable message since the first refusal
}

var fingerprintSeed = maphash.MakeSeed()

func (send *PendingSend) fingerprint() fingerprint {
	return fingerprint{send.Topic, maphash.Bytes(fingerprintSeed, send.payload())}
}

// singledOut reports whether the broker has refused send for this cause, and then confirmed a
// comparable message.
func (s suspects) singledOut(send *PendingSend, c cause) bool {
	known := s[send.fingerprint()]
	return known != nil && known.cause == c && known.singledOut
}

// concern reports whether the fate of send could single out a suspect.
func (s suspects) concern(send *PendingSend) bool {
	for key, known := range s {
		if known.route == send.Route || key.topic == send.Topic {
			return true
		}
	}
	return false
}

// refused notes a refusal of send, and reports whether it is send's own fault.
func (s suspects) refused(send *PendingSend, c cause) (guilty bool) {
	key := send.fingerprint()
	if s.singledOut(send, c) {
		delete(s, key)
		return true
	}
	if s[key] != nil || len(s) < maxSuspects {
		s[key] = &suspect{cause: c, route: send.Route, flags: send.flags(), refused: time.Now()}
	}
	return false
}

// confirmed notes that the broker has taken send.
func (s suspects) confirmed(send *PendingSend, now time.Time) {
	if len(s) == 0 {
		return
	}
	if send.hangUps > 0 || s[send.fingerprint()] != nil {
		clear(s)
	}
	for key, known := range s {
		switch {
		case now.Sub(known.refused) > suspectLifetime:
			delete(s, key)
		case known.singledOut:
		case known.cause == topicName:
			known.singledOut = send.Route == known.route && send.Topic != key.topic && firstLevel(send.Topic) == firstLevel(key.topic)
		default: // Rights can differ by topic, by QoS and by the retain flag.
			known.singledOut = send.Topic == key.topic && send.flags() == known.flags
		}
	}
}

func firstLevel(topic string) string {
	level, _, _ := strings.Cut(topic, "/")
	return level
}
