package engine

import "time"

// Alarm is a timer whose function runs on a goroutine that a subscription waits for.
type Alarm struct {
	sub   *Subscription
	timer *time.Timer
}

// After runs f once d has passed. The subscription does not end before that, unless the alarm is cancelled.
func (s *Subscription) After(d time.Duration, f func()) Alarm {
	s.tasks.Add()
	return Alarm{sub: s, timer: time.AfterFunc(d, func() { s.perform(f) })}
}

// Cancel keeps the function from running, if it has not begun. The zero Alarm has none.
func (a Alarm) Cancel() {
	if a.timer != nil && a.timer.Stop() {
		a.sub.tasks.Done()
	}
}
