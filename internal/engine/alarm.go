package engine

import "time"

// Alarm is a timer whose function runs as a task of a subscription.
type Alarm struct {
	sub   *Subscription
	timer *time.Timer
}

func (s *Subscription) After(d time.Duration, f func()) Alarm {
	s.tasks.Add()
	return Alarm{sub: s, timer: time.AfterFunc(d, func() { s.perform(f) })}
}

// Cancel keeps the function from running, if it has not begun. The caller excludes ring.
func (a Alarm) Cancel() {
	if a.timer.Stop() {
		a.sub.tasks.Done()
	}
}

// Ring runs the function now, unless it has run or was cancelled.
func (a Alarm) Ring() {
	if a.timer.Stop() {
		a.timer.Reset(0)
	}
}
