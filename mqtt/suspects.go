package mqtt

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
// a comparable message in between, and has not since gone back on any such refusal.
type suspects map[fingerprint]*suspect

// fingerprint recognises a message that is sent again. It leaves out the properties, because
// tracing headers differ from one attempt to the next.
type fingerprint struct {
	topic   string
	payload uint64
}

type suspect struct {
	cause      cause // unexplained or topicName
	route      *route
	flags      byte // the QoS and the retain flag
	refused    time.Time
	singledOut bool // the broker has confirmed a comparable message since the first refusal
}

var fingerprintSeed = maphash.MakeSeed()

func (f *flight) fingerprint() fingerprint {
	return fingerprint{f.topic, maphash.Bytes(fingerprintSeed, f.payload())}
}

// singledOut reports whether the broker has refused f for this cause, and then confirmed a
// comparable message.
func (s suspects) singledOut(f *flight, c cause) bool {
	known := s[f.fingerprint()]
	return known != nil && known.cause == c && known.singledOut
}

// refused notes a refusal of f, and reports whether it is f's own fault.
func (s suspects) refused(f *flight, c cause) (guilty bool) {
	key := f.fingerprint()
	if s.singledOut(f, c) {
		delete(s, key)
		return true
	}
	if s[key] != nil || len(s) < maxSuspects {
		s[key] = &suspect{cause: c, route: f.route, flags: f.flags(), refused: time.Now()}
	}
	return false
}

// confirmed notes that the broker has taken f. If it had refused f before, then it refuses good
// messages too, and all the evidence is void.
func (s suspects) confirmed(f *flight, now time.Time) {
	if len(s) == 0 {
		return
	}
	if f.strikes > 0 || s[f.fingerprint()] != nil {
		clear(s)
	}
	for key, known := range s {
		switch {
		case now.Sub(known.refused) > suspectLifetime:
			delete(s, key)
		case known.singledOut:
		case known.cause == topicName:
			known.singledOut = f.route == known.route && f.topic != key.topic && firstLevel(f.topic) == firstLevel(key.topic)
		default: // Rights can differ by topic, by QoS and by the retain flag.
			known.singledOut = f.topic == key.topic && f.flags() == known.flags
		}
	}
}

func firstLevel(topic string) string {
	level, _, _ := strings.Cut(topic, "/")
	return level
}
