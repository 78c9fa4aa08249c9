package state

import (
	"context"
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

// A record is believed on its own up to longestLeap after its partition's open windows, and clockSkew after the clock.
const longestLeap, clockSkew = 7 * 24 * time.Hour, time.Minute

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
// that leaps far ahead or beyond the clock, moves the time on only if the next record is near it or later.
type eventTime struct {
	Latest int64 `json:"latest"`
	Leap   int64 `json:"leap"`   // the time of the last record, if that has yet to be borne out
	Closed int64 `json:"closed"` // the windows that end by this time have closed
}

var noTime = eventTime{never, never, never}

// arrival is an element and its time.
type arrival struct {
	ctx context.Context
	at  int64
}

// offset returns that of the element's message, or -1.
func (a arrival) offset() int64 {
	if m, ok := alo.SourceOf(a.ctx); ok {
		return m.Offset
	}
	return -1
}

// longestStep is how far a record with the given time may move the partition's time without a second that bears it out.
func (t *windowTable[A]) longestStep(at int64) int64 {
	if at > t.horizon {
		return int64(clockSkew)
	}
	return int64(longestLeap + t.Size + t.Grace)
}

// confirms reports whether a record bears out a leap. Another element of the leap's own message, as after a FlatMap, does not.
func (t *windowTable[A]) confirms(record arrival) bool {
	return t.clock.Leap != never && record.at+t.longestStep(t.clock.Leap) >= t.clock.Leap &&
		(t.leapOffset < 0 || record.offset() != t.leapOffset)
}

func (t *windowTable[A]) observe(record arrival) {
	c := &t.clock
	if t.confirms(record) {
		c.Latest, c.Leap = max(c.Latest, c.Leap), never
	}
	leaps := record.at-t.longestStep(record.at) > c.Latest
	if !leaps {
		c.Latest = max(c.Latest, record.at)
	}
	if c.Leap != never && !t.stage.InOrder() && record.offset() < t.leapOffset {
		return // the leap has overtaken it, so it is not the next record
	}
	if c.Leap = never; leaps {
		c.Leap, t.leapOffset = record.at, record.offset()
	}
}
