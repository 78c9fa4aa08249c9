package state

import (
	"math"
	"time"

	"github.com/aloestream/aloe/alo"
)

// never is earlier than any time. Times are Unix nanoseconds, between firstTime and lastTime.
const never = math.MinInt64

var (
	firstTime = time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC)
	lastTime  = time.Date(2150, 1, 1, 0, 0, 0, 0, time.UTC)
	// A clock that reads less than this has not been set, as on a device that has just started, or under testing/synctest.
	earliestClock = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
)

// longestStep is how far one record moves its partition's time on its own, besides the time that has really passed.
const longestStep = int64(time.Minute)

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
// that leaps ahead, moves the time on only if the next record is near it or later.
type eventTime struct {
	Latest int64 `json:"latest"`
	Leap   int64 `json:"leap"`   // the time of the last record, if that has yet to be borne out
	Closed int64 `json:"closed"` // the windows that end by this time have closed
}

var noTime = eventTime{never, never, never}

// arrival is a record that has been folded.
type arrival struct {
	at      int64
	element alo.Handle
}

// confirms reports whether a record at this time bears out a leap.
func (t *windowTable[A]) confirms(at int64) bool {
	return t.clock.Leap != never && at+longestStep >= t.clock.Leap
}

// leaps reports whether a time is too far ahead to be believed on its own. A checkpoint follows each record, so
// the time since the last one is the pause of a partition that has few records.
func (t *windowTable[A]) leaps(at int64) bool {
	if at -= longestStep; at <= t.clock.Latest {
		return false
	}
	return t.changelog == nil || at-int64(time.Since(t.checkpointed)) > t.clock.Latest
}

func (t *windowTable[A]) observe(record arrival) {
	c := &t.clock
	if t.confirms(record.at) {
		c.Latest, c.Leap = max(c.Latest, c.Leap), never
	}
	leaps := t.leaps(record.at)
	if !leaps {
		c.Latest = max(c.Latest, record.at)
	}
	if !t.stage.InOrder() && (leaps || c.Leap != never) {
		m, _ := alo.SourceOf(record.element.Context())
		if c.Leap != never && m.Offset < t.leapOffset { // the leap has overtaken it, so it is not the next record
			return
		}
		t.leapOffset = m.Offset
	}
	if c.Leap = never; leaps {
		c.Leap = record.at
	}
}
