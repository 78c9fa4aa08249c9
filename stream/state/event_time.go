package state

import (
	"encoding/json"
	"math"
	"time"
)

// never is earlier than any time. Times are Unix nanoseconds, between firstTime and lastTime.
const never = math.MinInt64

var (
	firstTime = time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC)
	lastTime  = time.Date(2150, 1, 1, 0, 0, 0, 0, time.UTC)
	// A clock that reads less than this has not been set, as on a device that has just started, or under testing/synctest.
	earliestClock = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
)

// longestLeap is how much later than its partition's open windows a record may be, and be believed on its own.
const longestLeap = 7 * 24 * time.Hour

func utc(nanos int64) time.Time { return time.Unix(0, nanos).UTC() }

// horizon returns the time that is so far ahead of the clock, or the last time of all if the clock has not been set.
func horizon(ahead time.Duration) int64 {
	if now := time.Now(); now.After(earliestClock) && now.Add(ahead).Before(lastTime) {
		return now.Add(ahead).UnixNano()
	}
	return lastTime.UnixNano()
}

// eventTime is how far a partition has come, by the times of its records.
//
// The clock cannot tell that a time is absurd while old records are read. So a partition's first record, and one
// that leaps far ahead, moves the time on only if the next record is near it or later.
type eventTime struct {
	Latest int64 `json:"latest"`
	Leap   int64 `json:"leap"`   // the time of the last record, if that has yet to be borne out
	Closed int64 `json:"closed"` // the windows that end by this time have closed
}

var noTime = eventTime{never, never, never}

// confirms reports whether a record at this time bears out a leap.
func (e *eventTime) confirms(at, longestStep int64) bool {
	return e.Leap != never && at+longestStep >= e.Leap
}

func (e *eventTime) observe(at, longestStep int64) {
	if e.confirms(at, longestStep) {
		e.Latest = e.Leap
	}
	if e.Leap = never; at-longestStep > e.Latest {
		e.Leap = at
	} else {
		e.Latest = max(e.Latest, at)
	}
}

func (e *eventTime) encode() []byte {
	encoded, _ := json.Marshal(e) // it has only integers
	return encoded
}

func (e *eventTime) decode(encoded []byte) error { return json.Unmarshal(encoded, e) }
