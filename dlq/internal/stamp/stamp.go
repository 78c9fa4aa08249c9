// Package stamp reads and bounds the times of dead letters.
package stamp

import (
	"strings"
	"time"
)

// Parse reads a date, or a date and time as in RFC 3339. A time without a zone is in UTC.
func Parse(text string) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, clock := range []string{"T15:04:05", "T15:04", ""} {
		for _, zone := range []string{"Z07:00", "Z0700", ""} {
			if at, err := time.Parse(time.DateOnly+clock+zone, text); err == nil {
				return at, true
			}
		}
	}
	return time.Time{}, false
}

// Writable returns t in UTC, or the nearest time that RFC 3339 can write. A producer may give
// a record any timestamp.
func Writable(t time.Time) time.Time {
	const first, last = -62135596800, 221845392000 // the years 1 and 9000
	if s := t.Unix(); s < first || s > last {
		t = time.Unix(min(max(s, first), last), 0)
	}
	return t.UTC()
}
